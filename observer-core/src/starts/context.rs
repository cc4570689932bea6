use crate::{Health, Settings, Time, pods::Pods, publish::Publisher, sandboxes::Sandboxes};

/// What judging a start reads of the node.
pub struct StartContext<'a> {
    pub settings: &'a Settings,
    pub sandboxes: &'a Sandboxes,
    pub pods: &'a Pods,
    pub publisher: &'a Publisher,
    pub health: &'a Health,
    pub daemon_started_at: Time,
    pub now: Time,
}
