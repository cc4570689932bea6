//! Keeps [`Health`] up to date, and finds the problems that no single adapter can see.

mod absent_subscribers;
mod failed_holds;

use std::sync::Arc;

use self::{absent_subscribers::AbsentSubscribers, failed_holds::FailedHolds};
use crate::{
    Connection, GateCall, GateMode, GateOutcome, GateSettings, GateState, Health, Note, Part,
    Settings, State, Time, feed::Feed, gate::Gate, pods::Pods, protection::Protections,
    sandbox::Sandbox, sandboxes::Sandboxes, step::Step,
};

pub const UNSEEN_NETNS_CURE: &str = "give the daemon hostPID and CAP_SYS_PTRACE, or with --host-root \
    mount that directory below it, with HostToContainer propagation";

pub struct Diagnosis {
    health: Health,
    failed_holds: FailedHolds,
    absent_subscribers: AbsentSubscribers,
}

/// What the diagnosis reads of the node.
pub struct HealthContext<'a> {
    pub settings: &'a Settings,
    pub sandboxes: &'a Sandboxes,
    pub pods: &'a Pods,
    pub feed: &'a Feed,
    pub protections: &'a Protections,
    pub gate: &'a Gate,
}

impl Diagnosis {
    pub fn new(settings: &Settings) -> Self {
        let gate = settings.gate.as_ref();
        let mut health = Health {
            gate_mode: GateMode::of(gate),
            gate_engine: gate.and_then(|it| it.engine),
            requires_persistence: gate.is_some_and(|it| it.requires_persistence),
            ..Health::default()
        };
        if settings.has_apiserver {
            for part in [Part::Apiserver, Part::Permission, Part::NodeName] {
                health
                    .problems
                    .insert(part, "waiting for the apiserver".into());
            }
        }
        Self {
            health,
            failed_holds: FailedHolds::default(),
            absent_subscribers: AbsentSubscribers::default(),
        }
    }

    /// When a problem comes or lapses by itself.
    pub fn deadline(&self) -> Option<Time> {
        let deadlines = [
            self.failed_holds.deadline(),
            self.absent_subscribers.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub fn set_runtime(&mut self, connection: Option<Connection>) {
        self.health.runtime = connection;
    }

    pub fn set_problem(&mut self, part: Part, text: Option<Arc<str>>, step: &mut Step) {
        if part == Part::Apiserver {
            self.health.apiserver_connected = text.is_none();
        }
        let before = match &text {
            Some(text) => self.health.problems.insert(part, text.clone()),
            None => self.health.problems.remove(&part),
        };
        if before != text {
            step.note(None, None, Note::Problem { part, text });
        }
    }

    /// The journal has the outcome too, but only the call tells whether the pod is a static one.
    pub fn gate_answered(
        &mut self,
        call: &GateCall,
        outcome: &GateOutcome,
        pods: &Pods,
        sandboxes: &Sandboxes,
        now: Time,
    ) {
        if failed_holds::is_nodes_failure(call, outcome, pods, sandboxes) {
            self.failed_holds.record(outcome, now);
        }
    }

    pub fn update(&mut self, node: &HealthContext, step: &mut Step) {
        self.update_counts(node, step);
        self.update_protection(node, step);
        self.update_readiness(node, step);
        self.update_problems(node, step);
        if self.health.obstacle().is_none() {
            self.health.has_worked = true;
        }
    }

    fn update_protection(&mut self, node: &HealthContext, step: &mut Step) {
        let health = &mut self.health;
        let protection = node.protections.protection(step.now);
        if health.protection != protection {
            health.protection = protection;
            step.note(None, None, Note::Protection(protection));
        }
    }

    fn update_readiness(&mut self, node: &HealthContext, step: &mut Step) {
        let health = &mut self.health;
        if !health.ready && node.sandboxes.is_rebuilt() {
            health.ready = true;
            let sandboxes = health.provisional + health.confirmed;
            step.note(None, None, Note::Ready { sandboxes });
        }
    }

    fn update_problems(&mut self, node: &HealthContext, step: &mut Step) {
        let has_confirmed = node.sandboxes.just_confirmed().next().is_some();
        if has_confirmed || !node.sandboxes.just_ended().is_empty() {
            self.set_problem(Part::NetnsDirectory, missing_netns(node.sandboxes), step);
        }
        if has_confirmed {
            self.set_problem(Part::EarlyAddresses, misleading_addresses(node.pods), step);
        }
        self.set_problem(
            Part::Confinement,
            node.protections.confinement_problem(),
            step,
        );
        self.set_problem(Part::Backstop, node.protections.backstop_problem(), step);
        if let Some(settings) = &node.settings.gate {
            self.update_gate(settings, node.gate, step);
        }
    }

    fn update_gate(&mut self, settings: &GateSettings, gate: &Gate, step: &mut Step) {
        let problem = gate.problem();
        self.health.gate = match problem {
            Some(_) => GateState::Disconnected,
            None => GateState::Holding,
        };
        self.set_problem(Part::Gate, problem, step);

        // Until then the socket turns every subscriber away.
        if self.health.ready {
            (self.absent_subscribers).update(&settings.subscribers, gate, step.now);
            self.set_problem(Part::Subscribers, self.absent_subscribers.problem(), step);
        }

        for entry in &step.journal {
            if let Note::Released {
                outcome: outcome @ GateOutcome::NotGated,
                ..
            } = &entry.note
            {
                self.failed_holds.record(outcome, step.now);
            }
        }
        self.failed_holds.forget_lapsed(step.now);
        self.set_problem(Part::Holds, self.failed_holds.problem(), step);
    }

    fn update_counts(&mut self, node: &HealthContext, step: &Step) {
        let health = &mut self.health;
        health.provisional = node.feed.count(State::Provisional);
        health.confirmed = node.feed.count(State::Confirmed);
        health.pods = node.pods.iter().len();
        health.targets = node.settings.targets;
        for entry in &step.journal {
            match &entry.note {
                Note::Lost { count, .. } => health.lost_events += count,
                Note::Judged(verdict) => health.starts[verdict.index()] += 1,
                _ => {}
            }
        }
    }
}

/// Only the youngest sandbox is judged, since it shows best whether the runtime's new netns mounts
/// reach the daemon.
fn missing_netns(sandboxes: &Sandboxes) -> Option<Arc<str>> {
    let is_conclusive = |it: &&Sandbox| {
        it.is_ready() && !it.netns().has_failed_reading() && it.netns().path().is_some()
    };
    let netns = sandboxes
        .iter()
        .filter(is_conclusive)
        .max_by_key(|it| it.created_at())?
        .netns();
    if netns.ids().is_some() {
        return None;
    }
    let (directory, _) = netns.path()?.rsplit_once('/')?;
    let text = format!(
        "the runtime's network namespaces in {directory} cannot be seen, so IPs are found late; {UNSEEN_NETNS_CURE}"
    );
    Some(text.into())
}

/// Only the default runtime class counts as a problem of the node. Any other class affects just its
/// own pods, and `explain` reports it there.
fn misleading_addresses(pods: &Pods) -> Option<Arc<str>> {
    let text = "a pod's address changed during its set-up, so IPs in the default runtime class wait \
        for the runtime's report; restart the daemon if the CNI plugin or the runtime no longer does that";
    pods.default_class_misleads().then(|| text.into())
}
