//! What is remembered of sandboxes that have ended.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::{End, Ips, Pod, PodRef, SandboxId, Time, sandbox::Sandbox};

/// An id only needs remembering while a stale answer about it can still arrive, which is seconds.
const CAPACITY: usize = 1024;

#[derive(Clone)]
pub struct Ending {
    pub at: Time,
    /// The runtime had listed the sandbox, so kubelet knows of it too.
    pub was_listed: bool,
    /// Set if the netns outlived the sandbox. An app that is shutting down can add any address
    /// there.
    netns_path: Option<Arc<str>>,
    /// The sandbox's pod and IPs. `None` if only its id was known.
    owner: Option<(PodRef, Ips)>,
}

#[derive(Default)]
pub struct Ended {
    /// Sandboxes whose end is certain. No later input brings them back.
    certain: BTreeMap<SandboxId, Ending>,
    oldest_first: VecDeque<SandboxId>,
    /// Sandboxes without a network that the runtime still lists as not ready. They are not
    /// inspected again while it does.
    torn_down: BTreeMap<SandboxId, Ending>,
}

impl Ended {
    pub fn get(&self, id: &SandboxId) -> Option<&Ending> {
        self.torn_down.get(id).or(self.certain.get(id))
    }

    /// The IPs of the pod's ended sandboxes, oldest first.
    pub fn ips_of(&self, pod: &Pod) -> impl Iterator<Item = Ips> {
        let endings = self.certain.values().chain(self.torn_down.values());
        let mut own = Vec::from_iter(endings.filter_map(|it| {
            let (owner, ips) = it.owner.as_ref()?;
            pod.is(owner).then_some((it.at, *ips))
        }));
        own.sort_by_key(|&(at, _)| at);
        own.into_iter().map(|(_, ips)| ips)
    }

    pub fn lingering_netns_paths(&self) -> Vec<Arc<str>> {
        let endings = self.torn_down.values();
        endings.filter_map(|it| it.netns_path.clone()).collect()
    }

    pub(super) fn is_certain(&self, id: &SandboxId) -> bool {
        self.certain.contains_key(id)
    }

    pub(super) fn forget_torn_down(&mut self, is_forgotten: impl Fn(&SandboxId) -> bool) {
        self.torn_down.retain(|id, _| !is_forgotten(id));
    }

    pub(super) fn insert(&mut self, id: &SandboxId, end: End, sandbox: Option<&Sandbox>, at: Time) {
        let netns = sandbox.map(Sandbox::netns).filter(|it| it.ids().is_some());
        let ending = self.get(id).cloned().unwrap_or(Ending {
            at,
            was_listed: sandbox.is_some_and(|it| it.runtime().is_listed()),
            netns_path: netns.and_then(|it| it.path().cloned()),
            owner: sandbox.map(|it| (it.pod().clone(), it.addresses().assigned())),
        });
        match end {
            End::TornDown => {
                self.torn_down.insert(id.clone(), ending);
            }
            // Expiry is only a guess, and the runtime may yet list the sandbox.
            End::Expired => {}
            _ if self.is_certain(id) => {}
            _ => {
                self.certain.insert(id.clone(), ending);
                self.oldest_first.push_back(id.clone());
                if self.oldest_first.len() > CAPACITY
                    && let Some(oldest) = self.oldest_first.pop_front()
                {
                    self.certain.remove(&oldest);
                }
            }
        }
    }
}
