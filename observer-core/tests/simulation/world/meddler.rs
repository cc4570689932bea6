//! A controller that sets a pod's annotations to its own liking whenever the pod changes.

use super::{
    Step, World,
    pod_object::{IP_KEYS, NODE_IPS, RECEIPT_IPS, RECEIPT_SANDBOX},
};
use crate::{
    agenda::ms,
    history::{Meddling, Trait},
};

/// No pod is ever given it.
pub const MEDDLERS_IP: &str = "192.0.2.99";

impl World<'_> {
    pub fn meddling(&self, pod: usize) -> Option<Meddling> {
        let mut traits = self.history.pods[pod].traits.iter();
        traits.find_map(|it| match it {
            Trait::Meddled(how) => Some(*how),
            _ => None,
        })
    }

    /// The world does not count as busy for this, or a fight would keep it so for ever.
    pub(super) fn notify_meddler(&mut self, pod: usize) {
        if self.meddling(pod).is_some() {
            self.agenda.add(self.now + ms(30), Step::Meddle(pod));
        }
    }

    pub(super) fn meddle(&mut self, pod: usize) {
        let (Some(how), Some(mut object)) = (self.meddling(pod), self.pods[pod].object.clone())
        else {
            return;
        };
        match how {
            Meddling::RemovesAll => {
                for key in IP_KEYS.into_iter().chain([RECEIPT_SANDBOX, NODE_IPS]) {
                    object.remove_annotation(key);
                }
            }
            Meddling::Removes(key) => object.remove_annotation(key),
            Meddling::Overwrites => object.annotate(RECEIPT_IPS, MEDDLERS_IP),
        }
        if self.pods[pod].object.as_ref() != Some(&object) {
            // A write that crosses this one fails, so it can call for two.
            self.pods[pod].changes += 2;
            self.store(pod, object, "a controller sets back");
        }
    }
}
