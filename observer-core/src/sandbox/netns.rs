//! Where a sandbox's netns is, and the readings of its addresses.

use std::sync::Arc;

use super::request::Request;
use crate::NetnsIds;

#[derive(Default)]
pub struct NetnsState {
    location: Location,
    reading: Request,
    /// The ring has reported a change that the reading in flight may have missed.
    is_reading_stale: bool,
    last_reading: LastReading,
}

/// A netns is identified by its path. The kernel reuses its numbers as soon as it is gone.
#[derive(Default)]
enum Location {
    /// Neither a CNI call nor the runtime has named the path.
    #[default]
    Unknown,
    /// No netns has been found at the path yet, or the one that was found is no longer there.
    Unresolved { path: Arc<str> },
    /// Events with these ids reach the sandbox, until a reading finds no netns or another at the
    /// path.
    Resolved { path: Arc<str>, ids: NetnsIds },
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LastReading {
    /// There was no reading, or netlink may still hold events from before it.
    #[default]
    Inconclusive,
    Failed,
    /// Netlink was drained after the reading, so no event of an earlier netns with the same nsid is
    /// still queued.
    DrainedNetlink,
}

/// The state in which the daemon left the netlink socket after a reading.
#[derive(Clone, Copy, PartialEq)]
pub enum NetlinkQueue {
    Drained,
    Backlogged,
}

/// How up to date a reading is when it arrives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    /// Nothing has called for another reading since this one was requested.
    Latest,
    /// The reading can be applied, but something has called for another since.
    Overtaken,
    /// The reading may be older than an event that has been applied, so it must be discarded.
    Stale,
}

impl NetnsState {
    pub(super) fn at(path: Arc<str>, ids: Option<NetnsIds>) -> Self {
        let location = match ids {
            Some(ids) => Location::Resolved { path, ids },
            None => Location::Unresolved { path },
        };
        Self {
            location,
            ..Self::default()
        }
    }

    pub fn path(&self) -> Option<&Arc<str>> {
        match &self.location {
            Location::Unknown => None,
            Location::Unresolved { path } | Location::Resolved { path, .. } => Some(path),
        }
    }

    pub fn ids(&self) -> Option<NetnsIds> {
        match self.location {
            Location::Resolved { ids, .. } => Some(ids),
            Location::Unknown | Location::Unresolved { .. } => None,
        }
    }

    pub fn has_failed_reading(&self) -> bool {
        self.last_reading == LastReading::Failed
    }

    pub(super) fn is_being_read(&self) -> bool {
        self.reading.is_in_flight()
    }

    /// Whether a netlink event with this nsid is sure to be about this netns, and newer than any
    /// reading.
    pub(super) fn is_netlink_reliable(&self) -> bool {
        self.last_reading == LastReading::DrainedNetlink && !self.is_being_read()
    }

    /// Does nothing if a path is known already.
    pub(super) fn learn_path(&mut self, path: Arc<str>) {
        if let Location::Unknown = self.location {
            self.location = Location::Unresolved { path };
        }
    }

    /// Whether a netns that was found at the path is the sandbox's. The first to be found always is.
    pub(super) fn matches(&self, found: NetnsIds) -> bool {
        match self.location {
            Location::Unknown => false,
            Location::Unresolved { .. } => true,
            Location::Resolved { ids, .. } => ids == found,
        }
    }

    pub(super) fn is_resolved(&self) -> bool {
        self.ids().is_some()
    }

    pub(super) fn resolve(&mut self, ids: NetnsIds) {
        if let Location::Unresolved { path } = &self.location {
            let path = path.clone();
            self.location = Location::Resolved { path, ids };
        }
    }

    pub(super) fn unresolve(&mut self) {
        if let Location::Resolved { path, .. } = &self.location {
            self.location = Location::Unresolved { path: path.clone() };
        }
    }

    /// Returns the path if the caller must request the reading now.
    pub(super) fn begin_reading(&mut self) -> Option<Arc<str>> {
        let path = self.path()?.clone();
        self.reading.begin().then_some(path)
    }

    pub(super) fn mark_reading_stale(&mut self) {
        if self.is_being_read() {
            self.is_reading_stale = true;
            self.reading = Request::Overtaken;
        }
    }

    pub(super) fn finish_reading(&mut self) -> Freshness {
        self.last_reading = LastReading::Inconclusive;
        let is_overtaken = self.reading.finish();
        if std::mem::take(&mut self.is_reading_stale) {
            Freshness::Stale
        } else if is_overtaken {
            Freshness::Overtaken
        } else {
            Freshness::Latest
        }
    }

    pub(super) fn set_last_reading(&mut self, last: LastReading) {
        self.last_reading = last;
    }
}
