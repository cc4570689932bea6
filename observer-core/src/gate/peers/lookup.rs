//! Finds the endpoints of the peers that one pod names. This begins with the hold, so that they
//! are usually known by the time that the pod's IPs are in force.

use std::sync::Arc;

use super::{annotation, services::Services};
use crate::{Peer, ServiceReading, Time, pods::TrackedPod, step::Step};

pub struct PeerLookup {
    pod_seen_at: Time,
    pub(super) malformed: Vec<Arc<str>>,
    pub(super) unread: Vec<Peer>,
    pub(super) read: Vec<(Peer, ServiceReading)>,
    pub retry_at: Option<Time>,
}

impl PeerLookup {
    /// `None` if the pod names no peer.
    pub fn of(tracked: &TrackedPod) -> Option<Self> {
        let pod = tracked.pod();
        let named = annotation::parse(pod.peers.as_ref()?, &pod.name.namespace);
        (!named.is_empty()).then(|| Self {
            pod_seen_at: tracked.first_seen_at(),
            malformed: named.iter().filter_map(|it| it.clone().err()).collect(),
            unread: named.into_iter().flatten().collect(),
            read: Vec::new(),
            retry_at: None,
        })
    }

    /// Takes the readings that have come, and asks for one more.
    pub fn follow(&mut self, services: &mut Services, step: &mut Step) {
        self.unread.retain(|peer| {
            let reading = services.reading(peer, self.pod_seen_at);
            (self.read).extend(reading.map(|it| (peer.clone(), it.clone())));
            reading.is_none()
        });
        let next = self.unread.first();
        self.retry_at = next.and_then(|peer| services.ask(peer, self.read.is_empty(), step));
    }
}
