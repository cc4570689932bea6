//! How each sandbox's start went.

use std::sync::Arc;

use super::{GateOutcome, Ips, Note, PodRef, SandboxId, Time, Verdict};

/// What is remembered of one sandbox, also after it has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    /// Like `Deployment/web`. `None` for a pod that has no controller, or was never seen.
    pub workload: Option<Arc<str>>,
    pub ips: Ips,
    pub created_at: Time,
    /// The first instruction of the pod's first container.
    pub app_started_at: Option<Time>,
    pub published_at: Option<Time>,
    /// `None` until the start is judged. It never changes after that.
    pub verdict: Option<Verdict>,
    pub gate_outcome: Option<GateOutcome>,
    /// Its part of the journal: the first steps and the latest.
    pub steps: Vec<(Time, Note)>,
    pub steps_left_out: u32,
}

impl Start {
    pub(crate) fn new(sandbox: SandboxId, pod: PodRef, created_at: Time) -> Self {
        Self {
            sandbox,
            pod,
            workload: None,
            ips: Ips::default(),
            created_at,
            app_started_at: None,
            published_at: None,
            verdict: None,
            gate_outcome: None,
            steps: Vec::new(),
            steps_left_out: 0,
        }
    }

    /// A copy that is cheap enough to make of every start.
    pub fn without_steps(&self) -> Self {
        Self {
            sandbox: self.sandbox.clone(),
            pod: self.pod.clone(),
            workload: self.workload.clone(),
            gate_outcome: self.gate_outcome.clone(),
            steps: Vec::new(),
            ..*self
        }
    }
}

/// Something that a pod's owner should see in `kubectl describe`.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// With the runtime's UID, which is also the one that kubectl looks for under a mirror pod.
    pub pod: PodRef,
    pub reason: &'static str,
    pub message: String,
}
