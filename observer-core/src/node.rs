use std::time::Duration;

use crate::{
    Effect, Health, Input, Part, Pod, PodName, PodRef, Rebuild, Settings, Start, Time,
    feed::Feed,
    gate::Gate,
    pods::Pods,
    protection::Protections,
    publish::Queue,
    sandboxes::Sandboxes,
    starts::{Starts, Warnings},
    step::Step,
};

/// All that the daemon knows about its node.
#[derive(Default)]
pub struct Node {
    pub(crate) settings: Settings,
    pub(crate) started_at: Time,
    pub(crate) now: Time,
    pub(crate) sandboxes: Sandboxes,
    pub(crate) pods: Pods,
    pub(crate) queue: Queue,
    pub(crate) feed: Feed,
    pub(crate) gate: Gate,
    pub(crate) starts: Starts,
    pub(crate) warnings: Warnings,
    pub(crate) protections: Protections,
    pub(crate) health: Health,
}

impl Node {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut node = Self {
            protections: Protections::new(&settings, now),
            settings,
            started_at: now,
            now,
            ..Self::default()
        };
        node.pods.start(node.settings.primary_family, now);
        (node.sandboxes.schedule).start(node.settings.resync_interval, now);
        if node.settings.has_apiserver {
            let waiting = |part| (part, "waiting for the apiserver".into());
            node.health.problems = [Part::Apiserver, Part::Permission, Part::NodeName]
                .map(waiting)
                .into();
        }
        node.update_health(&mut Step::default());
        node
    }

    /// The socket's effects come first, since a subscriber may be holding a packet.
    pub fn step(&mut self, input: Input, now: Time) -> Vec<Effect> {
        self.now = now.max(self.now + Duration::from_nanos(1));
        let mut step = Step {
            now: self.now,
            ..Step::default()
        };
        let concerns_all = |node: &Self| {
            (
                node.pods.families.primary(),
                node.pods.node_ips,
                node.settings.targets,
                node.protections.are_claims_withdrawn(),
            )
        };
        let before = concerns_all(self);
        self.apply(input, &mut step);
        self.protections.learn_from(&step);
        if concerns_all(self) != before {
            step.sandboxes.extend(self.sandboxes.all.keys().cloned());
            step.pods.extend(self.pods.all.keys().cloned());
        }
        self.pods.learn_from(&self.sandboxes, &step);

        let mut effects = self.feed.refresh(&self.sandboxes, &self.pods, &mut step);
        let has_pod_news = !step.pods.is_empty();
        self.dispatch(&mut step);
        self.protections
            .try_if_due(&self.pods, has_pod_news, &mut step);
        self.follow_starts(&mut step);
        self.review_waits(&mut step);
        self.warn_owners(&mut step);
        (self.sandboxes.schedule).list_if_due(&self.sandboxes.unconfirmed, &mut step);
        self.update_health(&mut step);

        step.entries.iter().for_each(|it| self.starts.record(it));
        effects.extend(step.effects);
        effects.extend(step.entries.into_iter().map(Effect::Journal));
        effects
    }

    /// When to send [`Input::Tick`], if nothing else comes first.
    pub fn deadline(&self) -> Option<Time> {
        let listing = (self.sandboxes.schedule).deadline(&self.sandboxes.unconfirmed);
        let others = [
            self.queue.deadline(),
            self.gate.deadline(),
            self.starts.deadline(),
            self.protections.deadline(),
        ];
        others.into_iter().flatten().chain(listing).min()
    }

    pub fn health(&self) -> Health {
        self.health.clone()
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
        self.starts.forgotten
    }

    pub fn pod(&self, name: &PodName) -> Option<&Pod> {
        self.pods.all.get(name).map(|known| &*known.pod)
    }

    fn apply(&mut self, input: Input, step: &mut Step) {
        let (sandboxes, pods) = (&mut self.sandboxes, &mut self.pods);
        let early_identity = self.health.sees_cni_calls();
        step.has_news = matches!(input, Input::Found(_) | Input::Listing(_));
        match input {
            Input::Kernel(batch) => {
                let may_mislead = |pod: &PodRef| pods.may_mislead(pod);
                sandboxes.observe(batch, self.settings.tier, early_identity, may_mislead, step)
            }
            Input::HostLink(id, link) => {
                sandboxes.edit(&id, step, |it, step| it.found_host_link(link, step))
            }
            Input::Found(found) => self.queue.search.finish(&found, step.now),

            Input::Runtime(connection) => {
                match connection {
                    Some(_) => sandboxes.schedule.rebuild(Rebuild::Reconnect, step.now),
                    None => sandboxes.runtime_gone(step),
                }
                self.health.runtime = connection;
            }
            Input::Listing(lines) => sandboxes.listed(lines, step),
            Input::Inspection(id, answer) => {
                sandboxes.edit(&id, step, |it, step| it.was_inspected(answer, step))
            }
            Input::App(pod, id, app) => self.starts.found_app(&pod, &id, app, step),

            Input::Nri(patience) => self.gate.patience = patience,
            Input::Hook(hook) => self.hooked(hook, step),
            Input::Subscriber(id, subscriber) => self.gate.subscriber_changed(id, subscriber),

            Input::Apiserver(state) => {
                self.health.apiserver_connected = state.is_ok();
                step.touched
                    .extend(sandboxes.all.values().map(|it| it.pod.name.clone()));
                self.set_problem(Part::Apiserver, state.err(), step);
            }
            Input::Installed(installed) => {
                if self.settings.targets.auto {
                    self.settings.targets.calico = installed.calico;
                }
            }
            Input::Pods(all) => pods.relisted(all, sandboxes, step),
            Input::Pod(pod) => {
                // Without CNI calls, a macvlan pod makes no event that we could hear.
                if !early_identity && pod.is_live() && !pod.kubelet_has_sandbox {
                    sandboxes.schedule.suspect_unseen(step.now);
                }
                pods.watched(pod, sandboxes, step);
            }
            Input::PodDeleted(name) => drop(pods.all.remove(&name)),
            Input::NodeIps(ips) if pods.node_ips.is_some_and(|(_, known)| known == ips) => {}
            Input::NodeIps(ips) => pods.node_ips = Some((step.now, ips)),
            Input::Written(name, outcome) => self.written(&name, outcome, step),
            Input::Tried(trial, has_passed) => self.protections.tried(trial, has_passed, step.now),
            Input::Problem(part, text) => self.set_problem(part, text, step),
            Input::Tick => {}
        }
    }
}
