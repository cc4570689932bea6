//! The gate's socket, and a dataplane on the other socket that acknowledges what it has applied.

use std::time::Duration;

use observer_core::{
    CallId, GateCall, GateSettings, Input, SandboxAnnotations, Strictness, Subscriber,
};

use super::{Daemon, Step::Deliver, Step::Gate, id_of, path_of, pod_of, time};
use crate::{
    history::{Feature, Source},
    oracle::{Oracle, Told},
    play::{GATE_SETTLE, GATE_TIMEOUT},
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
        awaits_peers: false,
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
