use crate::{
    GateSettings, PodRef, Settings, feed::Feed, pods::Pods, publish::Publisher,
    sandboxes::Sandboxes,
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

impl GateContext<'_> {
    pub(super) fn has_live_pod(&self, pod: &PodRef) -> bool {
        self.pods.of(pod).is_some_and(|it| it.pod().is_live())
    }

    pub(super) fn is_strict_with(&self, pod: &PodRef) -> bool {
        self.gate.strictness.covers(&pod.name.namespace)
    }
}
