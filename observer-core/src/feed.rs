//! The records that were sent to the socket. Whatever order the changes come in, no IP ever has two
//! owners here.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use crate::{Effect, Note, Record, SandboxId, State, pods::Pods, sandboxes::Sandboxes, step::Step};

#[derive(Default)]
pub struct Feed {
    records: BTreeMap<SandboxId, SentRecord>,
    owners: BTreeMap<IpAddr, SandboxId>,
    /// The sequence number of the last change. Subscribers acknowledge changes by these numbers.
    sequence: u64,
    provisional: u32,
}

struct SentRecord {
    record: Arc<Record>,
    /// The sequence number of the last change to the IPs or the labels, which network policy
    /// depends on.
    policy_sequence: u64,
}

impl Feed {
    pub fn count(&self, state: State) -> u32 {
        match state {
            State::Provisional => self.provisional,
            State::Confirmed => self.records.len() as u32 - self.provisional,
        }
    }

    /// Brings the records of the step's sandboxes up to date.
    pub fn refresh(&mut self, sandboxes: &Sandboxes, pods: &Pods, step: &mut Step) -> Vec<Effect> {
        let mut effects = Vec::new();
        for id in std::mem::take(&mut step.changed_sandboxes) {
            let record = self.record(&id, sandboxes, pods);
            if let Some(record) = &record {
                self.make_room_for(record, &mut effects);
                if !self.records.contains_key(&id) {
                    let (source, after) = (record.source, step.now - record.observed_at);
                    step.note(
                        Some(&record.pod.name),
                        Some(&id),
                        Note::Announced { source, after },
                    );
                }
            }
            self.send(&id, record, &mut effects);
        }
        effects
    }

    /// The sandbox's record, and the sequence number that a subscriber must acknowledge to have its
    /// IPs and labels.
    pub fn sent(&self, id: &SandboxId) -> Option<(&Record, u64)> {
        let sent = self.records.get(id)?;
        Some((&sent.record, sent.policy_sequence))
    }

    fn last_record(&self, id: &SandboxId) -> Option<&Arc<Record>> {
        self.records.get(id).map(|sent| &sent.record)
    }

    fn record(&self, id: &SandboxId, sandboxes: &Sandboxes, pods: &Pods) -> Option<Record> {
        let sandbox = sandboxes.get(id)?;
        let (observed_at, source) = sandbox.addresses().first_seen()?;
        let identity = match pods.of(sandbox.pod()).map(|it| it.pod()) {
            Some(pod) if pod.is_live() => pod.identity.clone(),
            // A sandbox can outlive its pod, and then keeps the labels that were last known.
            _ => self
                .last_record(id)
                .filter(|last| last.pod == *sandbox.pod())
                .and_then(|last| last.identity.clone()),
        };
        Some(Record {
            sandbox: id.clone(),
            pod: sandbox.pod().clone(),
            ips: Some(sandboxes.owned_by(sandbox)).filter(|ips| !ips.is_empty())?,
            primary: pods.families().primary().unwrap_or_default(),
            state: if sandbox.is_confirmed() {
                State::Confirmed
            } else {
                State::Provisional
            },
            netns_path: sandbox.netns().path().cloned(),
            host_interface: sandbox.veth().link().map(|link| link.name.clone()),
            observed_at,
            source,
            identity,
        })
    }

    /// Takes the record's IPs from their previous owners, so that subscribers hear of the loss
    /// first.
    fn make_room_for(&mut self, record: &Record, effects: &mut Vec<Effect>) {
        for ip in record.ips.iter() {
            let loser = self
                .owners
                .get(&ip)
                .filter(|&owner| *owner != record.sandbox);
            if let Some(loser) = loser.and_then(|id| self.last_record(id)).cloned() {
                let ips = loser.ips.only(|ip| !record.ips.contains(ip));
                let rest = (!ips.is_empty()).then(|| Record {
                    ips,
                    ..Record::clone(&loser)
                });
                self.send(&loser.sandbox, rest, effects);
            }
        }
        // If the runtime names another pod than the CNI call did, the old pod's record is removed
        // first.
        if self
            .last_record(&record.sandbox)
            .is_some_and(|last| last.pod.name != record.pod.name)
        {
            self.send(&record.sandbox, None, effects);
        }
    }

    fn send(&mut self, id: &SandboxId, record: Option<Record>, effects: &mut Vec<Effect>) {
        if self.last_record(id).map(Arc::as_ref) == record.as_ref() {
            return;
        }
        self.sequence += 1;
        let last = self.remove(id);
        let Some(record) = record.map(Arc::new) else {
            return effects.extend(last.map(|last| Effect::Remove(self.sequence, last.record)));
        };
        let is_same_for_policy = |last: &SentRecord| {
            last.record.ips == record.ips && last.record.identity == record.identity
        };
        let policy_sequence = last
            .filter(is_same_for_policy)
            .map_or(self.sequence, |last| last.policy_sequence);
        self.owners
            .extend(record.ips.iter().map(|ip| (ip, id.clone())));
        if record.state == State::Provisional {
            self.provisional += 1;
        }
        effects.push(Effect::Upsert(self.sequence, record.clone()));
        self.records.insert(
            id.clone(),
            SentRecord {
                record,
                policy_sequence,
            },
        );
    }

    fn remove(&mut self, id: &SandboxId) -> Option<SentRecord> {
        let sent = self.records.remove(id)?;
        for ip in sent.record.ips.iter() {
            self.owners.remove(&ip);
        }
        if sent.record.state == State::Provisional {
            self.provisional -= 1;
        }
        Some(sent)
    }
}
