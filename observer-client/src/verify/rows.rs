//! The counts of a trial: one row for each pace of starting clients and each place of their peers.

use std::{fmt, iter};

use serde::Serialize;

use super::plan::WrongFor;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub clients: Pace,
    pub peers: Place,
    /// The counts with kubelet alone. `None` under a strict gate, where no pod can opt out.
    pub without: Option<Tally>,
    pub with: Tally,
    /// The counts with the daemon and the annotation. `None` unless the series was repeated so.
    pub with_peers: Option<Tally>,
}

impl Row {
    /// The counts of the clients that had the daemon's help, annotated or not.
    pub fn with_daemon(&self) -> impl Iterator<Item = Tally> {
        iter::once(self.with).chain(self.with_peers)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pace {
    Single,
    Burst,
    Hook,
}

/// Where peers are, seen from the clients.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    SameNode,
    OtherNode,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub clients: usize,
    /// The clients whose first attempt did not get through to the allowed peer.
    pub dropped: usize,
    /// The clients whose first attempt reached the forbidden peer.
    pub leaked: usize,
    /// The longest time for which any client was dropped or leaked. `None` if that lasted until the
    /// client gave up.
    pub dropped_for_ms: WrongFor,
    pub leaked_for_ms: WrongFor,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            clients: 0,
            dropped: 0,
            leaked: 0,
            dropped_for_ms: Some(0),
            leaked_for_ms: Some(0),
        }
    }
}

impl Tally {
    pub fn add(&mut self, allowed: WrongFor, forbidden: WrongFor) {
        self.clients += 1;
        self.dropped += usize::from(allowed != Some(0));
        self.leaked += usize::from(forbidden != Some(0));
        self.dropped_for_ms = longest([self.dropped_for_ms, allowed]);
        self.leaked_for_ms = longest([self.leaked_for_ms, forbidden]);
    }

    pub fn is_right(&self) -> bool {
        self.dropped + self.leaked == 0
    }

    pub fn cells(&self) -> String {
        let cell = |wrong, good, bad| match wrong {
            0 => format!("{0} of {0} {good}", self.clients),
            _ => format!("{wrong} of {} {bad}", self.clients),
        };
        let allowed = cell(self.dropped, "passed", "DROPPED");
        format!("{allowed:18}{}", cell(self.leaked, "refused", "REACHED"))
    }
}

pub fn longest(times: impl IntoIterator<Item = WrongFor>) -> WrongFor {
    (times.into_iter()).try_fold(0, |longest, time| Some(time?.max(longest)))
}

impl Pace {
    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Burst => "burst",
            Self::Hook => "hook",
        }
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Single => "one by one",
            Self::Burst => "in a burst",
            Self::Hook => "from a hook",
        })
    }
}

impl Place {
    pub const ALL: [Self; 2] = [Self::SameNode, Self::OtherNode];
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SameNode => "same node",
            Self::OtherNode => "other node",
        })
    }
}
