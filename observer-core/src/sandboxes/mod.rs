//! The node's sandboxes, and which of them owns each IP.
//!
//! A [`Sandbox`] decides about itself. This table finds it for each input, keeps its indexes in
//! step through `edit`, and remembers those that have ended.

mod ended;
mod inputs;
mod owners;
mod question;
mod sandbox;
mod schedule;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use self::{ended::Ended, owners::Owners, schedule::Schedule};
pub use self::{ended::Ending, sandbox::Sandbox};
use crate::{
    End, Ips, Loss, Netns, NetnsIds, Note, Pod, PodName, PodRef, SandboxId, Tier, Time, step::Step,
};

/// Far above any node's pod limit.
const MAX_SANDBOXES: usize = 8192;

pub struct Sandboxes {
    tier: Tier,
    all: BTreeMap<SandboxId, Sandbox>,
    unconfirmed: BTreeSet<SandboxId>,
    by_pod: Index<PodName>,
    /// A number can have an earlier holder here whose end is not known yet.
    by_netns: Index<Netns>,
    owners: Owners,
    ended: Ended,
    pub schedule: Schedule,
    /// Those that have ended in this step, for their pods to remember.
    pub just_ended: Vec<Sandbox>,
    /// Some IP has come to a sandbox in this step.
    pub has_new_claims: bool,
}

/// All that the indexes hold of a sandbox.
#[derive(PartialEq)]
struct Keys {
    pod: PodName,
    netns: Option<NetnsIds>,
    is_confirmed: bool,
}

impl Sandboxes {
    pub fn new(tier: Tier, resync_interval: Duration, now: Time) -> Self {
        Self {
            tier,
            all: BTreeMap::new(),
            unconfirmed: BTreeSet::new(),
            by_pod: Index(BTreeMap::new()),
            by_netns: Index(BTreeMap::new()),
            owners: Owners::default(),
            ended: Ended::default(),
            schedule: Schedule::new(resync_interval, now),
            just_ended: Vec::new(),
            has_new_claims: false,
        }
    }

    pub fn get(&self, id: &SandboxId) -> Option<&Sandbox> {
        self.all.get(id)
    }

    pub fn ids(&self) -> impl Iterator<Item = &SandboxId> {
        self.all.keys()
    }

    /// Some may belong to an earlier pod of this name, or to a later one.
    pub fn named(&self, name: &PodName) -> impl Iterator<Item = &Sandbox> {
        self.by_pod.get(name).iter().filter_map(|id| self.get(id))
    }

    pub fn of(&self, pod: &Pod) -> impl Iterator<Item = &Sandbox> {
        self.named(&pod.name).filter(|sandbox| pod.is(&sandbox.pod))
    }

    /// The sandbox whose IPs are the pod's.
    pub fn current(&self, pod: &Pod) -> Option<&Sandbox> {
        self.of(pod)
            .filter(|sandbox| !sandbox.ips().is_empty())
            .max_by_key(|sandbox| (!sandbox.is_stopped(), sandbox.born))
    }

    pub fn owner(&self, ip: IpAddr) -> Option<&Sandbox> {
        self.owners.of(ip, &self.all)
    }

    pub fn owned_by(&self, sandbox: &Sandbox) -> Ips {
        let is_owned = |ip| self.owner(ip).is_some_and(|owner| owner.id == sandbox.id);
        sandbox.ips().only(is_owned)
    }

    pub fn ending(&self, id: &SandboxId) -> Option<Ending> {
        self.ended.get(id)
    }

    pub fn has_netns(&self, netns: Netns) -> bool {
        !self.by_netns.get(&netns).is_empty()
    }

    /// The runtime has listed its sandboxes, and has been asked about each.
    pub fn is_rebuilt(&self) -> bool {
        let mut unconfirmed = self.unconfirmed.iter().filter_map(|id| self.get(id));
        self.schedule.listed_at > Time::LONG_AGO && !unconfirmed.any(Sandbox::delays_readiness)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.schedule.deadline(!self.unconfirmed.is_empty())
    }

    /// Says whether the sandbox is new, and there was room for it.
    fn admit(&mut self, id: &SandboxId, pod: &PodRef, born: Time, step: &mut Step) -> bool {
        if self.all.contains_key(id) || self.ended.is_final(id) {
            return false;
        }
        if self.all.len() >= MAX_SANDBOXES {
            let (stage, count) = (Loss::Tracker, 1);
            step.note(Some(&pod.name), Some(id), Note::Lost { stage, count });
            return false;
        }
        if self.unconfirmed.is_empty() {
            self.schedule.forget_set_ups();
        }
        let sandbox = Sandbox::new(id.clone(), pod.clone(), born);
        self.index(id, &keys(&sandbox));
        self.all.insert(id.clone(), sandbox);
        true
    }

    /// The only way in which a sandbox changes.
    fn edit(
        &mut self,
        id: &SandboxId,
        step: &mut Step,
        change: impl FnOnce(&mut Sandbox, &mut Step) -> Option<End>,
    ) {
        let Some(sandbox) = self.all.get_mut(id) else {
            return;
        };
        let (before, had) = (keys(sandbox), sandbox.ips());
        let end = change(sandbox, step);
        let (after, has) = (keys(sandbox), sandbox.ips().only(|_| end.is_none()));
        step.sandboxes.insert(id.clone());
        step.pods.extend([before.pod.clone(), after.pod.clone()]);

        if end.is_some() || after != before {
            self.unindex(id, &before);
        }
        if let Some((end, sandbox)) = end.and_then(|end| Some((end, self.all.remove(id)?))) {
            sandbox.note(Note::Ended(end), step);
            self.ended.insert(&sandbox, end, step.now);
            self.just_ended.push(sandbox);
        } else if after != before {
            self.index(id, &after);
        }
        self.update_claims(id, had, has, step);
    }

    /// Like `edit`, for a change that cannot end a sandbox.
    fn update(
        &mut self,
        id: &SandboxId,
        step: &mut Step,
        change: impl FnOnce(&mut Sandbox, &mut Step),
    ) {
        self.edit(id, step, |sandbox, step| {
            change(sandbox, step);
            None
        });
    }

    fn update_claims(&mut self, id: &SandboxId, had: Ips, has: Ips, step: &mut Step) {
        for ip in had.iter().filter(|&ip| !has.contains(ip)) {
            self.owners.release(ip, id);
        }
        for ip in had.iter().chain(has.iter()) {
            step.sandboxes.extend(self.owners.claimants(ip).cloned());
        }
        let Some(sandbox) = self.all.get(id) else {
            return;
        };
        for ip in has.iter().filter(|&ip| !had.contains(ip)) {
            if let Some(other) = self.owners.of(ip, &self.all) {
                if !other.is_stopped() && !sandbox.is_stopped() {
                    let other = other.pod.name.clone();
                    sandbox.note(Note::Shared { ip, other }, step);
                }
                // More often than a lost lease, it means that the other's end was missed.
                self.schedule.suspect_unseen(step.now);
            }
            self.owners.claim(ip, sandbox, step.now);
            self.has_new_claims = true;
        }
    }

    fn index(&mut self, id: &SandboxId, keys: &Keys) {
        self.by_pod.insert(keys.pod.clone(), id);
        for netns in keys.netns.into_iter().flat_map(NetnsIds::both) {
            self.by_netns.insert(netns, id);
        }
        if !keys.is_confirmed {
            self.unconfirmed.insert(id.clone());
        }
    }

    fn unindex(&mut self, id: &SandboxId, keys: &Keys) {
        self.by_pod.remove(&keys.pod, id);
        for netns in keys.netns.into_iter().flat_map(NetnsIds::both) {
            self.by_netns.remove(&netns, id);
        }
        self.unconfirmed.remove(id);
    }
}

fn keys(sandbox: &Sandbox) -> Keys {
    Keys {
        pod: sandbox.pod.name.clone(),
        netns: sandbox.netns,
        is_confirmed: sandbox.is_confirmed(),
    }
}

struct Index<K>(BTreeMap<K, Vec<SandboxId>>);

impl<K: Ord> Index<K> {
    fn get(&self, key: &K) -> &[SandboxId] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    fn insert(&mut self, key: K, id: &SandboxId) {
        self.0.entry(key).or_default().push(id.clone());
    }

    fn remove(&mut self, key: &K, id: &SandboxId) {
        if let Some(ids) = self.0.get_mut(key) {
            ids.retain(|other| other != id);
            if ids.is_empty() {
                self.0.remove(key);
            }
        }
    }
}
