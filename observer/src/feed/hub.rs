use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{Notify, broadcast};
use tonic::Status;

use super::api;
use crate::model::{Family, Ips, Pod, Record, SandboxId, Source, State, Tier};

/// The changes that a subscriber may be behind: several bursts of a whole node's pods.
const BACKLOG: usize = 2048;

#[derive(Clone, Default)]
pub struct Instruments {
    pub provisional: Gauge,
    pub confirmed: Gauge,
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
    pub fn new(status: api::StatusResponse, instruments: Instruments) -> Self {
        let updates = Some(broadcast::Sender::new(BACKLOG));
        let contents = Contents {
            status,
            records: HashMap::new(),
            owners: HashMap::new(),
            updates,
        };
        Self {
            contents: Mutex::new(contents),
            upserted: Notify::new(),
            instruments,
        }
    }

    /// Without `pod`, the labels that were last known stay: a sandbox can outlive its pod.
    pub fn upsert(&self, record: &Record, pod: Option<&Pod>, primary: Family) {
        let mut contents = self.lock();
        let before = contents
            .records
            .get(&record.sandbox)
            .map(|(_, before)| &**before);
        let wire = Arc::new(to_wire(record, pod, primary, before));
        if before == Some(&wire) {
            return;
        }
        self.unindex(&mut contents, &record.sandbox);
        contents
            .owners
            .extend(record.ips.iter().map(|ip| (ip, record.sandbox.clone())));
        contents
            .records
            .insert(record.sandbox.clone(), (record.ips, wire.clone()));
        self.gauge(&wire).inc();
        contents.send(wire, false);
        self.upserted.notify_waiters();
    }

    pub fn remove(&self, sandbox: &SandboxId) {
        let mut contents = self.lock();
        if let Some(record) = self.unindex(&mut contents, sandbox) {
            contents.send(record, true);
        }
    }

    pub fn has(&self, sandbox: &SandboxId) -> bool {
        self.lock().records.contains_key(sandbox)
    }

    pub fn update_status(&self, update: impl FnOnce(&mut api::StatusResponse)) {
        update(&mut self.lock().status);
    }

    /// Ends every watch, once it has been sent all that came before.
    pub fn close(&self) {
        self.lock().updates = None;
        self.upserted.notify_waiters();
    }

    fn unindex(&self, contents: &mut Contents, sandbox: &SandboxId) -> Option<Arc<api::Record>> {
        let (ips, record) = contents.records.remove(sandbox)?;
        for ip in ips.iter() {
            contents.owners.remove(&ip);
        }
        self.gauge(&record).dec();
        Some(record)
    }

    fn gauge(&self, record: &api::Record) -> &Gauge {
        match record.state() {
            api::State::Confirmed => &self.instruments.confirmed,
            _ => &self.instruments.provisional,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn lock_if_serving(&self) -> Result<MutexGuard<'_, Contents>, Status> {
        let contents = self.lock();
        match (contents.status.ready, &contents.updates) {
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

fn to_wire(
    record: &Record,
    pod: Option<&Pod>,
    primary: Family,
    before: Option<&api::Record>,
) -> api::Record {
    let known = before
        .filter(|before| before.metadata_known)
        .map(|b| (&b.labels, &b.service_account));
    let metadata = pod.map(|pod| (&pod.labels, &pod.service_account)).or(known);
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
        ips: record.ips.ordered(primary),
        state: state.into(),
        netns_path: record.netns_path.as_deref().unwrap_or_default().to_owned(),
        interface: crate::model::PRIMARY_INTERFACE.to_owned(),
        host_interface: record
            .host_interface
            .as_deref()
            .unwrap_or_default()
            .to_owned(),
        // Converted once, since the two clocks drift.
        observed_at: before.map_or_else(
            || Some(record.observed_at.to_wall_clock().into()),
            |b| b.observed_at,
        ),
        source: source.into(),
        metadata_known: metadata.is_some(),
        labels: metadata
            .map(|(labels, _)| labels.clone())
            .unwrap_or_default(),
        service_account: metadata
            .map(|(_, account)| account.clone())
            .unwrap_or_default(),
    }
}
