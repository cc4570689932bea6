//! The Services that were read lately, shared by all held pods.

use std::collections::BTreeMap;

use crate::{Effect, Peer, ServiceReading, Time, step::Step, timers};

const MAX_KEPT: usize = 256;
/// The reads share the apiserver with the writes, which matter more.
const MAX_IN_FLIGHT: usize = 8;

#[derive(Default)]
pub struct Services {
    reads: BTreeMap<Peer, Read>,
    in_flight: usize,
}

struct Read {
    sent_at: Time,
    state: State,
}

#[derive(PartialEq)]
enum State {
    InFlight,
    Failed { retry_at: Time },
    Answered(ServiceReading),
}

impl Services {
    /// The peer's reading, if it is recent enough for a pod that came at this time.
    pub(super) fn reading(&self, peer: &Peer, pod_seen_at: Time) -> Option<&ServiceReading> {
        match self.reads.get(peer)? {
            Read {
                sent_at,
                state: State::Answered(reading),
            } if pod_seen_at <= *sent_at + timers::SERVICE_READING_LEAD => Some(reading),
            _ => None,
        }
    }

    /// Sends a read if one can be sent now. Returns when to ask again, unless an answer to some read
    /// will come first.
    pub(super) fn ask(
        &mut self,
        peer: &Peer,
        is_pods_first: bool,
        step: &mut Step,
    ) -> Option<Time> {
        // Half of the room is kept for first reads, so that pods with many peers delay no pod with one.
        let room = MAX_IN_FLIGHT / if is_pods_first { 1 } else { 2 };
        match self.reads.get(peer).map(|it| &it.state) {
            Some(&State::Failed { retry_at }) if step.now < retry_at => return Some(retry_at),
            Some(State::InFlight) => return None,
            _ if self.in_flight >= room => return None,
            _ => {}
        }
        let (sent_at, state) = (step.now, State::InFlight);
        self.reads.insert(peer.clone(), Read { sent_at, state });
        self.in_flight += 1;
        step.effects.push(Effect::ReadService(peer.clone()));
        None
    }

    pub fn apply_reading(&mut self, peer: &Peer, reading: Option<ServiceReading>, now: Time) {
        if let Some(read) = self.reads.get_mut(peer) {
            let retry_at = now + timers::AFTER_FAILED_SERVICE_READ;
            read.state = reading.map_or(State::Failed { retry_at }, State::Answered);
            self.in_flight = self.in_flight.saturating_sub(1);
        }
    }

    pub(in crate::gate) fn forget_old(&mut self, now: Time) {
        let mut sent_after = now - timers::SERVICE_READING_LIFE;
        if self.reads.len() > MAX_KEPT {
            let mut times = Vec::from_iter(self.reads.values().map(|it| it.sent_at));
            times.sort();
            sent_after = sent_after.max(times[times.len() - MAX_KEPT - 1]);
        }
        (self.reads).retain(|_, it| it.state == State::InFlight || it.sent_at > sent_after);
    }
}
