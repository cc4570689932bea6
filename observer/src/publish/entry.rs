//! All that the publisher knows under one pod name.

use std::{sync::Arc, time::Duration};

use super::{Write, limit::Limit};
use crate::model::{Ips, Key, Pod, PodRef, Record, SandboxId, State, Time};

/// Kubelet lags by at most a sandbox or two.
const MAX_FORMER: usize = 4;
/// Ample for a pod's start; a fight with another writer slows to one write a second.
const WRITES_PER_POD: (Duration, u32) = (Duration::from_secs(1), 8);

#[derive(Default)]
pub struct Entry {
    pub pod: Option<Known>,
    /// Some may belong to an earlier pod of this name, or to a later one.
    pub sandboxes: Vec<Live>,
    pub in_flight: Option<Write>,
    pub queued: bool,
    pub wake_at: Option<Time>,
}

/// A pod and its history, which a successor of the same name does not inherit.
pub struct Known {
    pub pod: Arc<Pod>,
    pub former: Vec<Ips>,
    /// One of its sandboxes ended unconfirmed, and the next ones may well do so too.
    pub distrusted: bool,
    /// The end of the sandbox that its receipt names.
    pub end: Option<End>,
    pub limit: Limit,
    pub failures: u32,
    pub retry_at: Time,
    /// The last write was planned from an outdated version, so a newer one is worth a try at once.
    pub outdated: bool,
}

pub struct End {
    pub sandbox: SandboxId,
    pub state: State,
    pub at: Time,
}

/// A record, and what has been noted about it, so that each thing is noted once.
pub struct Live {
    pub record: Arc<Record>,
    /// We have tried to publish it.
    pub attempted: bool,
    /// It has been seen on the apiserver, through our write or kubelet's.
    pub visible: bool,
    pub reported_status: Option<Vec<String>>,
    pub reported_key: bool,
}

impl Known {
    pub fn new(pod: Arc<Pod>) -> Self {
        Self {
            pod,
            former: Vec::new(),
            distrusted: false,
            end: None,
            limit: Limit::new(WRITES_PER_POD.0, WRITES_PER_POD.1),
            failures: 0,
            retry_at: Time::LONG_AGO,
            outdated: false,
        }
    }

    pub fn remember_former(&mut self, ips: Ips) {
        if !ips.is_empty() && !self.former.contains(&ips) {
            self.former.insert(0, ips);
            self.former.truncate(MAX_FORMER);
        }
    }

    pub fn receipt_end(&self) -> Option<&End> {
        self.end
            .as_ref()
            .filter(|end| self.pod.annotation(Key::SandboxId) == Some(end.sandbox.as_str()))
    }
}

impl Entry {
    pub fn is_empty(&self) -> bool {
        self.pod.is_none() && self.sandboxes.is_empty() && self.in_flight.is_none()
    }

    pub fn known_as(&mut self, pod: &PodRef) -> Option<&mut Known> {
        self.pod.as_mut().filter(|known| known.pod.is(pod))
    }

    pub fn upsert(&mut self, record: Arc<Record>) {
        match self
            .sandboxes
            .iter_mut()
            .find(|live| live.record.sandbox == record.sandbox)
        {
            Some(live) => live.record = record,
            None => self.sandboxes.push(Live {
                record,
                attempted: false,
                visible: false,
                reported_status: None,
                reported_key: false,
            }),
        }
    }

    pub fn remove(&mut self, record: &Record, now: Time) {
        let ended = self
            .sandboxes
            .extract_if(.., |live| live.record.sandbox == record.sandbox)
            .next();
        if let Some(known) = self.known_as(&record.pod) {
            known.remember_former(record.ips);
            let is_named = known.pod.annotation(Key::SandboxId) == Some(record.sandbox.as_str());
            if is_named || ended.is_some_and(|live| live.attempted) {
                known.end = Some(End {
                    sandbox: record.sandbox.clone(),
                    state: record.state,
                    at: now,
                });
            }
        }
    }
}

/// The pod's youngest sandbox.
pub fn current<'a>(sandboxes: &'a mut [Live], pod: &Pod) -> Option<&'a mut Live> {
    sandboxes
        .iter_mut()
        .filter(|live| pod.is(&live.record.pod))
        .max_by_key(|live| live.record.born)
}
