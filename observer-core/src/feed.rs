//! What the socket has been told. Whatever order the changes come in, no IP ever has two owners here.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use crate::{
    Effect, Note, Phase, Record, SandboxId, State, pods::Pods, sandboxes::Sandboxes, step::Step,
};

#[derive(Default)]
pub struct Feed {
    records: BTreeMap<SandboxId, Arc<Record>>,
    owners: BTreeMap<IpAddr, SandboxId>,
    changes: u64,
    /// For each record, the number of the last change to what a policy goes by.
    last_changes: BTreeMap<SandboxId, u64>,
    pub provisional: u32,
    pub confirmed: u32,
}

impl Feed {
    /// Brings the records of the step's sandboxes up to date.
    pub fn refresh(&mut self, sandboxes: &Sandboxes, pods: &Pods, step: &mut Step) -> Vec<Effect> {
        let mut effects = Vec::new();
        for id in std::mem::take(&mut step.sandboxes) {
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
            self.tell(&id, record, &mut effects);
        }
        effects
    }

    pub fn last_change(&self, id: &SandboxId) -> Option<u64> {
        self.last_changes.get(id).copied()
    }

    fn record(&self, id: &SandboxId, sandboxes: &Sandboxes, pods: &Pods) -> Option<Record> {
        let sandbox = sandboxes.all.get(id)?;
        let (observed_at, source) = sandbox.first_seen?;
        // A sandbox can outlive its pod, and then keeps the labels that were last known.
        let last_known = || {
            self.records
                .get(id)
                .filter(|last| last.pod == sandbox.pod)?
                .identity
                .clone()
        };
        let pod = pods.of(&sandbox.pod).map(|known| &known.pod);
        let identity = pod
            .filter(|pod| pod.phase() != Phase::Finished)
            .map_or_else(last_known, |pod| pod.identity.clone());
        Some(Record {
            sandbox: id.clone(),
            pod: sandbox.pod.clone(),
            ips: Some(sandboxes.owned_by(sandbox)).filter(|ips| !ips.is_empty())?,
            primary: pods.families.primary().unwrap_or_default(),
            state: if sandbox.is_confirmed() {
                State::Confirmed
            } else {
                State::Provisional
            },
            netns_path: sandbox.netns_path.clone(),
            host_interface: sandbox.host_link.as_ref().map(|link| link.name.clone()),
            observed_at,
            source,
            identity,
        })
    }

    /// Tells of the losses that must come before the record.
    fn make_room_for(&mut self, record: &Record, effects: &mut Vec<Effect>) {
        for ip in record.ips.iter() {
            let loser = self
                .owners
                .get(&ip)
                .filter(|&owner| *owner != record.sandbox);
            if let Some(loser) = loser.and_then(|id| self.records.get(id)).cloned() {
                let ips = loser.ips.only(|ip| !record.ips.contains(ip));
                let rest = (!ips.is_empty()).then(|| Record {
                    ips,
                    ..Record::clone(&loser)
                });
                self.tell(&loser.sandbox, rest, effects);
            }
        }
        // The runtime names another pod than CNI's variables did.
        if self
            .records
            .get(&record.sandbox)
            .is_some_and(|last| last.pod.name != record.pod.name)
        {
            self.tell(&record.sandbox, None, effects);
        }
    }

    fn tell(&mut self, id: &SandboxId, record: Option<Record>, effects: &mut Vec<Effect>) {
        if self.records.get(id).map(Arc::as_ref) == record.as_ref() {
            return;
        }
        self.changes += 1;
        match (self.records.get(id), &record) {
            (_, None) => drop(self.last_changes.remove(id)),
            (Some(last), Some(new)) if (last.ips, &last.identity) == (new.ips, &new.identity) => {}
            _ => drop(self.last_changes.insert(id.clone(), self.changes)),
        }
        if let Some(last) = self.records.remove(id) {
            last.ips.iter().for_each(|ip| drop(self.owners.remove(&ip)));
            *self.count_of(last.state) -= 1;
            if record.is_none() {
                effects.push(Effect::Remove(last));
            }
        }
        if let Some(record) = record.map(Arc::new) {
            self.owners
                .extend(record.ips.iter().map(|ip| (ip, id.clone())));
            *self.count_of(record.state) += 1;
            self.records.insert(id.clone(), record.clone());
            effects.push(Effect::Upsert(record));
        }
    }

    fn count_of(&mut self, state: State) -> &mut u32 {
        match state {
            State::Provisional => &mut self.provisional,
            State::Confirmed => &mut self.confirmed,
        }
    }
}
