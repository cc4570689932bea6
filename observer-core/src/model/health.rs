use std::{collections::BTreeMap, sync::Arc};

use crate::{Connection, Engine, GateSettings, GateState, Protection, Targets};

/// How the daemon is doing. The metrics, `status` and the readiness probe all show this value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// The first rebuild is complete: a sandbox without a record now has no IP.
    pub ready: bool,
    /// The daemon has been able to publish at some time since it started.
    pub has_worked: bool,
    /// What is wrong with each part that has a problem, and what to do about it.
    pub problems: BTreeMap<Part, Arc<str>>,
    pub runtime: Option<Connection>,
    pub apiserver_connected: bool,
    /// The targets that are written now, with `auto` resolved.
    pub targets: Targets,
    pub protection: Protection,
    pub gate: GateState,
    pub gate_mode: GateMode,
    /// The engine that the gate waits for.
    pub gate_engine: Option<Engine>,
    /// Whether [`Part::Persistence`] keeps the daemon from being ready.
    pub requires_persistence: bool,
    pub provisional: u32,
    pub confirmed: u32,
    pub pods: usize,
    pub lost_events: u64,
    /// Sandboxes with each verdict so far: early, late and unknown.
    pub starts: [u64; 3],
}

/// What `--gate` asks for, on the node or for one namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum GateMode {
    #[default]
    Off,
    On,
    Strict,
}

impl GateMode {
    pub(crate) fn of(gate: Option<&GateSettings>) -> Self {
        match gate {
            None => Self::Off,
            Some(gate) if gate.strictness.strict => Self::Strict,
            Some(_) => Self::On,
        }
    }
}

/// Whether the node had the gate until this daemon started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GateHistory {
    WasOn,
    WasOff,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    Runtime,
    Apiserver,
    Permission,
    NodeName,
    /// The daemon should be confined, and no trial has shown that it is.
    Confinement,
    /// The gate is strict, and no trial has shown that the backstop works.
    Backstop,
    NetnsDirectory,
    /// An early IP has been wrong.
    EarlyAddresses,
    /// The last write was denied.
    Writes,
    /// The gate is not in the CNI chain.
    Gate,
    /// A strict gate holds, but its entry would not outlive a reboot.
    Persistence,
    /// A strict gate holds, but a pod's author can choose a network without it.
    Bypass,
    /// The policy engine's evidence cannot be read.
    Engine,
    /// The NetworkPolicies cannot be listed.
    Policies,
    /// A subscriber that the gate waits for is not connected.
    Subscribers,
    /// Pods have lately been refused, timed out or passed ungated.
    Holds,
    Taint,
}

impl Health {
    /// Whether sandboxes are known from their CNI calls, rather than only from the runtime's reports.
    pub fn early_identity(&self) -> bool {
        self.sees_cni_calls() && !self.problems.contains_key(&Part::NetnsDirectory)
    }

    pub(crate) fn sees_cni_calls(&self) -> bool {
        (self.runtime.as_ref()).is_some_and(|runtime| runtime.early_identity)
    }

    pub fn runtime_answers(&self) -> bool {
        self.runtime.is_some() && !self.problems.contains_key(&Part::Runtime)
    }

    /// What keeps the daemon from publishing at all.
    pub fn obstacle(&self) -> Option<&str> {
        let problem = self.problems.range(..=Part::NodeName).next();
        let waiting = (!self.ready).then_some("waiting for the runtime");
        problem.map(|(_, text)| &**text).or(waiting)
    }

    /// Once the daemon has worked, an outage of the runtime or the apiserver leaves it ready, so
    /// that its socket stays in service.
    pub fn reason_not_ready(&self) -> Option<&str> {
        let waiting = self.obstacle().filter(|_| !self.has_worked);
        let problem = |part| self.problems.get(&part).map(|text| &**text);
        waiting
            .or(problem(Part::Confinement))
            .or(problem(Part::Gate))
            .or(problem(Part::Backstop))
            .or(problem(Part::Persistence).filter(|_| self.requires_persistence))
    }

    /// A problem that the operator has chosen to live with.
    pub fn accepted_problem(&self) -> Option<&str> {
        let problem = self.problems.get(&Part::Persistence)?;
        (!self.requires_persistence).then_some(problem)
    }

    /// Whether a pod that starts now is published, and held if the gate is on.
    pub fn can_take_pods(&self) -> bool {
        self.obstacle().is_none() && self.gate != GateState::Disconnected
    }
}
