//! The gate's socket, and a dataplane on the other socket that acknowledges what it has applied.

use std::time::Duration;

use observer_core::{
    CallId, Dial, DialResult, Endpoint, GateCall, GateSettings, Input, Peer, SandboxAnnotations,
    ServiceReading, Strictness, Subscriber,
};

use super::{Daemon, Step::Deliver, Step::Gate, id_of, path_of, pod_of, time};
use crate::{
    history::{Feature, Source},
    oracle::{Check, Oracle, Told},
    play::{GATE_SETTLE, GATE_TIMEOUT},
    situation::Situation,
    world::World,
};

const DATAPLANE: &str = "dataplane";

#[derive(Default)]
pub struct Sockets {
    delivers_at: Duration,
    changes: u64,
    applies_at: Duration,
}

/// The dataplane applies so many changes, of which the last is this one or a removal.
pub struct Apply(u64, Option<Told>);

pub fn settings(world: &World) -> Option<GateSettings> {
    world.history.has(Feature::Gate).then(|| GateSettings {
        awaits_peers: world.history.has(Feature::AwaitsPeers),
        timeout: GATE_TIMEOUT,
        settle: GATE_SETTLE,
        subscribers: vec![DATAPLANE.into()],
        engine: super::engine::named(world),
        strictness: Strictness {
            strict: world.has_strict_gate(),
            ..Strictness::default()
        },
        awaits_backstop: world.has_strict_gate(),
        requires_persistence: true,
    })
}

impl Daemon {
    pub(super) fn follow_plugins(&mut self, world: &mut World) {
        for sandbox in std::mem::take(&mut world.gate.calls) {
            let call = GateCall {
                sandbox: id_of(sandbox),
                pod: pod_of(world, sandbox),
                netns_path: path_of(sandbox).into(),
                ips: world.sandboxes[sandbox].result.iter().copied().collect(),
                annotations: SandboxAnnotations {
                    opted_out: false,
                    is_static: world.mirror_delay(world.sandboxes[sandbox].pod).is_some(),
                },
                at: time(world.gate.holds[&sandbox]),
                timeout: GATE_TIMEOUT,
                fails_closed: world.has_strict_gate(),
            };
            self.hear_plugin(world, Input::GateCall(CallId(sandbox as u64), call));
        }
        for sandbox in std::mem::take(&mut world.gate.hang_ups) {
            self.hear_plugin(world, Input::HungUp(CallId(sandbox as u64)));
        }
    }

    fn hear_plugin(&mut self, world: &mut World, input: Input) {
        let at = world.now + world.lag(Source::Runtime);
        self.sockets.delivers_at = self.sockets.delivers_at.max(at);
        (self.agenda).add(self.sockets.delivers_at, Deliver(input, None));
    }

    pub(super) fn read_service(&mut self, world: &mut World, peer: Peer) {
        let endpoints = ["198.18.0.1:80", "[2001:db8::1]:80"].map(|address| Endpoint {
            address: address.parse().expect("an address"),
            node: "other".into(),
            pod: None,
        });
        let answer = Input::Service(peer, Some(ServiceReading::Endpoints(endpoints.into())));
        let at = world.now + world.lag(Source::Writes);
        self.agenda.add(at, Deliver(answer, None));
    }

    pub(super) fn dial(&mut self, world: &mut World, oracle: &Oracle, dial: Dial) -> Check {
        let sandbox = dial.call.0 as usize;
        oracle.dialled(sandbox)?;
        assert_eq!(dial.netns_path, path_of(sandbox).into());
        world.note(Situation::PeerAccepts, sandbox.is_multiple_of(2));
        let (takes, result) = match sandbox.is_multiple_of(2) {
            true => (dial.timeout / 2, DialResult::Accepted),
            false => (dial.timeout, DialResult::Failed),
        };
        (self.agenda).add(
            world.now + takes,
            Deliver(Input::Dialled(dial, result), None),
        );
        Ok(())
    }

    /// `told` is `None` for a removal.
    pub(super) fn tell_dataplane(&mut self, world: &mut World, told: Option<Told>) {
        if world.history.has(Feature::Gate) {
            let at = world.now + world.lag(Source::Subscriber);
            self.sockets.changes += 1;
            self.sockets.applies_at = self.sockets.applies_at.max(at);
            let apply = Apply(self.sockets.changes, told);
            self.agenda.add(self.sockets.applies_at, Gate(apply));
        }
    }

    pub(super) fn apply(
        &mut self,
        world: &mut World,
        oracle: &mut Oracle,
        Apply(acknowledged, told): Apply,
    ) {
        told.into_iter().for_each(|told| oracle.applied(told));
        let subscriber = Subscriber {
            name: DATAPLANE.into(),
            namespaces: Vec::new(),
            acknowledged,
        };
        self.agenda.add(
            world.now,
            Deliver(Input::Subscriber(1, Some(subscriber)), None),
        );
    }
}
