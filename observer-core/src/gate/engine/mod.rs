//! Asks for the policy engine's evidence, and for the policies that select each held pod. One
//! reading serves all sandboxes. `watched` decides what it proves for each.

mod selection;
mod watched;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::watched::Watched;
use super::context::GateContext;
use crate::{
    Awaited, Effect, Engine, GateCall, PodRef, Policed, Policies, SandboxId, Time,
    sandbox::Sandbox, step::Step, timers,
};

#[derive(Default)]
pub struct EngineEvidence {
    /// The sandboxes that are being set up.
    watched: BTreeMap<SandboxId, Watched>,
    /// The pods whose last sandbox found leftover evidence, and did not see it go.
    with_leftovers: Vec<PodRef>,
    /// The sandboxes that the reading in flight is for.
    reading: Option<Vec<SandboxId>>,
    read_at: Option<Time>,
    has_failed: bool,
    next_reading: Option<Time>,
}

impl EngineEvidence {
    pub fn deadline(&self) -> Option<Time> {
        self.next_reading
    }

    /// Succeeds if the engine enforces policy for the sandbox, and has done so for `at_least`.
    pub(super) fn check(
        &self,
        engine: Engine,
        sandbox: &Sandbox,
        at_least: Duration,
        now: Time,
    ) -> Result<(), Awaited> {
        let watched = (self.watched.get(sandbox.id())).ok_or(Awaited::Engine(engine))?;
        watched.check(engine, at_least, now)
    }

    /// Whether the engine may take the sandbox for a finished pod that still shows its IP.
    pub(super) fn heeds_finished_pods(&self, engine: Engine, sandbox: &SandboxId) -> bool {
        engine == Engine::KubeNetworkPolicies
            && !(self.watched.get(sandbox)).is_some_and(|it| it.selection.is_empty())
    }

    /// `found` is `None` if the evidence could not be read.
    pub fn apply_reading(&mut self, found: Option<Vec<Policed>>, now: Time) {
        let sandboxes = self.reading.take().unwrap_or_default();
        self.read_at = Some(now);
        self.has_failed = found.is_none();
        let Some(found) = found else { return };
        for id in sandboxes {
            if let Some(watched) = self.watched.get_mut(&id) {
                watched.apply_reading(&found, now);
            }
        }
    }

    pub fn apply_policies(&mut self, sandbox: &SandboxId, found: Option<Policies>, now: Time) {
        if let Some(watched) = self.watched.get_mut(sandbox) {
            watched.selection.apply_answer(found, now);
        }
    }

    /// Brings what is known of the sandboxes and their pods up to date.
    pub(super) fn follow(&mut self, node: &GateContext, now: Time) {
        if node.gate.engine.is_none() {
            return;
        }
        self.watched.retain(|id, watched| {
            let is_being_set_up = node.sandboxes.get(id).is_some_and(|it| !it.is_confirmed());
            if !is_being_set_up {
                self.with_leftovers.retain(|it| *it != watched.pod);
                (self.with_leftovers).extend(watched.has_leftover().then(|| watched.pod.clone()));
            }
            is_being_set_up
        });
        self.with_leftovers.retain(|it| node.pods.of(it).is_some());
        for sandbox in node.sandboxes.unconfirmed() {
            if sandbox.set_up().cni_add_at().is_some() || sandbox.set_up().has_called_gate() {
                let watched = self.watched.entry(sandbox.id().clone());
                let watched = watched.or_insert_with(|| Watched::new(sandbox, now));
                let pod = node.pods.of(sandbox.pod()).map(|it| &**it.pod());
                watched.follow(sandbox, pod);
                if self.with_leftovers.contains(sandbox.pod()) {
                    watched.carry_nothing_over();
                }
            }
        }
    }

    /// `calls` are those that need the engine's evidence now.
    pub(super) fn ask_if_due(&mut self, calls: &[&GateCall], node: &GateContext, step: &mut Step) {
        let Some(engine) = node.gate.engine else {
            return;
        };
        for call in calls.iter().filter(|_| engine.needs_policies()) {
            if let Some(watched) = self.watched.get_mut(&call.sandbox) {
                watched.ask_for_policies(&call.sandbox, node, step);
            }
        }
        let wanted = self.wanted_readings(engine, calls, step.now);
        self.read_if_due(wanted, step);
    }

    /// Each sandbox that needs a reading, with the pause that it asks for after the last reading.
    fn wanted_readings(
        &self,
        engine: Engine,
        calls: &[&GateCall],
        now: Time,
    ) -> BTreeMap<SandboxId, Duration> {
        let held = calls.iter().map(|it| {
            let pause = timers::READ_ENGINE.after(now - it.at);
            (it.sandbox.clone(), pause)
        });
        let undated = self.watched.iter().filter(|_| !engine.dates_evidence());
        let unsettled = undated.filter_map(|(id, it)| Some((id.clone(), it.leftover_pause(now)?)));
        held.chain(unsettled).collect()
    }

    /// The shortest of the sandboxes' pauses applies.
    fn read_if_due(&mut self, wanted: BTreeMap<SandboxId, Duration>, step: &mut Step) {
        self.next_reading = None;
        let Some(&pause) = wanted.values().min().filter(|_| self.reading.is_none()) else {
            return;
        };
        let pause = if self.has_failed {
            timers::AFTER_FAILED_ENGINE_READ
        } else {
            pause
        };
        self.next_reading = self
            .read_at
            .map(|at| at + pause)
            .filter(|&due| due > step.now);
        if self.next_reading.is_none() {
            let pods = wanted.keys().filter_map(|id| self.watched.get(id));
            let pods = BTreeSet::from_iter(pods.map(|it| it.pod.name.clone()));
            step.effects.push(Effect::ReadEngine(Vec::from_iter(pods)));
            self.reading = Some(Vec::from_iter(wanted.into_keys()));
        }
    }
}
