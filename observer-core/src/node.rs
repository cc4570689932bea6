use std::time::Duration;

use crate::{
    Effect, Entry, Health, Input, Note, Protection, Rebuild, Settings, Time, feed::Feed,
    journal::Journal, pods::Pods, publish::Queue, sandboxes::Sandboxes, step::Step,
};

/// How long one erasure outweighs an installed keep policy.
const DISTRUST_OF_POLICY: Duration = Duration::from_secs(600);

/// All that the daemon knows about its node.
pub struct Node {
    sandboxes: Sandboxes,
    feed: Feed,
    pods: Pods,
    queue: Queue,
    journal: Journal,
    health: Health,
    erased_despite_policy_at: Time,
    now: Time,
}

impl Node {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut pods = Pods::default();
        pods.families.configured_primary = settings.primary_family;
        let mut health = Health {
            targets: settings.targets,
            ..Health::default()
        };
        if !settings.targets.status {
            health.protection = Protection::Needless;
        }
        Self {
            sandboxes: Sandboxes::new(settings.tier, settings.resync_interval, now),
            feed: Feed::default(),
            pods,
            queue: Queue::new(settings),
            journal: Journal::default(),
            health,
            erased_despite_policy_at: Time::LONG_AGO,
            now,
        }
    }

    /// The socket's effects come first and the journal's last, since a subscriber may be holding a packet.
    pub fn step(&mut self, input: Input, now: Time) -> Vec<Effect> {
        self.now = now.max(self.now + Duration::from_nanos(1));
        let mut step = Step {
            now: self.now,
            ..Step::default()
        };
        let primary = self.pods.families.primary();
        self.apply(input, &mut step);
        if self.pods.families.primary() != primary {
            step.sandboxes.extend(self.sandboxes.ids().cloned());
            step.pods.extend(self.pods.all.keys().cloned());
        }
        self.learn_from_sandboxes(&mut step);

        let mut effects = self.feed.refresh(&self.sandboxes, &self.pods, &mut step);
        self.queue
            .dispatch(&mut self.pods, &mut self.sandboxes, &mut step);
        self.sandboxes.list_if_due(&mut step);
        self.update_health(&mut step);

        effects.append(&mut step.effects);
        for entry in step.entries {
            self.journal.push(entry.clone());
            effects.push(Effect::Journal(entry));
        }
        effects
    }

    /// When to send [`Input::Tick`], if nothing else comes first.
    pub fn deadline(&self) -> Option<Time> {
        self.sandboxes
            .deadline()
            .into_iter()
            .chain(self.queue.deadline())
            .min()
    }

    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// The latest decisions, oldest first.
    pub fn journal(&self) -> impl Iterator<Item = &Entry> {
        self.journal.iter()
    }

    fn apply(&mut self, input: Input, step: &mut Step) {
        let Self {
            sandboxes,
            pods,
            queue,
            health,
            ..
        } = self;
        match input {
            Input::Kernel(batch) => sandboxes.observe(batch, health.early_identity(), step),
            Input::HostLink(id, link) => sandboxes.found_host_link(&id, link, step),
            Input::Found(found) => {
                queue.found(&found, step.now);
                queue.wake_waiting(step);
            }

            Input::Runtime(connection) => {
                if connection.is_some() {
                    sandboxes.schedule.rebuild(Rebuild::Reconnect, step.now);
                }
                health.runtime = connection;
            }
            Input::Listing(lines) => {
                sandboxes.listed(lines, step);
                queue.wake_waiting(step);
            }
            Input::Inspection(id, answer) => sandboxes.inspected(&id, answer, step),

            Input::Apiserver { connected } => health.apiserver_connected = connected,
            Input::Installed(installed) => {
                if health.targets.auto && health.targets.calico != installed.calico {
                    (health.targets.calico, queue.settings.targets.calico) =
                        (installed.calico, installed.calico);
                    step.pods.extend(pods.all.keys().cloned());
                }
                let is_distrusted = step.now < self.erased_despite_policy_at + DISTRUST_OF_POLICY;
                let protection = match installed.keep_policy {
                    Some(true) if is_distrusted && health.protection == Protection::Ineffective => {
                        return;
                    }
                    Some(true) => Protection::Prevented,
                    Some(false) => Protection::NoPolicy,
                    None => Protection::Forbidden,
                };
                self.set_protection(protection, step);
            }
            Input::Pods(all) => pods.relisted(all, sandboxes, step),
            Input::Pod(pod) => {
                // Without CNI calls, a macvlan pod makes no event that we could hear.
                if !health.early_identity() && pod.is_live() && !pod.kubelet_has_sandbox {
                    sandboxes.schedule.suspect_unseen(step.now);
                }
                pods.watched(pod, sandboxes, step);
            }
            Input::PodDeleted(name) => drop(pods.all.remove(&name)),
            Input::NodeIps(ips) => {
                if pods.node_ips.is_none_or(|(_, known)| known != ips) {
                    pods.node_ips = Some((step.now, ips));
                    step.pods.extend(pods.all.keys().cloned());
                }
            }
            Input::Written(name, outcome) => queue.finished(name, outcome, pods, sandboxes, step),
            Input::Tick => {}
        }
    }

    fn learn_from_sandboxes(&mut self, step: &mut Step) {
        for sandbox in self.sandboxes.just_ended.drain(..) {
            self.pods.sandbox_ended(&sandbox);
        }
        for sandbox in step
            .sandboxes
            .iter()
            .filter_map(|id| self.sandboxes.get(id))
        {
            self.pods.families.learn_from_sandbox(sandbox);
        }
        if std::mem::take(&mut self.sandboxes.has_new_claims) {
            self.queue.wake_waiting(step);
        }
    }

    fn set_protection(&mut self, protection: Protection, step: &mut Step) {
        if self.health.targets.status && self.health.protection != protection {
            self.health.protection = protection;
            step.note(None, None, Note::Protection(protection));
        }
    }

    fn update_health(&mut self, step: &mut Step) {
        if matches!(
            self.health.protection,
            Protection::Prevented | Protection::Ineffective
        ) && step.entries.iter().any(|entry| entry.note == Note::Erased)
        {
            self.erased_despite_policy_at = step.now;
            self.set_protection(Protection::Ineffective, step);
        }
        let health = &mut self.health;
        (health.provisional, health.confirmed) = (self.feed.provisional, self.feed.confirmed);
        health.pods = self.pods.all.len();
        for entry in &step.entries {
            if let Note::Lost { count, .. } = entry.note {
                health.lost_events += count;
            }
        }
        if !health.ready && self.sandboxes.is_rebuilt() {
            health.ready = true;
            let sandboxes = health.provisional + health.confirmed;
            step.note(None, None, Note::Ready { sandboxes });
        }
    }
}
