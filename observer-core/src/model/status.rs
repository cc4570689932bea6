//! The fields of a pod's status that the daemon and the webhook read.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};

use super::Claim;

pub const SANDBOX_CONDITION: &str = "PodReadyToStartContainers";
/// A container that waits for any other reason has been tried, so kubelet has a sandbox by then.
const UNTRIED: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<PodIp>,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    #[serde(rename = "hostIPs")]
    pub host_ips: Vec<PodIp>,
    pub conditions: Conditions,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

/// A list of containers in the status, displayed as its field.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum ContainerList {
    #[strum(to_string = "initContainerStatuses")]
    Init,
    #[strum(to_string = "containerStatuses")]
    Main,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct PodIp {
    pub ip: String,
}

/// A pod can have tens of thousands of conditions, so only the first of each type in use is kept, with its index.
#[derive(Default)]
pub struct Conditions {
    kept: Vec<(usize, Condition)>,
    count: usize,
    /// `None` until there is a condition besides the claim.
    is_first_probed: Option<bool>,
}

impl Conditions {
    const IN_USE: [&str; 3] = [Claim::TYPE, SANDBOX_CONDITION, "Ready"];

    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether the first one besides the claim has a `lastProbeTime`.
    pub fn is_first_probed(&self) -> bool {
        self.is_first_probed == Some(true)
    }

    fn get(&self, kind: &str) -> Option<(usize, &Condition)> {
        let (index, condition) = self.kept.iter().find(|(_, it)| it.r#type == kind)?;
        Some((*index, condition))
    }

    fn push(&mut self, mut condition: Condition) {
        if condition.r#type != Claim::TYPE {
            (self.is_first_probed).get_or_insert(condition.last_probe_time.is_some());
            condition.message = String::new();
        }
        let kind = condition.r#type.as_str();
        if Self::IN_USE.contains(&kind) && self.get(kind).is_none() {
            self.kept.push((self.count, condition));
        }
        self.count += 1;
    }
}

impl<'de> Deserialize<'de> for Conditions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Conditions {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of conditions")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(condition) = items.next_element()? {
            self.push(condition);
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    /// Kept only for the claim.
    pub message: String,
    pub last_transition_time: Option<String>,
    last_probe_time: Option<IgnoredAny>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[serde(rename = "containerID")]
    container_id: String,
    restart_count: u32,
    state: State,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct State {
    waiting: Option<Details>,
    running: Option<Details>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Details {
    reason: Option<String>,
}

impl Status {
    /// The condition of this type, and its index.
    pub fn condition(&self, kind: &str) -> Option<(usize, &Condition)> {
        debug_assert!(Conditions::IN_USE.contains(&kind));
        self.conditions.get(kind)
    }

    /// The index of the condition of this type, if it is true.
    pub fn true_condition(&self, kind: &str) -> Option<usize> {
        let (index, condition) = self.condition(kind)?;
        (condition.status == "True").then_some(index)
    }

    pub fn claim(&self) -> Option<Claim> {
        let (_, condition) = self.condition(Claim::TYPE)?;
        Claim::parse(&condition.reason, &condition.message)
    }

    /// A number that changes whenever a container starts, or begins or ceases to fail to.
    pub fn progress(&self) -> u64 {
        let of_container = |container: &Container| {
            let starts =
                u64::from(container.restart_count) + u64::from(!container.container_id.is_empty());
            let waiting = container.state.waiting.as_ref();
            let reason = waiting.and_then(|waiting| waiting.reason.as_deref());
            2 * starts + u64::from(reason.is_some_and(|reason| !UNTRIED.contains(&reason)))
        };
        self.containers().map(of_container).sum()
    }

    /// `None` until kubelet has written the status.
    pub fn first_container_list(&self) -> Option<ContainerList> {
        match (
            &self.init_container_statuses[..],
            &self.container_statuses[..],
        ) {
            ([], []) => None,
            ([], _) => Some(ContainerList::Main),
            _ => Some(ContainerList::Init),
        }
    }

    pub fn has_containers_of(&self, other: &Self) -> bool {
        self.containers().eq(other.containers())
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        (self.init_container_statuses.iter()).chain(&self.container_statuses)
    }
}
