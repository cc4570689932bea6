use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use observer_core::{Health, Ips, PRIMARY_INTERFACE, Record, SandboxId, Source, State, Tier};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{Notify, broadcast, watch};
use tonic::Status;

use super::api;
use crate::clock;

/// The changes that a subscriber may be behind: several bursts of a whole node's pods.
const BACKLOG: usize = 2048;

#[derive(Clone, Default)]
pub struct Instruments {
    pub subscribers: Gauge,
    pub lagged: Counter,
    pub over_limit: Counter,
}

#[derive(Clone)]
pub(super) struct Update {
    pub sequence: u64,
    pub record: Arc<api::Record>,
    pub is_removal: bool,
}

pub struct Hub {
    contents: Mutex<Contents>,
    health: watch::Receiver<Health>,
    pub(super) upserted: Notify,
    pub(super) instruments: Instruments,
}

pub(super) struct Contents {
    pub status: api::StatusResponse,
    records: HashMap<SandboxId, (Ips, Arc<api::Record>)>,
    owners: HashMap<IpAddr, SandboxId>,
    /// `None` once the daemon is stopping.
    updates: Option<broadcast::Sender<Update>>,
}

impl Hub {
    pub fn new(
        status: api::StatusResponse,
        health: watch::Receiver<Health>,
        instruments: Instruments,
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
            upserted: Notify::new(),
            instruments,
        }
    }

    pub fn upsert(&self, record: &Record) {
        let mut contents = self.lock();
        let before = contents.remove(&record.sandbox);
        let wire = Arc::new(to_wire(record, before.as_deref()));
        contents
            .owners
            .extend(record.ips.iter().map(|ip| (ip, record.sandbox.clone())));
        contents
            .records
            .insert(record.sandbox.clone(), (record.ips, wire.clone()));
        contents.send(wire, false);
        self.upserted.notify_waiters();
    }

    pub fn remove(&self, sandbox: &SandboxId) {
        let mut contents = self.lock();
        if let Some(record) = contents.remove(sandbox) {
            contents.send(record, true);
        }
    }

    pub(super) fn status(&self) -> api::StatusResponse {
        let (contents, health) = (self.lock(), self.health.borrow().clone());
        api::StatusResponse {
            ready: health.ready,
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
        self.upserted.notify_waiters();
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

    fn send(&mut self, record: Arc<api::Record>, is_removal: bool) {
        self.status.sequence += 1;
        if let Some(updates) = &self.updates {
            // It fails only when there are no subscribers.
            let _ = updates.send(Update {
                sequence: self.status.sequence,
                record,
                is_removal,
            });
        }
    }

    pub fn subscribe(&self) -> Option<broadcast::Receiver<Update>> {
        self.updates.as_ref().map(broadcast::Sender::subscribe)
    }

    pub fn snapshot(&self, namespaces: &[String]) -> Vec<Arc<api::Record>> {
        let all = self.records.values().map(|(_, record)| record);
        let mut records: Vec<_> = all
            .filter(|record| is_within(record, namespaces))
            .cloned()
            .collect();
        records.sort_by(|a, b| {
            (&a.namespace, &a.name, &a.sandbox_id).cmp(&(&b.namespace, &b.name, &b.sandbox_id))
        });
        records
    }

    pub fn owner(&self, ip: IpAddr) -> Option<api::Record> {
        self.records
            .get(self.owners.get(&ip)?)
            .map(|(_, record)| api::Record::clone(record))
    }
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
        // Converted once, since the two clocks drift.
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
