//! The order in which the kernel's sources are read. The safety argument rests on it, so the daemon
//! and the simulation both run this code, the simulation with stalls between the stages.
//!
//! Addresses are taken first and the ring afterwards, so a seal that came before an address is in the
//! same batch. Losses are counted last, so no event is believed before a loss that preceded it is known.

use crate::Reading;

pub trait KernelSources {
    type Event;

    /// The next netns that the core has asked for, if any.
    fn read_netns(&mut self) -> Option<Reading>;
    /// Also says whether netlink has more.
    fn drain_netlink(&mut self) -> (Vec<Self::Event>, bool);
    fn drain_ring(&mut self) -> Vec<Self::Event>;
    /// An event for each kind of loss in the ring since the last call.
    fn count_losses(&mut self) -> Vec<Self::Event>;
}

/// A [`Batch`](crate::Batch) whose events are still in the adapter's words.
pub struct Drained<E> {
    pub events: Vec<E>,
    pub has_gaps: bool,
    pub has_backlog: bool,
    pub reading: Option<Reading>,
}

pub struct Drain<E> {
    next: Stage,
    reading: Option<Reading>,
    netlink: Vec<E>,
    has_backlog: bool,
    ring: Vec<E>,
    has_open_gap: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Netns,
    Netlink,
    Ring,
    Losses,
}

impl<E> Default for Drain<E> {
    fn default() -> Self {
        Self {
            next: Stage::Netns,
            reading: None,
            netlink: Vec::new(),
            has_backlog: false,
            ring: Vec::new(),
            has_open_gap: false,
        }
    }
}

impl<E> Drain<E> {
    /// The last batch found a loss, which may lie among events that it had not taken yet. So the
    /// next batch has gaps too, and should follow at once.
    pub fn has_open_gap(&self) -> bool {
        self.has_open_gap
    }

    /// Does one stage, and returns the batch after the last.
    pub fn advance(&mut self, sources: &mut impl KernelSources<Event = E>) -> Option<Drained<E>> {
        match self.next {
            Stage::Netns => {
                self.reading = sources.read_netns();
                self.next = Stage::Netlink;
            }
            Stage::Netlink => {
                (self.netlink, self.has_backlog) = sources.drain_netlink();
                self.next = Stage::Ring;
            }
            Stage::Ring => {
                self.ring = sources.drain_ring();
                self.next = Stage::Losses;
            }
            Stage::Losses => {
                self.next = Stage::Netns;
                return Some(self.finish(sources.count_losses()));
            }
        }
        None
    }

    /// Netlink's events are told last, so that an ADD precedes its addresses, and a seal those that
    /// came after it.
    fn finish(&mut self, losses: Vec<E>) -> Drained<E> {
        let has_lost = !losses.is_empty();
        let has_gaps = has_lost || self.has_open_gap;
        self.has_open_gap = has_lost;
        let mut events = losses;
        events.append(&mut self.ring);
        events.append(&mut self.netlink);
        Drained {
            events,
            has_gaps,
            has_backlog: self.has_backlog,
            reading: self.reading.take(),
        }
    }
}
