use std::{collections::VecDeque, time::Duration};

use crate::{
    Effect, Entry, Health, Input, Note, Protection, Rebuild, Settings, Time, feed::Feed,
    pods::Pods, protection::Evidence, publish::Queue, sandboxes::Sandboxes, step::Step,
};

/// A pod's start takes about ten entries.
const JOURNAL_ENTRIES: usize = 4096;

/// All that the daemon knows about its node.
#[derive(Default)]
pub struct Node {
    pub(crate) settings: Settings,
    pub(crate) now: Time,
    pub(crate) sandboxes: Sandboxes,
    pub(crate) pods: Pods,
    pub(crate) queue: Queue,
    feed: Feed,
    evidence: Evidence,
    journal: VecDeque<Entry>,
    health: Health,
}

impl Node {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut node = Self {
            settings,
            now,
            ..Self::default()
        };
        node.pods.families.configured_primary = node.settings.primary_family;
        (node.sandboxes.schedule).start(node.settings.resync_interval, now);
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
            )
        };
        let before = concerns_all(self);
        self.apply(input, &mut step);
        if concerns_all(self) != before {
            step.sandboxes.extend(self.sandboxes.all.keys().cloned());
            step.pods.extend(self.pods.all.keys().cloned());
        }
        self.pods.learn_from(&self.sandboxes, &step);

        let mut effects = self.feed.refresh(&self.sandboxes, &self.pods, &mut step);
        self.dispatch(&mut step);
        (self.sandboxes.schedule).list_if_due(&self.sandboxes.unconfirmed, &mut step);
        self.update_health(&mut step);

        self.journal.extend(step.entries.iter().cloned());
        (self.journal).drain(..self.journal.len().saturating_sub(JOURNAL_ENTRIES));
        effects.extend(step.effects);
        effects.extend(step.entries.into_iter().map(Effect::Journal));
        effects
    }

    /// When to send [`Input::Tick`], if nothing else comes first.
    pub fn deadline(&self) -> Option<Time> {
        let listing = (self.sandboxes.schedule).deadline(&self.sandboxes.unconfirmed);
        listing.into_iter().chain(self.queue.deadline()).min()
    }

    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// The latest decisions, oldest first.
    pub fn journal(&self) -> impl Iterator<Item = &Entry> {
        self.journal.iter()
    }

    fn apply(&mut self, input: Input, step: &mut Step) {
        let (sandboxes, pods) = (&mut self.sandboxes, &mut self.pods);
        let early_identity = self.health.early_identity();
        step.has_news = matches!(input, Input::Found(_) | Input::Listing(_));
        match input {
            Input::Kernel(batch) => {
                sandboxes.observe(batch, self.settings.tier, early_identity, step)
            }
            Input::HostLink(id, link) => {
                sandboxes.edit(&id, step, |it, step| it.found_host_link(link, step))
            }
            Input::Found(found) => self.queue.search.finish(&found, step.now),

            Input::Runtime(connection) => {
                if connection.is_some() {
                    sandboxes.schedule.rebuild(Rebuild::Reconnect, step.now);
                }
                self.health.runtime = connection;
            }
            Input::Listing(lines) => sandboxes.listed(lines, step),
            Input::Inspection(id, answer) => {
                sandboxes.edit(&id, step, |it, step| it.was_inspected(answer, step))
            }

            Input::Apiserver { connected } => self.health.apiserver_connected = connected,
            Input::Installed(installed) => {
                self.evidence.installed = Some(installed);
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
            Input::Tick => {}
        }
    }

    fn update_health(&mut self, step: &mut Step) {
        let health = &mut self.health;
        (health.provisional, health.confirmed) = (self.feed.provisional, self.feed.confirmed);
        (health.pods, health.targets) = (self.pods.all.len(), self.settings.targets);
        for entry in &step.entries {
            match entry.note {
                Note::Lost { count, .. } => health.lost_events += count,
                Note::Erased => self.evidence.erased(self.now),
                _ => {}
            }
        }
        let protection = match health.targets.status {
            true => self.evidence.judge(self.now),
            false => Protection::Needless,
        };
        if std::mem::replace(&mut health.protection, protection) != protection {
            step.note(None, None, Note::Protection(protection));
        }
        if !health.ready && self.sandboxes.is_rebuilt() {
            health.ready = true;
            let sandboxes = health.provisional + health.confirmed;
            step.note(None, None, Note::Ready { sandboxes });
        }
    }
}
