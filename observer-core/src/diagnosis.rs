//! Keeps [`Health`] up to date, and finds the problems that no single adapter can see.

use std::sync::Arc;

use crate::{
    Connection, GateState, Health, Note, Part, Settings, State, feed::Feed, gate::Gate, pods::Pods,
    protection::Protections, sandbox::Sandbox, sandboxes::Sandboxes, step::Step,
};

pub const UNSEEN_NETNS_CURE: &str = "give the daemon hostPID and CAP_SYS_PTRACE, or with --host-root \
    mount that directory below it, with HostToContainer propagation";

pub struct Diagnosis(Health);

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
        let mut health = Health {
            requires_persistence: (settings.gate.as_ref())
                .is_some_and(|it| it.requires_persistence),
            ..Health::default()
        };
        if settings.has_apiserver {
            for part in [Part::Apiserver, Part::Permission, Part::NodeName] {
                health
                    .problems
                    .insert(part, "waiting for the apiserver".into());
            }
        }
        Self(health)
    }

    pub fn health(&self) -> &Health {
        &self.0
    }

    pub fn set_runtime(&mut self, connection: Option<Connection>) {
        self.0.runtime = connection;
    }

    pub fn set_problem(&mut self, part: Part, text: Option<Arc<str>>, step: &mut Step) {
        if part == Part::Apiserver {
            self.0.apiserver_connected = text.is_none();
        }
        let before = match &text {
            Some(text) => self.0.problems.insert(part, text.clone()),
            None => self.0.problems.remove(&part),
        };
        if before != text {
            step.note(None, None, Note::Problem { part, text });
        }
    }

    pub fn update(&mut self, node: &HealthContext, step: &mut Step) {
        self.update_counts(node, step);
        self.update_protection(node, step);
        self.update_readiness(node, step);
        self.update_problems(node, step);
        if self.0.obstacle().is_none() {
            self.0.has_worked = true;
        }
    }

    fn update_protection(&mut self, node: &HealthContext, step: &mut Step) {
        let health = &mut self.0;
        let protection = node.protections.protection(step.now);
        if health.protection != protection {
            health.protection = protection;
            step.note(None, None, Note::Protection(protection));
        }
    }

    fn update_readiness(&mut self, node: &HealthContext, step: &mut Step) {
        let health = &mut self.0;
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
        if node.settings.gate.is_some() {
            let problem = node.gate.problem();
            self.0.gate = match problem {
                Some(_) => GateState::Disconnected,
                None => GateState::Holding,
            };
            self.set_problem(Part::Gate, problem, step);
        }
    }

    fn update_counts(&mut self, node: &HealthContext, step: &Step) {
        let health = &mut self.0;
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
