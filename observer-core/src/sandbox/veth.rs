//! The node's end of a sandbox's veth.

use super::request::Request;
use crate::{HostLink, LinkChange};

#[derive(Default)]
pub struct Veth {
    /// `None` before it is found, after it is deleted, and for a sandbox that has no veth.
    link: Option<HostLink>,
    lookup: Request,
}

impl Veth {
    pub fn link(&self) -> Option<&HostLink> {
        self.link.as_ref()
    }

    /// Returns whether the caller must send the lookup now.
    pub(super) fn begin_lookup(&mut self) -> bool {
        self.lookup.begin()
    }

    /// Returns whether another lookup must follow.
    pub(super) fn finish_lookup(&mut self, link: Option<HostLink>) -> bool {
        self.link = link;
        self.lookup.finish()
    }

    /// Whether a change to one of the node's links may outdate the known link, or the answer to the
    /// lookup in flight.
    pub(super) fn is_affected_by(&self, change: &LinkChange, own_nsid: Option<i32>) -> bool {
        let is_awaited = self.lookup.is_in_flight();
        match (&self.link, &change.name) {
            (Some(link), name) if link.index == change.index && !is_awaited => {
                name.as_ref() != Some(&link.name)
            }
            // The event for a deleted veth does not name its peer's netns, so it could be ours.
            (_, None) => is_awaited,
            (_, Some(_)) => own_nsid.is_some() && own_nsid == change.peer_nsid,
        }
    }
}
