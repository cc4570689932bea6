use crate::{
    GateSettings, Settings, feed::Feed, pods::Pods, publish::Publisher, sandboxes::Sandboxes,
};

/// What the gate reads of the node.
pub struct GateContext<'a> {
    pub settings: &'a Settings,
    pub gate: &'a GateSettings,
    pub sandboxes: &'a Sandboxes,
    pub pods: &'a Pods,
    pub publisher: &'a Publisher,
    pub feed: &'a Feed,
    pub has_backstop: bool,
}
