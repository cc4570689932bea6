//! What is remembered of sandboxes that have ended.

use std::collections::{BTreeMap, VecDeque};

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
    pub torn_down: BTreeMap<SandboxId, Ending>,
}

impl Ended {
    pub fn get(&self, id: &SandboxId) -> Option<Ending> {
        self.torn_down.get(id).or(self.for_good.get(id)).copied()
    }

    pub fn is_final(&self, id: &SandboxId) -> bool {
        self.for_good.contains_key(id)
    }

    pub fn insert(&mut self, id: &SandboxId, end: End, was_listed: bool, at: Time) {
        let ending = self.get(id).unwrap_or(Ending { at, was_listed });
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
