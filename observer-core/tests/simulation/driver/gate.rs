//! The NRI plugin, and a dataplane on the socket that acknowledges what it has applied.

use std::time::Duration;

use observer_core::{GateSettings, Hook, Input, Marks, Subscriber};

use super::{Daemon, Step::Deliver, Step::Gate, id_of, path_of, pod_of};
use crate::{
    history::{Feature, Source},
    oracle::{Oracle, Told},
    play::{GATE_SETTLE, GATE_TIMEOUT},
    world::{World, nri::PATIENCE},
};

const DATAPLANE: &str = "dataplane";

#[derive(Default)]
pub struct Plugin {
    connection: Option<u32>,
    is_connecting: bool,
    delivers_at: Duration,
    changes: u64,
    applies_at: Duration,
}

pub enum Step {
    Connect,
    Apply(u64, Option<Told>),
}

pub fn settings(world: &World) -> Option<GateSettings> {
    world.history.has(Feature::Gate).then(|| GateSettings {
        timeout: GATE_TIMEOUT,
        settle: GATE_SETTLE,
        subscribers: vec![DATAPLANE.into()],
    })
}

impl Daemon {
    pub(super) fn follow_nri(&mut self, world: &mut World) {
        if !world.history.has(Feature::Gate) {
            return;
        }
        for sandbox in std::mem::take(&mut world.nri.sent) {
            let it = &world.sandboxes[sandbox];
            let ips = (it.result.iter()).filter(|_| !world.history.has(Feature::HooksLackIps));
            let hook = Hook {
                sandbox: id_of(sandbox),
                pod: pod_of(world, sandbox),
                netns_path: it.netns.map(|_| path_of(sandbox).into()),
                ips: ips.copied().collect(),
                marks: Marks::default(),
            };
            if self.plugin.connection.is_some() {
                self.plugin_hears(world, Input::Hook(hook));
            }
        }
        let is_lost = |own: &mut u32| Some(*own) != world.nri.connection;
        if self.plugin.connection.take_if(is_lost).is_some() {
            self.plugin_hears(world, Input::Nri(None));
        }
        let is_due = self.plugin.connection.is_none() && !self.plugin.is_connecting;
        if is_due && self.node.health().registration_risk.is_none() {
            self.plugin.is_connecting = true;
            let at = world
                .now
                .max(world.outages.runtime)
                .max(self.plugin.delivers_at);
            self.agenda.add(at, Gate(Step::Connect));
        }
    }

    fn plugin_hears(&mut self, world: &mut World, input: Input) {
        let at = world.now + world.lag(Source::Runtime);
        self.plugin.delivers_at = self.plugin.delivers_at.max(at);
        (self.agenda).add(self.plugin.delivers_at, Deliver(input, None));
    }

    /// `told` is `None` for a removal.
    pub(super) fn tell_dataplane(&mut self, world: &mut World, told: Option<Told>) {
        if world.history.has(Feature::Gate) {
            let (at, plugin) = (world.now + world.lag(Source::Subscriber), &mut self.plugin);
            (plugin.changes, plugin.applies_at) = (plugin.changes + 1, plugin.applies_at.max(at));
            (self.agenda).add(plugin.applies_at, Gate(Step::Apply(plugin.changes, told)));
        }
    }

    pub(super) fn gate_step(&mut self, world: &mut World, oracle: &mut Oracle, step: Step) {
        let input = match step {
            Step::Connect => {
                self.plugin.is_connecting = false;
                if world.now < world.outages.runtime {
                    return;
                }
                world.nri.connections += 1;
                world.nri.connection = Some(world.nri.connections);
                self.plugin.connection = world.nri.connection;
                Input::Nri(Some(PATIENCE))
            }
            Step::Apply(acknowledged, told) => {
                told.into_iter().for_each(|told| oracle.applied(told));
                let subscriber = Subscriber {
                    name: DATAPLANE.into(),
                    namespaces: Vec::new(),
                    acknowledged,
                };
                Input::Subscriber(1, Some(subscriber))
            }
        };
        self.agenda.add(world.now, Deliver(input, None));
    }
}
