//! The order in which the kernel's sources are read. The safety argument rests on it, so the daemon
//! and the simulation both run this code, the simulation with stalls between the stages.
//!
//! Addresses are read first and the ring afterwards, so a seal that came before an address is in
//! the same batch. Losses are counted last, so every loss is known before an event that followed it
//! is believed.

use crate::Reading;

pub trait KernelSources {
    type Event;

    /// Reads the next netns that the core has asked for, if any.
    fn read_netns(&mut self) -> Option<Reading>;
    /// Returns the events, and whether netlink has more queued.
    fn drain_netlink(&mut self) -> (Vec<Self::Event>, bool);
    fn drain_ring(&mut self) -> Vec<Self::Event>;
    /// An event for each kind of loss in the ring since the last call.
    fn count_losses(&mut self) -> Vec<Self::Event>;
}

/// A [`Batch`](crate::Batch) whose events still have the adapter's own type.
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
    /// Whether the last batch found a loss, which may lie among events that are still in the ring.
    /// Then the next batch counts as having gaps too, and should be drained at once.
    pub fn has_open_gap(&self) -> bool {
        self.has_open_gap
    }

    /// Runs one stage. Returns the batch after the last stage.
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

    /// Netlink's events go last, so that an ADD comes before its addresses, and a seal before the
    /// addresses that followed it.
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
