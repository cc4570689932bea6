//! What is remembered of sandboxes that have ended.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::Sandbox;
use crate::{End, SandboxId, Time};

/// An id only needs remembering while a stale answer about it can still arrive, which is seconds.
const CAPACITY: usize = 1024;

#[derive(Clone)]
pub struct Ending {
    pub at: Time,
    /// The runtime had listed it, so kubelet knows of it too.
    pub was_listed: bool,
    /// Set if its netns was still there, where a draining app can add any address.
    netns_path: Option<Arc<str>>,
}

#[derive(Default)]
pub struct Ended {
    /// Those whose end is certain, and which nothing brings back.
    for_good: BTreeMap<SandboxId, Ending>,
    oldest_first: VecDeque<SandboxId>,
    /// Those that the runtime still lists as not ready. They are not inspected again while it does.
    pub torn_down: BTreeMap<SandboxId, Ending>,
}

impl Ended {
    pub fn get(&self, id: &SandboxId) -> Option<&Ending> {
        self.torn_down.get(id).or(self.for_good.get(id))
    }

    pub fn lingering_netns_paths(&self) -> Vec<Arc<str>> {
        let endings = self.torn_down.values();
        endings.filter_map(|it| it.netns_path.clone()).collect()
    }

    pub fn is_final(&self, id: &SandboxId) -> bool {
        self.for_good.contains_key(id)
    }

    pub fn insert(&mut self, id: &SandboxId, end: End, sandbox: Option<&Sandbox>, at: Time) {
        let ending = self.get(id).cloned().unwrap_or(Ending {
            at,
            was_listed: sandbox.is_some_and(|it| it.listed.is_some()),
            netns_path: sandbox.and_then(|it| it.netns.and(it.netns_path.clone())),
        });
        match end {
            End::TornDown => drop(self.torn_down.insert(id.clone(), ending)),
            // This is a guess, which the runtime may yet prove wrong.
            End::Expired => {}
            _ if self.is_final(id) => {}
            _ => {
                self.for_good.insert(id.clone(), ending);
                self.oldest_first.push_back(id.clone());
                if self.oldest_first.len() > CAPACITY {
                    (self.oldest_first.pop_front()).and_then(|id| self.for_good.remove(&id));
                }
            }
        }
    }
}
