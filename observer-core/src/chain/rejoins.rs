//! Stops a fight with an installer that undoes the gate's entry each time, since every change makes
//! the runtime reload.

use std::time::Duration;

use super::{ChainEntry, Files};
use crate::{Time, timers};

const TRIES: u32 = 5;
/// Giving up lets pods past a strict gate, so an installer that merely keeps restarting must not
/// cause that.
const STRICT_TRIES: u32 = 100;

pub struct Rejoins {
    max_tries: u32,
    /// When the gate last wrote its entry, and the files as they were before that write.
    last_write: Option<(Time, Files)>,
    /// Consecutive writes that were undone.
    tries: u32,
    is_paused: bool,
}

impl Rejoins {
    pub const GIVEN_UP: &str = "another program undoes the gate's entry in the CNI configuration \
        each time, so the daemon tries again only every 5 minutes; make the CNI's installer leave \
        other plugins alone (for Cilium, set cni.exclusive=false), or put the entry in its template";

    pub fn new(entry: &ChainEntry) -> Self {
        Self {
            max_tries: if entry.strictness.strict {
                STRICT_TRIES
            } else {
                TRIES
            },
            last_write: None,
            tries: 0,
            is_paused: false,
        }
    }

    /// Grants or denies a write of the entry to a directory that holds `found`. A granted write
    /// counts as a try.
    pub fn request_write(&mut self, found: &Files, now: Time) -> bool {
        match self.time_since_undone_write(found, now) {
            Some(passed) if self.is_paused => self.is_paused = passed < timers::AFTER_LOST_FIGHT,
            Some(passed) if passed < timers::LASTING_ENTRY => {
                self.is_paused = self.tries >= self.max_tries;
            }
            _ => (self.tries, self.is_paused) = (0, false),
        }
        if !self.is_paused {
            self.tries += 1;
            self.last_write = Some((now, found.clone()));
        }
        !self.is_paused
    }

    /// `None` unless the files are back to what they were before the gate's last write.
    fn time_since_undone_write(&self, found: &Files, now: Time) -> Option<Duration> {
        let (written_at, before) = self.last_write.as_ref()?;
        (before == found).then(|| now - *written_at)
    }
}
