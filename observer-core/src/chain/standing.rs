//! The gate's mode according to a label on the daemon's own pod. The runtime knows that pod even
//! while the daemon cannot run.

/// The label that holds the gate's mode: `off`, `on` or `strict`.
pub const GATE_LABEL: &str = "podip-observer/gate";

/// If the daemon has several sandboxes, the greatest of their values counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Strict,
    /// The gate is on, but no longer strict.
    TurnedDown,
    TurnedOff,
}

impl Standing {
    /// A stopped sandbox counts as strict, since its label may date from before the gate was made
    /// strict.
    pub fn of_sandbox(gate_label: Option<&str>, is_ready: bool) -> Self {
        match gate_label {
            Some("off") if is_ready => Self::TurnedOff,
            Some("on") if is_ready => Self::TurnedDown,
            _ => Self::Strict,
        }
    }
}

/// The command that turns the gate off, even if the daemons cannot run. `pod` names any daemon's
/// pod.
pub fn emergency_step(namespace: &str, pod: &str) -> String {
    let (daemon_set, _) = pod.rsplit_once('-').unwrap_or((pod, ""));
    // No double quotes, since Helm's log would escape them.
    let patch =
        format!("spec: {{template: {{metadata: {{labels: {{{GATE_LABEL}: !!str off}}}}}}}}");
    format!("kubectl -n {namespace} patch daemonset {daemon_set} -p '{patch}'")
}
