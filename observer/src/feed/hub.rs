use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
};

use observer_core::{
    Health, Ips, Named, PRIMARY_INTERFACE, Record, SandboxId, Source, State, Tier,
};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{Notify, broadcast, watch};
use tonic::Status;

use super::{Core, acknowledgements::Acknowledgements, api};
use crate::{
    admin::Liveness,
    clock,
    host::findings::{Finding, Findings},
};

/// How many changes a subscriber may fall behind: several bursts of a whole node's pods.
const BACKLOG: usize = 2048;
/// A change takes one more place in the backlog for each this many bytes, so that the backlog also
/// bounds memory.
const BYTES_PER_PLACE: usize = 4 << 10;
/// The bytes that a record takes, and that each label takes, besides the labels' text.
const OVERHEAD: (usize, usize) = (1 << 10, 128);
/// Waiting lookups are hashed by IP into this many groups, so that an upsert wakes only a few.
const LOOKUP_GROUPS: usize = 64;

#[derive(Clone, Default)]
pub struct Instruments {
    pub subscribers: Gauge,
    pub lagged: Counter,
}

#[derive(Clone)]
pub(super) struct Update {
    pub sequence: u64,
    pub record: Arc<api::Record>,
    pub is_removal: bool,
    /// Keeps the earlier version alive for snapshots that have yet to send it.
    replaced: Option<Arc<api::Record>>,
}

pub struct Hub {
    contents: Mutex<Contents>,
    health: watch::Receiver<Health>,
    /// It watches the socket, so it exists only once that serves this hub.
    liveness: OnceLock<Liveness>,
    findings: Findings,
    upserted: [Notify; LOOKUP_GROUPS],
    pub(super) instruments: Instruments,
    pub(super) core: Weak<dyn Core>,
    pub(super) acknowledgements: Arc<Acknowledgements>,
}

pub(super) struct Contents {
    pub status: api::StatusResponse,
    records: HashMap<SandboxId, (Ips, Arc<api::Record>)>,
    owners: HashMap<IpAddr, SandboxId>,
    /// `None` once the daemon is stopping. In the channel, a `None` fills each extra place that a
    /// large change takes.
    updates: Option<broadcast::Sender<Option<Update>>>,
}

impl Hub {
    pub fn new(
        status: api::StatusResponse,
        health: watch::Receiver<Health>,
        findings: Findings,
        instruments: Instruments,
        core: Weak<dyn Core>,
    ) -> Self {
        let updates = Some(broadcast::Sender::new(BACKLOG));
        let contents = Contents {
            status,
            records: HashMap::new(),
            owners: HashMap::new(),
            updates,
        };
        Self {
            contents: Mutex::new(contents),
            health,
            liveness: OnceLock::new(),
            findings,
            upserted: std::array::from_fn(|_| Notify::new()),
            instruments,
            acknowledgements: Arc::new(Acknowledgements::new(core.clone())),
            core,
        }
    }

    pub fn set_liveness(&self, liveness: Liveness) {
        self.liveness.get_or_init(|| liveness);
    }

    pub fn upsert(&self, sequence: u64, record: &Record) {
        let mut contents = self.lock();
        let before = contents.remove(&record.sandbox);
        let wire = Arc::new(to_wire(record, before.as_deref()));
        contents
            .owners
            .extend(record.ips.iter().map(|ip| (ip, record.sandbox.clone())));
        contents
            .records
            .insert(record.sandbox.clone(), (record.ips, wire.clone()));
        contents.send(Update {
            sequence,
            record: wire,
            is_removal: false,
            replaced: before,
        });
        drop(contents);
        (record.ips.iter()).for_each(|ip| self.upsert_notifier(ip).notify_waiters());
    }

    /// Notified whenever this IP may have got an owner.
    pub(super) fn upsert_notifier(&self, ip: IpAddr) -> &Notify {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(ip);
        &self.upserted[hash as usize % LOOKUP_GROUPS]
    }

    pub fn remove(&self, sequence: u64, sandbox: &SandboxId) {
        let mut contents = self.lock();
        if let Some(record) = contents.remove(sandbox) {
            contents.send(Update {
                sequence,
                record,
                is_removal: true,
                replaced: None,
            });
        }
    }

    pub(super) fn status(&self) -> api::StatusResponse {
        let (contents, health) = (self.lock(), self.health.borrow().clone());
        let [early_starts, late_starts, unknown_starts] = health.starts;
        let not_ready_reason = match self.liveness.get() {
            Some(liveness) => liveness.reason_not_ready(&health),
            None => Some("the daemon is starting".into()),
        };
        // Two parts can report the same problem, and most reasons are some part's problem.
        let mut problems = Vec::from_iter(health.problems.values().map(ToString::to_string));
        problems.dedup();
        problems.extend(not_ready_reason.clone().filter(|it| !problems.contains(it)));
        let gate_engine = health.gate_engine.map(|engine| Finding {
            name: "gateEngine".into(),
            value: engine.name().into(),
            how: "--gate-engine names it".into(),
        });
        api::StatusResponse {
            ready: health.ready,
            gate: health.gate.name().to_owned(),
            gate_mode: health.gate_mode.name().to_owned(),
            not_ready_reason: not_ready_reason.unwrap_or_default(),
            problems,
            accepted_problems: Vec::from_iter(health.accepted_problem().map(str::to_owned)),
            found: (self.findings.all().into_iter().chain(gate_engine))
                .map(|Finding { name, value, how }| api::Finding { name, value, how })
                .collect(),
            early_starts,
            late_starts,
            unknown_starts,
            early_identity: health.early_identity(),
            runtime: health
                .runtime
                .map(|it| it.description.to_string())
                .unwrap_or_default(),
            apiserver_connected: health.apiserver_connected,
            publish: health
                .targets
                .names()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            erasures: health.protection.name().to_owned(),
            erasures_detail: health.protection.to_string(),
            provisional: health.provisional,
            confirmed: health.confirmed,
            lost_events: health.lost_events,
            subscribers: contents.subscribers(),
            ..contents.status.clone()
        }
    }

    /// Ends every watch, once it has been sent all that came before.
    pub fn close(&self) {
        self.lock().updates = None;
        self.upserted.iter().for_each(Notify::notify_waiters);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn lock_if_serving(&self) -> Result<MutexGuard<'_, Contents>, Status> {
        let contents = self.lock();
        match (self.health.borrow().ready, &contents.updates) {
            (false, _) => Err(Status::unavailable(
                "the daemon has not had its first answer from the runtime yet",
            )),
            (true, None) => Err(stopping()),
            (true, Some(_)) => Ok(contents),
        }
    }
}

pub(super) fn stopping() -> Status {
    Status::unavailable("the daemon is stopping")
}

impl Contents {
    fn remove(&mut self, sandbox: &SandboxId) -> Option<Arc<api::Record>> {
        let (ips, record) = self.records.remove(sandbox)?;
        for ip in ips.iter() {
            self.owners.remove(&ip);
        }
        Some(record)
    }

    pub fn subscribers(&self) -> u32 {
        self.updates
            .as_ref()
            .map_or(0, |updates| updates.receiver_count() as u32)
    }

    fn send(&mut self, update: Update) {
        self.status.sequence = update.sequence;
        if let Some(updates) = &self.updates {
            let bytes = size(&update.record).max(update.replaced.as_deref().map_or(0, size));
            // It fails only when there are no subscribers.
            let _ = updates.send(Some(update));
            (0..bytes / BYTES_PER_PLACE).for_each(|_| drop(updates.send(None)));
        }
    }

    pub fn subscribe(&self) -> Option<broadcast::Receiver<Option<Update>>> {
        self.updates.as_ref().map(broadcast::Sender::subscribe)
    }

    /// The records, unsorted. The kernel's thread may be waiting for this lock, so the caller
    /// filters and sorts after releasing it.
    pub fn records(&self) -> Vec<Arc<api::Record>> {
        (self.records.values().map(|(_, record)| record.clone())).collect()
    }

    pub fn owner(&self, ip: IpAddr) -> Option<Arc<api::Record>> {
        Some(self.records.get(self.owners.get(&ip)?)?.1.clone())
    }
}

fn size(record: &api::Record) -> usize {
    let label = |(key, value): (&String, &String)| key.len() + value.len() + OVERHEAD.1;
    OVERHEAD.0 + record.labels.iter().map(label).sum::<usize>()
}

/// The records in those namespaces, in the API's order.
pub(super) fn select(
    mut records: Vec<Arc<api::Record>>,
    namespaces: &[String],
) -> Vec<Arc<api::Record>> {
    records.retain(|record| is_within(record, namespaces));
    records.sort_by(|a, b| {
        (&a.namespace, &a.name, &a.sandbox_id).cmp(&(&b.namespace, &b.name, &b.sandbox_id))
    });
    records
}

pub(super) fn is_within(record: &api::Record, namespaces: &[String]) -> bool {
    namespaces.is_empty() || namespaces.contains(&record.namespace)
}

fn to_wire(record: &Record, before: Option<&api::Record>) -> api::Record {
    let identity = record.identity.as_deref();
    let state = match record.state {
        State::Provisional => api::State::Provisional,
        State::Confirmed => api::State::Confirmed,
    };
    let source = match record.source {
        Source::Kernel(Tier::Fentry) => api::Source::Fentry,
        Source::Kernel(Tier::Kprobe) => api::Source::Kprobe,
        Source::Kernel(Tier::Netlink) => api::Source::Netlink,
        Source::Cri => api::Source::Cri,
    };
    api::Record {
        sandbox_id: record.sandbox.as_str().to_owned(),
        namespace: record.pod.name.namespace.to_string(),
        name: record.pod.name.name.to_string(),
        uid: record.pod.uid.to_string(),
        ips: record.ips.ordered(record.primary),
        state: state.into(),
        netns_path: record.netns_path.as_deref().unwrap_or_default().to_owned(),
        interface: PRIMARY_INTERFACE.to_owned(),
        host_interface: record
            .host_interface
            .as_deref()
            .unwrap_or_default()
            .to_owned(),
        // Keep the first conversion, since the wall clock drifts against the monotonic one.
        observed_at: before.map_or_else(
            || Some(clock::to_wall_clock(record.observed_at).into()),
            |b| b.observed_at,
        ),
        source: source.into(),
        metadata_known: identity.is_some(),
        labels: identity.map(|it| it.labels.clone()).unwrap_or_default(),
        service_account: identity
            .map(|it| it.service_account.clone())
            .unwrap_or_default(),
    }
}
