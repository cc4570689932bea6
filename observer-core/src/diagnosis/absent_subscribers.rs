//! The subscribers that the gate waits for, and that are not connected.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Time, gate::Gate, timers};

#[derive(Default)]
pub struct AbsentSubscribers(BTreeMap<Arc<str>, Absence>);

#[derive(Clone, Copy, PartialEq)]
enum Absence {
    /// It may only be restarting.
    ExcusedUntil(Time),
    Lasting,
}

impl AbsentSubscribers {
    pub fn deadline(&self) -> Option<Time> {
        let excused_until = |absence: &Absence| match absence {
            Absence::ExcusedUntil(time) => Some(*time),
            Absence::Lasting => None,
        };
        self.0.values().filter_map(excused_until).min()
    }

    pub fn update(&mut self, awaited: &[Arc<str>], gate: &Gate, now: Time) {
        for name in awaited {
            if gate.subscribers.is_connected(name) {
                self.0.remove(name);
                continue;
            }
            let excused = Absence::ExcusedUntil(now + timers::SUBSCRIBER_GRACE);
            let absence = self.0.entry(name.clone()).or_insert(excused);
            if matches!(*absence, Absence::ExcusedUntil(time) if time <= now) {
                *absence = Absence::Lasting;
            }
        }
    }

    pub fn problem(&self) -> Option<Arc<str>> {
        let lasting = self.0.iter().filter(|(_, it)| **it == Absence::Lasting);
        let names = Vec::from_iter(lasting.map(|(name, _)| &**name));
        (!names.is_empty()).then(|| {
            let text = format!(
                "the gate waits for a subscriber that is not connected: {}; start it on this node, \
                 or take it out of --gate-subscribers",
                names.join(", ")
            );
            text.into()
        })
    }
}
