//! The node's sandboxes, and which of them owns each IP.
//!
//! A [`Sandbox`] decides about itself. This table finds it for each input, keeps an index in step
//! through `edit`, and remembers those that have ended.

mod addresses;
mod ended;
mod inputs;
mod question;
mod reports;
mod sandbox;
mod schedule;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

pub use self::sandbox::Sandbox;
use self::{ended::Ended, schedule::Schedule};
use crate::{
    End, Family, Ips, Loss, Netns, NetnsIds, Note, Pod, PodName, SandboxId, Time, step::Step,
};

/// Far above any node's pod limit.
const MAX_SANDBOXES: usize = 8192;

/// What sandboxes are found by. Any key can have several: a pod's name and a netns's numbers are
/// reused, and two sandboxes have one IP after a lost lease or a missed end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum By {
    Pod(PodName),
    Netns(Netns),
    Ip(IpAddr),
}

/// What a change to a sandbox returns: nothing, or perhaps the sandbox's end.
pub trait Verdict: Sized {
    fn end(self) -> Option<End> {
        None
    }
}

impl Verdict for () {}

impl Verdict for Option<End> {
    fn end(self) -> Self {
        self
    }
}

#[derive(Default)]
pub struct Sandboxes {
    pub all: BTreeMap<SandboxId, Sandbox>,
    /// Each key's sandboxes, in the order in which they got it.
    index: BTreeMap<By, Vec<SandboxId>>,
    pub unconfirmed: BTreeSet<SandboxId>,
    pub ended: Ended,
    pub schedule: Schedule,
    /// When any event was last lost, and when one of the ring may have been.
    pub lost_at: Time,
    pub gap_at: Time,
}

impl Sandboxes {
    pub fn find(&self, key: By) -> impl Iterator<Item = &Sandbox> + Clone {
        let ids = self.index.get(&key).into_iter().flatten();
        ids.filter_map(|id| self.all.get(id))
    }

    pub fn of(&self, pod: &Pod) -> impl Iterator<Item = &Sandbox> {
        self.named(&pod.name).filter(|it| pod.is(&it.pod))
    }

    pub fn named(&self, name: &PodName) -> impl Iterator<Item = &Sandbox> + use<'_> {
        self.find(By::Pod(name.clone()))
    }

    /// The sandbox whose IPs are the pod's.
    pub fn current(&self, pod: &Pod) -> Option<&Sandbox> {
        let addressed = self.of(pod).filter(|it| !it.ips().is_empty());
        addressed.max_by_key(|it| (!it.is_stopped(), it.born))
    }

    /// The latest assignment wins. Among confirmed sandboxes only the runtime's own facts count,
    /// so that a daemon that starts later finds the same owner.
    pub fn owner(&self, ip: IpAddr) -> Option<&Sandbox> {
        let claimants = self.find(By::Ip(ip));
        let is_settled = claimants.clone().all(Sandbox::is_confirmed);
        claimants.max_by_key(|it| {
            let seen_at = it.assigned_at[Family::of(ip) as usize].max(it.born);
            (!it.is_stopped(), if is_settled { it.born } else { seen_at })
        })
    }

    pub fn owned_by(&self, sandbox: &Sandbox) -> Ips {
        let is_owned = |ip| self.owner(ip).is_some_and(|owner| owner.id == sandbox.id);
        sandbox.ips().only(is_owned)
    }

    /// The runtime has listed its sandboxes, and has been asked about each.
    pub fn is_rebuilt(&self) -> bool {
        self.schedule.listed_at > Time::LONG_AGO
            && !self.all.values().any(Sandbox::delays_readiness)
    }

    /// Says whether the sandbox is new, and there was room for it.
    fn admit(&mut self, sandbox: Sandbox, step: &mut Step) -> bool {
        let id = sandbox.id.clone();
        if self.all.contains_key(&id) || self.ended.is_final(&id) {
            return false;
        }
        if self.all.len() >= MAX_SANDBOXES {
            let (stage, count) = (Loss::Tracker, 1);
            sandbox.note(Note::Lost { stage, count }, step);
            return false;
        }
        if self.unconfirmed.is_empty() {
            self.schedule.forget_set_ups();
        }
        self.unconfirmed.insert(id.clone());
        self.reindex(&id, &[], &keys(&sandbox), step);
        self.all.insert(id, sandbox);
        true
    }

    /// The only way in which a sandbox's pod, netns or IPs change.
    pub fn edit<R: Verdict>(
        &mut self,
        id: &SandboxId,
        step: &mut Step,
        change: impl FnOnce(&mut Sandbox, &mut Step) -> R,
    ) {
        let Some(sandbox) = self.all.get_mut(id) else {
            return;
        };
        let before = keys(sandbox);
        let end = change(sandbox, step).end();
        let after = end.map_or_else(|| keys(sandbox), |_| Vec::new());
        if end.is_some() || sandbox.is_confirmed() {
            self.unconfirmed.remove(id);
        }
        if let Some((end, sandbox)) = end.and_then(|end| Some((end, self.all.remove(id)?))) {
            sandbox.note(Note::Ended(end), step);
            self.ended.insert(id, end, Some(&sandbox), step.now);
            step.ended.push(sandbox);
        }
        self.reindex(id, &before, &after, step);
    }

    fn reindex(&mut self, id: &SandboxId, before: &[By], after: &[By], step: &mut Step) {
        step.sandboxes.insert(id.clone());
        for key in before
            .iter()
            .chain(after.iter().filter(|key| !before.contains(key)))
        {
            let ids = self.index.entry(key.clone()).or_default();
            match key {
                By::Pod(name) => drop(step.pods.insert(name.clone())),
                By::Ip(_) => step.sandboxes.extend(ids.iter().cloned()),
                By::Netns(_) => {}
            }
            if !after.contains(key) {
                ids.retain(|other| other != id);
            } else if !before.contains(key) {
                ids.push(id.clone());
            }
            match *key {
                _ if ids.is_empty() => drop(self.index.remove(key)),
                By::Ip(ip) if !before.contains(key) => self.claimed(ip, step),
                _ => {}
            }
        }
    }

    fn claimed(&mut self, ip: IpAddr, step: &mut Step) {
        step.has_news = true;
        let claimants: Vec<_> = self.find(By::Ip(ip)).collect();
        if let [.., earlier, later] = claimants[..] {
            if !earlier.is_stopped() && !later.is_stopped() {
                let other = earlier.pod.name.clone();
                later.note(Note::Shared { ip, other }, step);
            }
            let earlier = earlier.id.clone();
            if let Some(earlier) = self.all.get_mut(&earlier).filter(|it| !it.is_confirmed()) {
                earlier.contested.insert(ip);
                earlier.read(step);
            }
            // More often than a lost lease, it means that the other's end was missed.
            self.schedule.suspect_unseen(step.now);
        }
    }
}

fn keys(sandbox: &Sandbox) -> Vec<By> {
    let mut keys = vec![By::Pod(sandbox.pod.name.clone())];
    keys.extend(
        sandbox
            .netns
            .into_iter()
            .flat_map(NetnsIds::both)
            .map(By::Netns),
    );
    keys.extend(sandbox.ips().iter().map(By::Ip));
    keys
}
