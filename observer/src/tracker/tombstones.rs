use std::collections::{HashSet, VecDeque};

use crate::model::SandboxId;

/// An id only needs remembering while a stale answer about it can still arrive, which is seconds.
const CAPACITY: usize = 1024;

/// The ids of the sandboxes that ended last.
#[derive(Default)]
pub struct Tombstones {
    ids: HashSet<SandboxId>,
    oldest_first: VecDeque<SandboxId>,
}

impl Tombstones {
    pub fn contains(&self, id: &SandboxId) -> bool {
        self.ids.contains(id)
    }

    pub fn insert(&mut self, id: SandboxId) {
        if !self.ids.insert(id.clone()) {
            return;
        }
        if self.oldest_first.len() == CAPACITY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
        self.oldest_first.push_back(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_the_newest() {
        let id = |n: usize| SandboxId::from(n.to_string().as_str());
        let mut ended = Tombstones::default();
        (0..=CAPACITY).for_each(|n| ended.insert(id(n)));
        assert_eq!(ended.ids.len(), CAPACITY);
        assert!(!ended.contains(&id(0)) && ended.contains(&id(1)));
    }
}
