//! What is remembered of sandboxes that have ended.

use std::collections::{BTreeMap, VecDeque};

use super::Sandbox;
use crate::{End, SandboxId, Time};

/// An id only needs remembering while a stale answer about it can still arrive, which is seconds.
const CAPACITY: usize = 1024;

#[derive(Clone, Copy)]
pub struct Ending {
    pub at: Time,
    /// The runtime had listed it, so kubelet knows of it too.
    pub was_listed: bool,
}

#[derive(Default)]
pub struct Ended {
    /// Those whose end is certain, and which nothing brings back.
    for_good: BTreeMap<SandboxId, Ending>,
    oldest_first: VecDeque<SandboxId>,
    /// Those that the runtime still lists as not ready. They are not inspected again while it does.
    torn_down: BTreeMap<SandboxId, Ending>,
}

impl Ended {
    pub fn get(&self, id: &SandboxId) -> Option<Ending> {
        self.torn_down.get(id).or(self.for_good.get(id)).copied()
    }

    pub fn is_final(&self, id: &SandboxId) -> bool {
        self.for_good.contains_key(id)
    }

    pub fn insert(&mut self, sandbox: &Sandbox, end: End, at: Time) {
        let was_listed = sandbox.listed.is_some();
        let ending = Ending { at, was_listed };
        match end {
            End::TornDown => drop(self.torn_down.insert(sandbox.id.clone(), ending)),
            // These are guesses, which the runtime may yet prove wrong.
            End::PathGone | End::Expired => {}
            End::Del | End::NetnsGone | End::Removed | End::Superseded => {
                self.insert_final(&sandbox.id, ending);
            }
        }
    }

    pub fn insert_final(&mut self, id: &SandboxId, ending: Ending) {
        if self.is_final(id) {
            return;
        }
        if self.oldest_first.len() == CAPACITY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.for_good.remove(&oldest);
        }
        self.for_good.insert(id.clone(), ending);
        self.oldest_first.push_back(id.clone());
    }

    pub fn retain_torn_down(&mut self, is_still_listed: impl Fn(&SandboxId) -> bool) {
        self.torn_down.retain(|id, _| is_still_listed(id));
    }
}
