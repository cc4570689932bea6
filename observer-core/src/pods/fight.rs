//! Notices that another program keeps undoing a pod's annotations or claim.
//!
//! While a pod's addresses stay the same, it needs very few writes that change only its annotations
//! or claim. Counting those writes detects a fight, whether the other program removes, overwrites
//! or restores a key.

use crate::{Ips, SandboxId, Time, timers};

/// Enough for a pod that is annotated late, and then replaced from its YAML once or twice.
const MAX_WRITES: u32 = 3;

/// What the annotations and the claim should say. When that changes, the count of writes starts
/// again.
#[derive(Default, PartialEq)]
pub struct Subject {
    pub sandbox: Option<SandboxId>,
    pub ips: Ips,
}

/// What the daemon does about annotations or a claim that were undone.
#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    /// It writes them again.
    Rewrite,
    /// One last write is allowed, to remove what must not be left half undone.
    CleanUp,
    /// It no longer writes them.
    GiveUp,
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
            ..MAX_WRITES => Stance::Rewrite,
            MAX_WRITES => Stance::CleanUp,
            _ => Stance::GiveUp,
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

    /// A change long after the daemon's last write is no sign of a fight, so it resets the count.
    pub fn saw_change(&mut self, now: Time) {
        if (self.last_write_at).is_some_and(|at| at + timers::LASTING_WRITE <= now) {
            self.writes = 0;
        }
    }
}
