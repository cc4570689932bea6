//! The node's sandboxes, and which of them owns each IP.
//!
//! Each [`Sandbox`] makes its own decisions. This table routes each input to the right one, updates
//! an index on every `edit`, and remembers the sandboxes that have ended.

mod ended;
mod from_kernel;
mod from_runtime;
mod schedule;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use self::{ended::Ended, schedule::Schedule};
use crate::{
    End, Family, Ips, Loss, Netns, NetnsIds, Note, Pod, PodName, SandboxId, Time, sandbox::Sandbox,
    step::Step,
};

/// Far above any node's pod limit.
const MAX_SANDBOXES: usize = 8192;

/// A key of the index. Several sandboxes can share one: pod names and netns ids are reused, and two
/// sandboxes have the same IP if IPAM lost a lease or the daemon missed an end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Pod(PodName),
    Netns(Netns),
    Ip(IpAddr),
}

pub struct Sandboxes {
    all: BTreeMap<SandboxId, Sandbox>,
    /// The sandboxes with each key, in the order in which they got that key.
    index: BTreeMap<Key, Vec<SandboxId>>,
    unconfirmed: BTreeSet<SandboxId>,
    ended: Ended,
    schedule: Schedule,
    /// When any event was last lost.
    lost_at: Option<Time>,
    /// When an event of the ring may last have been lost.
    gap_at: Option<Time>,
    /// The sandboxes that the current step has confirmed or ended. Both lists are emptied after it.
    just_confirmed: Vec<SandboxId>,
    just_ended: Vec<Sandbox>,
}

impl Sandboxes {
    pub fn new(resync_interval: Duration, now: Time) -> Self {
        Self {
            all: BTreeMap::new(),
            index: BTreeMap::new(),
            unconfirmed: BTreeSet::new(),
            ended: Ended::default(),
            schedule: Schedule::new(resync_interval, now),
            lost_at: None,
            gap_at: None,
            just_confirmed: Vec::new(),
            just_ended: Vec::new(),
        }
    }

    pub fn get(&self, id: &SandboxId) -> Option<&Sandbox> {
        self.all.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sandbox> {
        self.all.values()
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = &Sandbox> {
        self.unconfirmed.iter().filter_map(|id| self.get(id))
    }

    pub fn just_confirmed(&self) -> impl Iterator<Item = &Sandbox> {
        self.just_confirmed.iter().filter_map(|id| self.get(id))
    }

    pub fn just_ended(&self) -> &[Sandbox] {
        &self.just_ended
    }

    pub fn ended(&self) -> &Ended {
        &self.ended
    }

    pub fn lost_at(&self) -> Option<Time> {
        self.lost_at
    }

    pub fn gap_at(&self) -> Option<Time> {
        self.gap_at
    }

    /// When the last successful list of all sandboxes was requested.
    pub fn listed_at(&self) -> Option<Time> {
        self.schedule.listed_at()
    }

    fn find(&self, key: Key) -> impl Iterator<Item = &Sandbox> + Clone {
        let ids = self.index.get(&key).into_iter().flatten();
        ids.filter_map(|id| self.get(id))
    }

    pub fn of(&self, pod: &Pod) -> impl Iterator<Item = &Sandbox> {
        self.named(&pod.name).filter(|it| pod.is(it.pod()))
    }

    pub fn named(&self, name: &PodName) -> impl Iterator<Item = &Sandbox> + use<'_> {
        self.find(Key::Pod(name.clone()))
    }

    pub fn with_ip(&self, ip: IpAddr) -> impl Iterator<Item = &Sandbox> + Clone {
        self.find(Key::Ip(ip))
    }

    pub fn knows_netns(&self, netns: Netns) -> bool {
        self.index.contains_key(&Key::Netns(netns))
    }

    pub fn youngest(&self, pod: &Pod) -> Option<&Sandbox> {
        self.of(pod).max_by_key(|it| it.created_at())
    }

    /// The sandbox whose IPs are the pod's.
    pub fn current(&self, pod: &Pod) -> Option<&Sandbox> {
        // An unlisted sandbox that is older than a listed one has failed without the daemon seeing
        // it, and kubelet has given up on it.
        let listed = self.of(pod).filter(|it| it.runtime().is_listed());
        let last_listed_at = listed.map(Sandbox::created_at).max();
        let is_abandoned =
            |it: &Sandbox| !it.runtime().is_listed() && Some(it.created_at()) < last_listed_at;
        let addressed = self
            .of(pod)
            .filter(|it| !it.ips().is_empty() && !is_abandoned(it));
        addressed.max_by_key(|it| (!it.is_stopped(), it.created_at()))
    }

    /// The sandbox that was assigned the IP last. If all that have it are confirmed, only the
    /// runtime's data decides, so that a restarted daemon finds the same owner.
    pub fn owner(&self, ip: IpAddr) -> Option<&Sandbox> {
        let holders = self.with_ip(ip);
        let are_confirmed = holders.clone().all(Sandbox::is_confirmed);
        holders.max_by_key(|it| {
            let assigned_at = it.addresses().assigned_at(Family::of(ip));
            let since = assigned_at
                .filter(|_| !are_confirmed)
                .max(Some(it.created_at()));
            (!it.is_stopped(), since)
        })
    }

    pub fn owned_by(&self, sandbox: &Sandbox) -> Ips {
        let is_owned = |ip| {
            self.owner(ip)
                .is_some_and(|owner| owner.id() == sandbox.id())
        };
        sandbox.ips().only(is_owned)
    }

    /// Whether the runtime has listed its sandboxes, and each has been inspected.
    pub fn is_rebuilt(&self) -> bool {
        self.listed_at().is_some() && !self.iter().any(Sandbox::delays_readiness)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.schedule.deadline(&self.unconfirmed)
    }

    /// Polls the runtime, since a sandbox may be starting or ending without a visible CNI call.
    pub fn suspect_unseen(&mut self, now: Time) {
        self.schedule.suspect_unseen(now);
    }

    pub fn expect_confirmation(&mut self, now: Time) {
        self.schedule.expect_confirmation(now);
    }

    pub fn finish_step(&mut self, step: &mut Step) {
        if step.needs_list {
            self.schedule.list_soon();
        }
        self.schedule.list_if_due(&self.unconfirmed, step);
        self.just_confirmed.clear();
        self.just_ended.clear();
    }

    /// Adds the sandbox. Returns false if it is known already, has ended, or the table is full.
    fn admit(&mut self, sandbox: Sandbox, step: &mut Step) -> bool {
        let id = sandbox.id().clone();
        if self.all.contains_key(&id) || self.ended.is_certain(&id) {
            return false;
        }
        if self.all.len() >= MAX_SANDBOXES {
            let stage = Loss::Tracker;
            sandbox.note(Note::Lost { stage, count: 1 }, step);
            return false;
        }
        if self.unconfirmed.is_empty() {
            self.schedule.stop_polling_for_set_ups();
        }
        self.unconfirmed.insert(id.clone());
        self.reindex(&id, &[], &keys(&sandbox), step);
        self.all.insert(id, sandbox);
        true
    }

    fn edit(
        &mut self,
        id: &SandboxId,
        step: &mut Step,
        change: impl FnOnce(&mut Sandbox, &mut Step),
    ) {
        self.edit_or_end(id, step, |sandbox, step| {
            change(sandbox, step);
            None
        });
    }

    fn end(&mut self, id: &SandboxId, end: End, step: &mut Step) {
        self.edit_or_end(id, step, |_, _| Some(end));
    }

    /// Every change to a sandbox's pod, netns or IPs goes through here, so that the index stays
    /// right.
    fn edit_or_end(
        &mut self,
        id: &SandboxId,
        step: &mut Step,
        change: impl FnOnce(&mut Sandbox, &mut Step) -> Option<End>,
    ) {
        let Some(sandbox) = self.all.get_mut(id) else {
            return;
        };
        let before = keys(sandbox);
        let Some(end) = change(sandbox, step) else {
            if sandbox.is_confirmed() && self.unconfirmed.remove(id) {
                self.just_confirmed.push(id.clone());
            }
            let after = keys(sandbox);
            return self.reindex(id, &before, &after, step);
        };
        sandbox.note(Note::Ended(end), step);
        self.ended.insert(id, end, Some(sandbox), step.now);
        self.unconfirmed.remove(id);
        self.just_ended.extend(self.all.remove(id));
        self.reindex(id, &before, &[], step);
    }

    fn reindex(&mut self, id: &SandboxId, before: &[Key], after: &[Key], step: &mut Step) {
        step.changed_sandboxes.insert(id.clone());
        let gained = after.iter().filter(|key| !before.contains(key));
        for key in before.iter().chain(gained) {
            let ids = self.index.entry(key.clone()).or_default();
            match key {
                Key::Pod(name) => step.pods_to_plan.extend([name.clone()]),
                Key::Ip(_) => step.changed_sandboxes.extend(ids.iter().cloned()),
                Key::Netns(_) => {}
            }
            if !after.contains(key) {
                ids.retain(|other| other != id);
                if ids.is_empty() {
                    self.index.remove(key);
                }
            } else if !before.contains(key) {
                ids.push(id.clone());
                if let Key::Ip(ip) = *key {
                    self.handle_new_holder(ip, step);
                }
            }
        }
    }

    fn handle_new_holder(&mut self, ip: IpAddr, step: &mut Step) {
        step.unblocks_plans = true;
        let holders = Vec::from_iter(self.with_ip(ip));
        let [.., earlier, later] = holders[..] else {
            return;
        };
        if !earlier.is_stopped() && !later.is_stopped() {
            let other = earlier.pod().name.clone();
            later.note(Note::Shared { ip, other }, step);
        }
        let earlier = earlier.id().clone();
        if let Some(earlier) = self.all.get_mut(&earlier) {
            earlier.mark_reassigned(ip, step);
        }
        // A shared IP more often means that the earlier sandbox's end was missed than that IPAM
        // lost a lease.
        self.schedule.suspect_unseen(step.now);
    }
}

fn keys(sandbox: &Sandbox) -> Vec<Key> {
    let mut keys = vec![Key::Pod(sandbox.pod().name.clone())];
    let numbers = sandbox.netns().ids().into_iter().flat_map(NetnsIds::both);
    keys.extend(numbers.map(Key::Netns));
    keys.extend(sandbox.ips().iter().map(Key::Ip));
    keys
}
