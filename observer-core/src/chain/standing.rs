//! What the daemon's own pod says of the gate. The runtime knows that pod also while the daemon cannot run.

/// Its value is `off`, `on` or `strict`.
pub const GATE_LABEL: &str = "podip-observer/gate";

/// Of several sandboxes, the one that comes last here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Strict,
    TurnedDown,
    TurnedOff,
}

impl Standing {
    /// A sandbox that has stopped may be from before the gate was made strict.
    pub fn of_sandbox(gate_label: Option<&str>, is_ready: bool) -> Self {
        match gate_label {
            Some("off") if is_ready => Self::TurnedOff,
            Some("on") if is_ready => Self::TurnedDown,
            _ => Self::Strict,
        }
    }
}

/// The command that turns the gate off whether or not the daemons can run. `pod` is one of theirs.
pub fn emergency_step(namespace: &str, pod: &str) -> String {
    let (daemon_set, _) = pod.rsplit_once('-').unwrap_or((pod, ""));
    // No double quotes, since Helm's log would escape them.
    let patch =
        format!("spec: {{template: {{metadata: {{labels: {{{GATE_LABEL}: !!str off}}}}}}}}");
    format!("kubectl -n {namespace} patch daemonset {daemon_set} -p '{patch}'")
}
