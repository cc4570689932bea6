//! Decides which sandbox owns which IP. Pure and synchronous: [`Tracker::step`] takes one input and
//! the time, and returns changes to records and requests for the kernel and the runtime.
//!
//! A sandbox is opened by its CNI ADD and is provisional until the runtime reports it ready; one
//! whose ADD was not seen is confirmed from the start. `observed` applies what the kernel shows,
//! `reported` what the runtime says, and `schedule` decides when to ask the runtime.

mod observed;
mod reported;
mod sandbox;
mod schedule;
#[cfg(test)]
mod tests;
mod tombstones;

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use self::{
    sandbox::{Phase, Sandbox},
    schedule::Schedule,
    tombstones::Tombstones,
};
use crate::model::{
    Change, Ips, Listed, Loss, Observation, PodRef, Reason, Report, SandboxId, Time,
};

/// Far above any node's pod limit.
const MAX_SANDBOXES: usize = 8192;

#[derive(Clone, Debug)]
pub enum Input {
    Kernel(Observation),
    /// The answer to [`Request::List`]; `None` if the runtime gave none.
    Listing(Option<Vec<Listed>>),
    /// The answer to [`Request::Inspect`].
    Inspection {
        sandbox: SandboxId,
        answer: Answer,
    },
    RuntimeReconnected,
    /// [`Tracker::deadline`] has passed.
    Tick,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Ready(Report),
    /// Not ready, or not found.
    NotReady,
    Failed,
}

/// The runtime's requests must each be answered exactly once.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Ask the runtime for its sandboxes, or for just one.
    List(Option<SandboxId>),
    Inspect(SandboxId),
    /// Read this netns now, and watch it from now on. Once `settled`, new addresses do not matter.
    Check {
        sandbox: SandboxId,
        netns_path: Arc<str>,
        settled: bool,
    },
    Forget(SandboxId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Change(Change),
    Request(Request),
    RebuildStarted(Reason),
    /// The first rebuild is complete: a sandbox without a record now has no IP.
    Synced,
    /// The runtime reports other IPs than the kernel showed, or one that another sandbox owns.
    Disagreement {
        sandbox: SandboxId,
        pod: PodRef,
        kernel: Ips,
        cri: Ips,
    },
    Lost {
        stage: Loss,
        count: u64,
    },
}

struct Owner {
    sandbox: SandboxId,
    /// The IP was assigned no earlier than this.
    since: Time,
    /// Another sandbox claims the IP too, and may get it once it is free.
    contested: bool,
}

pub struct Tracker {
    sandboxes: HashMap<SandboxId, Sandbox>,
    owners: HashMap<IpAddr, Owner>,
    /// The sandboxes that wait for the runtime's word.
    unconfirmed: BTreeSet<SandboxId>,
    unconfirmed_by_pod: HashMap<PodRef, SandboxId>,
    ended: Tombstones,
    /// When each unanswered [`Request::Inspect`] was made.
    inspecting: HashMap<SandboxId, Time>,
    schedule: Schedule,
    /// When a loss of kernel events was last told.
    lost_at: Time,
    now: Time,
    outputs: Vec<Output>,
}

impl Tracker {
    pub fn new(resync_interval: Duration, now: Time) -> Self {
        Self {
            sandboxes: HashMap::new(),
            owners: HashMap::new(),
            unconfirmed: BTreeSet::new(),
            unconfirmed_by_pod: HashMap::new(),
            ended: Tombstones::default(),
            inspecting: HashMap::new(),
            schedule: Schedule::new(resync_interval, now),
            lost_at: Time::LONG_AGO,
            now,
            outputs: Vec::new(),
        }
    }

    pub fn step(&mut self, input: Input, now: Time) -> Vec<Output> {
        self.now = now;
        match input {
            Input::Kernel(observation) => self.observe(observation),
            Input::Listing(listed) => self.listed(listed),
            Input::Inspection { sandbox, answer } => self.inspected(&sandbox, answer),
            Input::RuntimeReconnected => self.schedule.rebuild(Reason::Reconnect, now),
            Input::Tick => {}
        }
        if self.inspecting.is_empty() && self.schedule.take_synced() {
            self.outputs.push(Output::Synced);
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.begin_scan();
        }
        std::mem::take(&mut self.outputs)
    }

    /// When to send [`Input::Tick`]. `None` while the runtime's list is awaited.
    pub fn deadline(&self) -> Option<Time> {
        self.schedule.deadline(self.unconfirmed.len())
    }

    /// Makes room for a new sandbox, unless its id has ended.
    fn open(&mut self, id: &SandboxId, sandbox: Sandbox) -> bool {
        if self.ended.contains(id) {
            return false;
        }
        if self.sandboxes.len() >= MAX_SANDBOXES {
            self.outputs.push(Output::Lost {
                stage: Loss::Tracker,
                count: 1,
            });
            return false;
        }
        self.outputs
            .push(Output::Change(Change::Opened(sandbox.pod.clone())));
        self.sandboxes.insert(id.clone(), sandbox);
        true
    }

    /// Ends a sandbox for good, known or not: a report of it may still be on its way.
    fn end(&mut self, id: &SandboxId) {
        self.ended.insert(id.clone());
        self.forget(id);
    }

    fn forget(&mut self, id: &SandboxId) {
        self.withdraw(id);
        self.stop_waiting_for(id);
        if self.sandboxes.remove(id).is_some() {
            self.request(Request::Forget(id.clone()));
        }
    }

    /// Takes back a sandbox's IPs. Only the runtime's word can give it any again.
    fn withdraw(&mut self, id: &SandboxId) {
        let Some(sandbox) = self.sandboxes.get_mut(id) else {
            return;
        };
        if let Phase::SettingUp(_) = std::mem::replace(&mut sandbox.phase, Phase::Withdrawn) {
            self.outputs
                .push(Output::Change(Change::Abandoned(sandbox.pod.clone())));
        }
        sandbox.touched = self.now;
        for ip in sandbox.owned.iter() {
            self.release(id, ip);
        }
        self.announce(id);
    }

    fn stop_waiting_for(&mut self, id: &SandboxId) {
        if self.unconfirmed.remove(id)
            && let Some(sandbox) = self.sandboxes.get(id)
        {
            self.unconfirmed_by_pod.remove(&sandbox.pod);
        }
    }

    /// Gives the IP to the sandbox, after telling of the previous owner's loss.
    fn take(&mut self, id: &SandboxId, ip: IpAddr, since: Time) {
        let loser = self.owners.get(&ip).map(|owner| owner.sandbox.clone());
        self.owners.insert(
            ip,
            Owner {
                sandbox: id.clone(),
                since,
                contested: loser.is_some(),
            },
        );
        if let Some(loser) = loser
            && let Some(sandbox) = self.sandboxes.get_mut(&loser)
        {
            sandbox.owned.remove(ip);
            sandbox.touched = self.now;
            self.announce(&loser);
            // Most likely the loser's end was missed.
            self.schedule.hint(self.now);
        }
        if let Some(sandbox) = self.sandboxes.get_mut(id) {
            sandbox.owned.insert(ip);
        }
    }

    fn release(&mut self, id: &SandboxId, ip: IpAddr) {
        if let Some(sandbox) = self.sandboxes.get_mut(id)
            && sandbox.owned.contains(ip)
        {
            sandbox.owned.remove(ip);
            if self.owners.remove(&ip).is_some_and(|owner| owner.contested) {
                self.schedule.hint(self.now);
            }
        }
    }

    /// Tells of the sandbox's record if it differs from what was last told.
    fn announce(&mut self, id: &SandboxId) {
        let Some(sandbox) = self.sandboxes.get_mut(id) else {
            return;
        };
        let record = sandbox.record(id).map(Arc::new);
        if record == sandbox.announced {
            return;
        }
        let before = std::mem::replace(&mut sandbox.announced, record.clone());
        let change = record.map(Change::Upsert).or(before.map(Change::Remove));
        self.outputs.extend(change.map(Output::Change));
    }

    fn request(&mut self, request: Request) {
        self.outputs.push(Output::Request(request));
    }
}

/// Ways for the simulation to break a rule on purpose, and to see that memory is bounded.
#[cfg(test)]
impl Tracker {
    pub fn forget_owners(&mut self) {
        self.owners.clear();
    }

    pub fn forget_ended(&mut self) {
        self.ended = Tombstones::default();
    }

    pub fn footprint(&self) -> usize {
        let indexes = self.unconfirmed.len().max(self.unconfirmed_by_pod.len());
        self.sandboxes
            .len()
            .max(self.owners.len().div_ceil(2))
            .max(indexes)
            .max(self.inspecting.len())
    }
}
