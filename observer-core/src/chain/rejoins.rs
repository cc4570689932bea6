//! Stops a fight with an installer that undoes the gate's entry each time, since every change makes
//! the runtime reload.

use super::{ChainEntry, Files};
use crate::{Time, timers};

const TRIES: u32 = 5;
/// Giving up opens a strict gate, so an installer that merely keeps restarting must not make it.
const STRICT_TRIES: u32 = 100;

pub struct Rejoins {
    most_tries: u32,
    /// When the gate last wrote its entry, and what it found then.
    last: Option<(Time, Files)>,
    /// Those in a row that were undone.
    tries: u32,
    is_paused: bool,
}

impl Rejoins {
    pub const GIVEN_UP: &str = "another program undoes the gate's entry in the CNI configuration \
        each time, so the daemon tries again only every 5 minutes; make the CNI's installer leave \
        other plugins alone (for Cilium, set cni.exclusive=false), or put the entry in its template";

    pub fn new(entry: &ChainEntry) -> Self {
        Self {
            most_tries: if entry.strictness.strict {
                STRICT_TRIES
            } else {
                TRIES
            },
            last: None,
            tries: 0,
            is_paused: false,
        }
    }

    /// Whether to write the entry to a directory that holds `found`.
    pub fn allow(&mut self, found: &Files, now: Time) -> bool {
        let since_last = (self.last.as_ref()).map(|(time, files)| (now - *time, files == found));
        match since_last {
            Some((passed, true)) if self.is_paused && passed < timers::AFTER_LOST_FIGHT => {
                return false;
            }
            Some((_, true)) if self.is_paused => self.is_paused = false,
            Some((passed, true)) if passed < timers::LASTING_ENTRY => {
                self.is_paused = self.tries >= self.most_tries;
                if self.is_paused {
                    return false;
                }
            }
            _ => (self.tries, self.is_paused) = (0, false),
        }
        self.tries += 1;
        self.last = Some((now, found.clone()));
        true
    }
}
