//! The publisher's state, and how each input changes it. `queue` turns that state into writes.

mod queue;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    Targets, Write,
    entry::{self, Entry, Known},
    limit::Limit,
    node::Node,
    plan,
};
use crate::model::{Change, Family, Ips, Outcome, Pod, PodName, Record, Source, State, Time};

#[derive(Clone, Debug)]
pub struct Settings {
    pub targets: Targets,
    pub primary_family: Option<Family>,
    pub excluded_namespaces: Vec<String>,
    pub writes_per_second: u32,
    pub write_burst: u32,
}

#[derive(Clone, Debug)]
pub enum Input {
    Tracked(Change),
    /// The tracker has finished its first rebuild.
    Synced,
    /// All of the node's pods.
    Pods(Vec<Arc<Pod>>),
    Pod(Arc<Pod>),
    PodDeleted(PodName),
    NodeIps(Ips),
    Finished(PodName, Outcome),
    /// [`Publisher::deadline`] has passed.
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Send this, and answer with [`Input::Finished`].
    Write(Write),
    /// The pod's write in flight is stale. Abort it if possible; it must still be answered.
    Cancel(PodName),
    Note(PodName, Note),
}

/// Something for the log and the metrics.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// `after` counts from the address's assignment, where that was seen.
    Published {
        ips: Ips,
        after: Option<Duration>,
    },
    PublishedByKubelet {
        after: Duration,
    },
    Erased,
    Retracted,
    StatusDisagrees {
        status: Vec<String>,
        own: Ips,
    },
    KeyDisagrees {
        own: Ips,
    },
}

pub struct Publisher {
    settings: Settings,
    entries: HashMap<PodName, Entry>,
    node: Node,
    synced: bool,
    queue: VecDeque<PodName>,
    wake_ups: BTreeSet<(Time, PodName)>,
    limit: Limit,
    paused_until: Time,
    in_flight: usize,
    pods: usize,
    now: Time,
    outputs: Vec<Output>,
}

impl Publisher {
    pub fn new(settings: Settings) -> Self {
        let mut node = Node::default();
        node.configured_primary = settings.primary_family;
        Self {
            entries: HashMap::new(),
            node,
            synced: false,
            queue: VecDeque::new(),
            wake_ups: BTreeSet::new(),
            limit: Limit::new(
                Duration::from_secs(1) / settings.writes_per_second.max(1),
                settings.write_burst,
            ),
            paused_until: Time::LONG_AGO,
            in_flight: 0,
            pods: 0,
            now: Time::LONG_AGO,
            outputs: Vec::new(),
            settings,
        }
    }

    pub fn step(&mut self, input: Input, now: Time) -> Vec<Output> {
        self.now = now;
        let primary = self.node.primary();
        match input {
            Input::Tracked(change) => self.tracked(change),
            Input::Synced => {
                self.synced = true;
                self.review_all();
            }
            Input::Pods(pods) => self.relisted(pods),
            Input::Pod(pod) => self.pod_changed(pod, false),
            Input::PodDeleted(name) => self.pod_deleted(&name),
            Input::NodeIps(ips) => {
                if self.node.addresses.is_none_or(|(_, known)| known != ips) {
                    self.node.addresses = Some((now, ips));
                    self.review_all();
                }
            }
            Input::Finished(name, outcome) => self.finished(&name, outcome),
            Input::Tick => {}
        }
        if self.node.primary() != primary {
            self.review_all();
        }
        self.dispatch();
        std::mem::take(&mut self.outputs)
    }

    pub fn primary_family(&self) -> Family {
        self.node.primary().unwrap_or_default()
    }

    pub fn pod_count(&self) -> usize {
        self.pods
    }

    pub fn pod_of(&self, record: &Record) -> Option<&Pod> {
        let known = self.entries.get(&record.pod.name)?.pod.as_ref()?;
        Some(&*known.pod).filter(|pod| pod.is(&record.pod))
    }

    /// The records under one pod name, or under all.
    pub fn records(&self, name: Option<&PodName>) -> Vec<&Record> {
        let entries: Vec<_> = match name {
            Some(name) => self.entries.get(name).into_iter().collect(),
            None => self.entries.values().collect(),
        };
        entries
            .into_iter()
            .flat_map(|entry| &entry.sandboxes)
            .map(|live| &*live.record)
            .collect()
    }

    fn tracked(&mut self, change: Change) {
        match change {
            Change::Opened(pod) => {
                if let Some(known) = self
                    .entries
                    .get_mut(&pod.name)
                    .and_then(|e| e.known_as(&pod))
                    && let Some(status) = known.pod.status()
                {
                    known.remember_former(status);
                }
            }
            Change::Abandoned(pod) => {
                if let Some(known) = self
                    .entries
                    .get_mut(&pod.name)
                    .and_then(|e| e.known_as(&pod))
                {
                    known.distrusted = true;
                }
            }
            Change::Upsert(record) => {
                if record.state == State::Confirmed {
                    self.node.learn_from_sandbox(record.born, record.ips);
                }
                self.entries
                    .entry(record.pod.name.clone())
                    .or_default()
                    .upsert(record.clone());
                self.cancel_if_stale(&record, record.ips);
                self.review(&record.pod.name);
            }
            Change::Remove(record) => {
                if let Some(entry) = self.entries.get_mut(&record.pod.name) {
                    entry.remove(&record, self.now);
                }
                self.cancel_if_stale(&record, Ips::default());
                self.review(&record.pod.name);
            }
        }
    }

    fn cancel_if_stale(&mut self, record: &Record, owned: Ips) {
        let name = &record.pod.name;
        if let Some(write) = self
            .entries
            .get(name)
            .and_then(|entry| entry.in_flight.as_ref())
            && write.sandbox.as_ref() == Some(&record.sandbox)
            && !write.published.iter().all(|ip| owned.contains(ip))
        {
            self.outputs.push(Output::Cancel(name.clone()));
        }
    }

    fn relisted(&mut self, pods: Vec<Arc<Pod>>) {
        let listed: BTreeSet<_> = pods.iter().map(|pod| &pod.name).collect();
        let gone: BTreeSet<_> = self
            .entries
            .keys()
            .filter(|name| !listed.contains(name))
            .cloned()
            .collect();
        gone.iter().for_each(|name| self.pod_deleted(name));
        pods.into_iter().for_each(|pod| self.pod_changed(pod, true));
    }

    /// A watch can lag behind the reply to our own write. A list is taken as it is, in case the
    /// cluster was restored from a backup.
    fn pod_changed(&mut self, pod: Arc<Pod>, from_list: bool) {
        let name = pod.name.clone();
        let entry = self.entries.entry(name.clone()).or_default();
        self.pods += usize::from(entry.pod.is_none());
        match entry.pod.as_mut().filter(|known| known.pod.uid == pod.uid) {
            Some(known) if !from_list && pod.is_older_than(&known.pod) => return,
            Some(known) => {
                let before = std::mem::replace(&mut known.pod, pod.clone());
                if std::mem::take(&mut known.outdated) {
                    known.retry_at = Time::LONG_AGO;
                }
                if let Some(live) = entry::current(&mut entry.sandboxes, &pod) {
                    let record = &live.record;
                    let (had, has) = (
                        before.status() == Some(record.ips),
                        pod.status() == Some(record.ips),
                    );
                    let is_ours = plan::receipt_names(&pod, record);
                    let was_erased = pod
                        .status()
                        .is_some_and(|ips| ips.is_empty() || known.former.contains(&ips));
                    if had && !has && is_ours && was_erased && pod.is_live() {
                        self.outputs.push(Output::Note(name.clone(), Note::Erased));
                    } else if has
                        && !had
                        && !is_ours
                        && !live.visible
                        && record.source != Source::Cri
                    {
                        let after = self.now - record.observed_at;
                        self.outputs.push(Output::Note(
                            name.clone(),
                            Note::PublishedByKubelet { after },
                        ));
                        live.visible = true;
                    }
                }
            }
            None => entry.pod = Some(Known::new(pod.clone())),
        }
        self.node.learn_from_pod(&pod);
        self.review(&name);
    }

    fn pod_deleted(&mut self, name: &PodName) {
        if self
            .entries
            .get_mut(name)
            .and_then(|entry| entry.pod.take())
            .is_some()
        {
            self.pods -= 1;
            self.review(name);
        }
    }
}

#[cfg(test)]
impl Publisher {
    pub fn footprint(&self) -> usize {
        self.entries
            .len()
            .max(self.queue.len())
            .max(self.wake_ups.len())
            .max(self.in_flight)
    }
}
