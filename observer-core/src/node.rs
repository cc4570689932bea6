//! The only place that knows all parts of the core, and the order in which they work.

use std::time::Duration;

use crate::{
    Effect, GateOutcome, Health, Input, Part, Pod, PodName, PodRef, Seal, Settings, Start, Time,
    diagnosis::{Diagnosis, HealthContext},
    feed::Feed,
    gate::{Gate, GateContext},
    pods::Pods,
    protection::Protections,
    publish::{PublishContext, Publisher},
    sandboxes::Sandboxes,
    starts::{StartContext, Starts},
    step::Step,
};

/// All that the daemon knows about its node.
pub struct Node {
    settings: Settings,
    started_at: Time,
    last_step_at: Time,
    sandboxes: Sandboxes,
    pods: Pods,
    feed: Feed,
    publisher: Publisher,
    gate: Gate,
    protections: Protections,
    starts: Starts,
    diagnosis: Diagnosis,
}

impl Node {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut node = Self {
            started_at: now,
            last_step_at: now,
            sandboxes: Sandboxes::new(settings.resync_interval, now),
            pods: Pods::new(settings.primary_family, now),
            feed: Feed::default(),
            publisher: Publisher::new(&settings),
            gate: Gate::default(),
            protections: Protections::new(&settings, now),
            starts: Starts::default(),
            diagnosis: Diagnosis::new(&settings),
            settings,
        };
        node.diagnose(&mut Step::new(now));
        node
    }

    /// Each phase reads what the ones before it have left, and none calls back into an earlier one.
    pub fn step(&mut self, input: Input, now: Time) -> Vec<Effect> {
        self.last_step_at = now.max(self.last_step_at + Duration::from_nanos(1));
        let mut step = Step::new(self.last_step_at);

        // 1. What is so: the input changes the sandboxes, the pods or what is known of the cluster.
        self.learn(input, &mut step);
        // 2. The socket's effects come first, since a subscriber may be holding a packet.
        let mut effects = self.feed.refresh(&self.sandboxes, &self.pods, &mut step);
        // 3. Writes follow from the same facts.
        let has_pod_news = !step.pods_to_plan.is_empty();
        self.publish(&mut step);
        // 4. A late start is blamed on whatever the publisher is waiting for.
        self.judge_starts(&mut step);
        // 5. The gate goes by what the socket and the apiserver have been told.
        self.review_gate(&mut step);
        // 6. Trials and lists go out last, since any phase above may have hurried them.
        self.protections
            .try_if_due(&self.pods, has_pod_news, &mut step);
        self.report(&mut step);
        self.sandboxes.finish_step(&mut step);

        effects.extend(step.effects);
        effects.extend(step.journal.into_iter().map(Effect::Journal));
        effects
    }

    /// When to send [`Input::Tick`], if nothing else comes first.
    pub fn deadline(&self) -> Option<Time> {
        let deadlines = [
            self.sandboxes.deadline(),
            self.publisher.deadline(),
            self.gate.deadline(),
            self.starts.deadline(),
            self.protections.deadline(),
            self.diagnosis.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn health(&self) -> Health {
        self.diagnosis.health().clone()
    }

    /// The sandboxes of the pods with this name, oldest first.
    pub fn starts_of(&self, pod: &PodName) -> impl Iterator<Item = &Start> {
        self.starts.of(pod)
    }

    pub fn starts(&self) -> impl Iterator<Item = &Start> {
        self.starts.all()
    }

    /// How many ended sandboxes are no longer among the starts.
    pub fn forgotten_starts(&self) -> u64 {
        self.starts.forgotten()
    }

    /// No sandbox that the daemon saw to be created after this time is missing from the starts.
    pub fn starts_complete_since(&self) -> Time {
        let forgotten = self.starts.youngest_forgotten();
        forgotten.map_or(self.started_at, |it| it.max(self.started_at))
    }

    pub fn pod(&self, name: &PodName) -> Option<&Pod> {
        self.pods.named(name).map(|it| &**it.pod())
    }

    fn learn(&mut self, input: Input, step: &mut Step) {
        let before = self.facts_for_every_pod();
        self.apply(input, step);
        if let Some(erasure) = step.erasure {
            self.protections.erased(erasure, step.now);
        }
        if self.facts_for_every_pod() != before {
            step.changed_sandboxes
                .extend(self.sandboxes.iter().map(|it| it.id().clone()));
            step.pods_to_plan
                .extend(self.pods.iter().map(|it| it.name.clone()));
        }
        self.pods.learn_from(&self.sandboxes, step);
    }

    fn facts_for_every_pod(&self) -> impl PartialEq + use<> {
        (
            self.pods.families().primary(),
            self.pods.node_ips(),
            self.settings.targets,
            self.settings.writes_after_set_up,
            self.protections.are_claims_withdrawn(),
        )
    }

    fn apply(&mut self, input: Input, step: &mut Step) {
        let (sandboxes, pods) = (&mut self.sandboxes, &mut self.pods);
        let sees_cni_calls = self.diagnosis.health().sees_cni_calls();
        match input {
            Input::Kernel(batch) => {
                let may_mislead = |pod: &PodRef| pods.may_mislead(pod);
                sandboxes.apply_batch(batch, self.settings.tier, sees_cni_calls, may_mislead, step);
            }
            Input::HostLink(id, link) => sandboxes.apply_veth(&id, link, step),
            Input::Found(found) => self.publisher.apply_search(&found, step),

            Input::Runtime(connection) => {
                match connection {
                    Some(_) => sandboxes.runtime_connected(step.now),
                    None => sandboxes.runtime_gone(step),
                }
                self.diagnosis.set_runtime(connection);
            }
            Input::Listing(lines) => {
                step.unblocks_plans = true;
                sandboxes.apply_list(lines, step);
            }
            Input::Inspection(id, inspected) => sandboxes.apply_inspection(&id, inspected, step),
            Input::App(pod, id, first) => self.starts.apply_container(&pod, &id, first, step),

            Input::WritesAfterSetUp(waits) => self.settings.writes_after_set_up = waits,
            Input::Chain(state) => self.gate.chain_changed(state, step.now),
            Input::GateHistory(history) => self.starts.ungated.apply_history(history, step),
            Input::GateCall(id, call) => {
                if let Some(settings) = &self.settings.gate {
                    sandboxes.apply_gate_call(&call, step);
                    self.gate.called(id, call, settings);
                }
            }
            Input::HungUp(id) => self.gate.hung_up(id),
            Input::Engine(found) => self.gate.engine.apply_reading(found, step.now),
            Input::Policies(id, found) => self.gate.engine.apply_policies(&id, found, step.now),
            Input::Service(peer, found) => {
                (self.gate.peers.services).apply_reading(&peer, found, step.now)
            }
            Input::Dialled(dial, result) => self.gate.peers.apply_result(&dial, result),
            Input::Subscriber(id, subscriber) => self.gate.subscribers.update(id, subscriber),

            Input::Apiserver(state) => {
                step.pods_to_judge
                    .extend(sandboxes.iter().map(|it| it.pod().name.clone()));
                self.diagnosis
                    .set_problem(Part::Apiserver, state.err(), step);
            }
            Input::Installed(installed) => {
                if self.settings.targets.auto {
                    self.settings.targets.calico = installed.calico;
                }
            }
            Input::Pods(all) => pods.apply_list(all, sandboxes, step),
            Input::Pod(pod) => {
                // Without CNI calls, a macvlan pod makes no event that the daemon could hear.
                if !sees_cni_calls && pod.is_live() && !pod.kubelet_has_sandbox {
                    sandboxes.suspect_unseen(step.now);
                }
                pods.apply_version(pod, sandboxes, step);
            }
            Input::Version(name, version) => {
                self.starts.apply_version(&name, version.as_deref(), step)
            }
            Input::PodDeleted(name) => pods.apply_deletion(name, step),
            Input::NodeIps(ips) => pods.set_node_ips(ips, step.now),
            Input::Written(name, outcome, stored) => self
                .publisher
                .apply_reply(&name, outcome, stored, pods, sandboxes, step),
            Input::Tried(trial, has_passed) => self.protections.tried(trial, has_passed, step.now),
            Input::Problem(part, text) => self.diagnosis.set_problem(part, text, step),
            Input::Stopping => self.starts.close_record(step),
            Input::Tick => {}
        }
    }

    fn publish(&mut self, step: &mut Step) {
        let context = PublishContext {
            settings: &self.settings,
            sandboxes: &self.sandboxes,
            are_claims_withdrawn: self.protections.are_claims_withdrawn(),
        };
        self.publisher.dispatch(&mut self.pods, context, step);
    }

    fn judge_starts(&mut self, step: &mut Step) {
        let context = StartContext {
            settings: &self.settings,
            sandboxes: &self.sandboxes,
            pods: &self.pods,
            publisher: &self.publisher,
            health: self.diagnosis.health(),
            daemon_started_at: self.started_at,
            now: step.now,
        };
        self.starts.follow(&context, step);
    }

    fn review_gate(&mut self, step: &mut Step) {
        let Some(gate) = &self.settings.gate else {
            return;
        };
        let context = GateContext {
            settings: &self.settings,
            gate,
            sandboxes: &self.sandboxes,
            pods: &self.pods,
            publisher: &self.publisher,
            feed: &self.feed,
            has_backstop: self.protections.has_backstop(),
        };
        for (id, call, outcome) in self.gate.review(&context, step) {
            step.effects.push(Effect::Answer(id, outcome.clone()));
            (self.diagnosis).gate_answered(&call, &outcome, &self.pods, &self.sandboxes, step.now);
            match outcome {
                GateOutcome::Refused(_) => {
                    self.pods.sandbox_failed(&call.pod);
                    self.sandboxes.refused_at_gate(&call.sandbox, step);
                }
                // It is sealed already, unless the reading that should have checked its CNI result failed.
                GateOutcome::InForce => {
                    self.sandboxes.seal(&call.sandbox, Seal::Reported, step);
                    self.sandboxes.expect_confirmation(step.now);
                }
                _ => self.sandboxes.expect_confirmation(step.now),
            }
        }
        if self.gate.awaits_backstop() {
            self.protections.hurry_backstop_trial();
        }
    }

    /// Events, health, `explain` and the record are drawn from the step's journal.
    fn report(&mut self, step: &mut Step) {
        if self.settings.sends_events {
            self.starts.warn_owners(&self.sandboxes, step);
        }
        self.diagnose(step);
        self.starts.record(step);
    }

    fn diagnose(&mut self, step: &mut Step) {
        let context = HealthContext {
            settings: &self.settings,
            sandboxes: &self.sandboxes,
            pods: &self.pods,
            feed: &self.feed,
            protections: &self.protections,
            gate: &self.gate,
        };
        self.diagnosis.update(&context, step);
    }
}
