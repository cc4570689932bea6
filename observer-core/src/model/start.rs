//! How each sandbox's start went.

use std::{sync::Arc, time::Duration};

use super::{
    Cure, End, GateMode, GateOutcome, Identity, Ips, Named, Note, PeerReport, PodRef, SandboxId,
    Settings, Time, Verdict,
};

/// Room for the labels of a chart's Job. A thousand ended starts may each keep this much.
const MAX_KEPT_LABEL_BYTES: usize = 1024;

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
    /// What would have helped a late IP, if the daemon can tell.
    pub cure: Option<Cure>,
    pub gate_mode: GateMode,
    pub gate_outcome: Option<GateOutcome>,
    /// Kept only if the start was late or missed the gate, and they are few enough.
    pub labels: Option<KeptLabels>,
    /// Its part of the journal: the first steps and the latest.
    pub steps: Vec<(Time, Note)>,
    pub steps_left_out: u32,
}

impl Start {
    pub(crate) fn new(
        sandbox: SandboxId,
        pod: PodRef,
        created_at: Time,
        settings: &Settings,
    ) -> Self {
        Self {
            gate_mode: match &settings.gate {
                None => GateMode::Off,
                Some(gate) if gate.strictness.covers(&pod.name.namespace) => GateMode::Strict,
                Some(_) => GateMode::On,
            },
            sandbox,
            pod,
            workload: None,
            ips: Ips::default(),
            created_at,
            app_started_at: None,
            published_at: None,
            verdict: None,
            cure: None,
            gate_outcome: None,
            labels: None,
            steps: Vec::new(),
            steps_left_out: 0,
        }
    }

    pub fn verdict_name(&self) -> &'static str {
        self.verdict.map_or("unknown", |it| it.name())
    }

    /// Why the verdict is `late` or `unknown`.
    pub fn cause_name(&self) -> Option<&'static str> {
        match self.verdict {
            None => Some("pending"),
            Some(Verdict::Early) => None,
            Some(Verdict::Late(cause)) => Some(cause.name()),
            Some(Verdict::Unknown(reason)) => Some(reason.name()),
        }
    }

    pub fn has_missed_gate(&self) -> bool {
        self.gate_outcome.as_ref().is_some_and(GateOutcome::is_miss)
    }

    /// All that would have helped a late IP.
    pub fn cures(&self) -> impl Iterator<Item = Cure> {
        let gate_would_help = self.gate_mode == GateMode::Off
            && matches!(self.verdict, Some(Verdict::Late(cause)) if cause.is_delay());
        (self.cure.into_iter()).chain(gate_would_help.then_some(Cure::TurnGateOn))
    }

    /// A copy that is cheap enough to make of every start.
    pub fn without_steps(&self) -> Self {
        Self {
            sandbox: self.sandbox.clone(),
            pod: self.pod.clone(),
            workload: self.workload.clone(),
            gate_outcome: self.gate_outcome.clone(),
            labels: self.labels.clone(),
            steps: Vec::new(),
            ..*self
        }
    }
}

/// A pod's labels as one text, like `app=web,tier=front`. No label can hold either separator.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptLabels(Arc<str>);

impl KeptLabels {
    /// `None` if they are too large. Part of them would match selectors that the whole does not.
    pub(crate) fn of(identity: &Identity) -> Option<Self> {
        let mut text = String::new();
        for (key, value) in &identity.labels {
            text.extend([key, "=", value, ","]);
            if text.len() > MAX_KEPT_LABEL_BYTES {
                return None;
            }
        }
        Some(Self(text.into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|label| label.split_once('='))
    }
}

/// What a line of the record tells. The record is the part of the log that docs/record.md describes.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordEvent {
    /// The daemon has known of every sandbox since this time, and each older one has its line.
    Watching {
        since: Time,
    },
    Sandbox(Box<(Start, Lifetime)>),
    Stopping,
}

/// What the record tells of a sandbox beyond its [`Start`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lifetime {
    /// The last IPs that it had. Empty only if it has had none.
    pub ips: Ips,
    /// When it got its first address. `None` if the daemon did not see that.
    pub assigned_at: Option<Time>,
    pub is_confirmed: bool,
    /// All that the gate was to wait for.
    pub gate_conditions: Option<Arc<str>>,
    pub held: Option<Duration>,
    pub peers: Vec<Arc<PeerReport>>,
    /// When the daemon learnt of its end, and how.
    pub end: Option<(Time, End)>,
}

/// Something that a pod's owner should see in `kubectl describe`.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// With the runtime's UID, which is also the one that kubectl looks for under a mirror pod.
    pub pod: PodRef,
    pub reason: &'static str,
    pub message: String,
}
