//! Notices that another program keeps undoing a pod's annotations or claim.
//!
//! A pod needs very few writes that change nothing else, as long as its addresses stay the same. So
//! counting those finds a fight, whether the other program removes, overwrites or restores a key.

use crate::{Ips, SandboxId, Time, timers};

/// Enough for a pod that is annotated late, and then replaced from its YAML once or twice.
const MAX_WRITES: u32 = 3;

/// What the annotations and the claim should say. With a new subject the count starts again.
#[derive(Default, PartialEq)]
pub struct Subject {
    pub sandbox: Option<SandboxId>,
    pub ips: Ips,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Insist,
    /// One more write may remove what must not be left half undone.
    Retreat,
    KeepAway,
}

#[derive(Default)]
pub struct Fight {
    subject: Subject,
    writes: u32,
    last_write_at: Option<Time>,
}

impl Fight {
    pub fn stance(&self) -> Stance {
        match self.writes {
            ..MAX_WRITES => Stance::Insist,
            MAX_WRITES => Stance::Retreat,
            _ => Stance::KeepAway,
        }
    }

    pub fn set_subject(&mut self, subject: Subject) {
        if self.subject != subject {
            self.subject = subject;
            self.writes = 0;
        }
    }

    pub fn wrote(&mut self, now: Time) {
        self.writes = self.writes.saturating_add(1);
        self.last_write_at = Some(now);
    }

    /// What had lasted for long was not undone in a fight.
    pub fn saw_change(&mut self, now: Time) {
        if (self.last_write_at).is_some_and(|at| at + timers::LASTING_WRITE <= now) {
            self.writes = 0;
        }
    }
}
