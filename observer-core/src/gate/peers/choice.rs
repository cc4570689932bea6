//! Which endpoints a pod dials: one on each node of each peer, as far as the limit allows.

use super::dialling::Target;
use crate::{Endpoint, GateCall, MAX_PEERS, Peer, PeerOutcome, ServiceReading};

#[derive(Default)]
pub(super) struct Choice {
    pub targets: Vec<Target>,
    /// The peers that are not waited for, or not in full.
    pub left_out: Vec<(Peer, PeerOutcome)>,
}

pub(super) fn choose(readings: &[(Peer, ServiceReading)], call: &GateCall) -> Choice {
    let mut choice = Choice::default();
    let mut candidates = Vec::new();
    for (peer, reading) in readings {
        match one_on_each_node(reading, call) {
            Ok(endpoints) => candidates.extend((0..).zip(endpoints).map(|(n, it)| (n, peer, it))),
            Err(outcome) => choice.left_out.push((peer.clone(), outcome)),
        }
    }
    // The peers take turns, so that a large one crowds out no other.
    candidates.sort_by_key(|(turn, ..)| *turn);
    for (_, peer, endpoint) in candidates {
        let too_many = (peer.clone(), PeerOutcome::TooMany);
        if (choice.targets.iter()).any(|it| it.endpoint.address == endpoint.address) {
            continue;
        } else if choice.targets.len() < MAX_PEERS {
            (choice.targets).push(Target::new(peer.clone(), endpoint.clone()));
        } else if !choice.left_out.contains(&too_many) {
            choice.left_out.push(too_many);
        }
    }
    choice
}

fn one_on_each_node<'a>(
    reading: &'a ServiceReading,
    call: &GateCall,
) -> Result<Vec<&'a Endpoint>, PeerOutcome> {
    let endpoints = match reading {
        ServiceReading::Endpoints(endpoints) => endpoints,
        ServiceReading::NoService => return Err(PeerOutcome::NoService),
        ServiceReading::NoPort => return Err(PeerOutcome::NoPort),
    };
    let mut chosen: Vec<&Endpoint> = Vec::new();
    for endpoint in endpoints.iter().filter(|it| can_be_dialled(it, call)) {
        if chosen.iter().all(|it| it.node != endpoint.node) {
            chosen.push(endpoint);
        }
    }
    (Some(chosen).filter(|it| !it.is_empty())).ok_or(PeerOutcome::NoEndpoint)
}

/// A Service can still list the pod's own last sandbox, or the last owner of its IP.
fn can_be_dialled(endpoint: &Endpoint, call: &GateCall) -> bool {
    let ip = endpoint.address.ip();
    endpoint.pod.as_ref() != Some(&call.pod.name)
        && (call.ips.iter()).any(|own| own.is_ipv4() == ip.is_ipv4() && own != ip)
}
