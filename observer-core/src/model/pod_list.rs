//! A list of the node's pods, which is cut to its limit while it is parsed.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};

use super::Pod;

/// Beyond this many pods, finished ones are left out. By default a whole cluster keeps only 12,500
/// finished pods.
pub(crate) const MAX_PODS: usize = 13_000;

#[derive(Clone, Debug, Default)]
pub struct PodList {
    pub pods: Vec<Arc<Pod>>,
    /// How many finished pods there was no room for.
    pub left_out: u64,
}

impl FromIterator<Arc<Pod>> for PodList {
    fn from_iter<I: IntoIterator<Item = Arc<Pod>>>(pods: I) -> Self {
        let mut list = Self::default();
        for pod in pods {
            if pod.is_live() || list.pods.len() < MAX_PODS {
                list.pods.push(pod);
            } else {
                list.left_out += 1;
            }
        }
        list
    }
}

impl<'de> Deserialize<'de> for PodList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(PodListVisitor)
    }
}

struct PodListVisitor;

impl<'de> Visitor<'de> for PodListVisitor {
    type Value = PodList;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of pods")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<PodList, A::Error> {
        std::iter::from_fn(|| items.next_element::<Arc<Pod>>().transpose()).collect()
    }
}
