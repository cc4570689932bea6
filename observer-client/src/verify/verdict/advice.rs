//! How late each node's engine was, and the gate's values that cover that.

use std::time::Duration;

use observer_core::{MAX_GATE_TIMEOUT, MAX_PEER_WAIT};

use crate::verify::{
    install::Settings,
    rows::{Place, Row, longest},
};

/// The advised settle time is 1.5 times the worst lag plus this, since a few pods do not show an
/// engine at its slowest.
const MARGIN_MS: u64 = 500;
/// The part of the gate's timeout that is left for everything but the settle time, such as the
/// write.
const ROOM_MS: u64 = 4000;

/// For how long first packets met the wrong policy, by the node that was late.
#[derive(Clone, Copy)]
pub struct Lags {
    /// Any leak, and any drop by the allowed peer on the clients' node.
    pub own_node_ms: u64,
    /// Drops by the allowed peer on the other node.
    pub other_node_ms: u64,
}

/// How pods are to wait for what their own node's engine does not vouch for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Annotated pods wait until their peers accept them.
    Peers,
    /// Every pod waits for a fixed time.
    Settle,
}

impl Lags {
    /// `None` if a client gave up before the policy applied.
    pub fn of(rows: &[Row]) -> Option<Self> {
        let drops = |place| {
            let there = rows.iter().filter(move |row| row.peers == place);
            there.flat_map(Row::with_daemon).map(|it| it.dropped_for_ms)
        };
        let leaks = rows
            .iter()
            .flat_map(Row::with_daemon)
            .map(|it| it.leaked_for_ms);
        Some(Self {
            own_node_ms: longest(leaks.chain(drops(Place::SameNode)))?,
            other_node_ms: longest(drops(Place::OtherNode))?,
        })
    }

    pub fn worst_ms(self) -> u64 {
        self.own_node_ms.max(self.other_node_ms)
    }

    /// The annotation is the better way, since it delays only the pods that ask, and no longer than
    /// they need. But it proves nothing about a pod's own node.
    pub fn best_wait(self, settings: &Settings) -> Wait {
        let is_own_node_covered = self.own_node_ms == 0 || settings.unawaited_engine().is_some();
        let other_node = Duration::from_millis(self.other_node_ms);
        match is_own_node_covered && !other_node.is_zero() && other_node <= MAX_PEER_WAIT {
            true => Wait::Peers,
            false => Wait::Settle,
        }
    }

    /// The chart values that make pods wait long enough. `None` if the gate cannot wait so long.
    pub fn gate_values(self, wait: Wait, settings: &Settings) -> Option<Vec<String>> {
        let engine = settings.unawaited_engine();
        let mut set =
            Vec::from_iter((!settings.is_gate_on).then(|| "gate.enabled=true".to_owned()));
        if wait == Wait::Peers && !settings.awaits_peers {
            set.push("gate.awaitPeers=true".into());
        }
        set.extend(engine.map(|it| format!("gate.engine={it}")));
        let (lag_to_settle_ms, lag_within_timeout_ms) = match (wait, engine) {
            // The wait for peers comes on top of the timeout.
            (Wait::Peers, None) => return Some(set),
            (Wait::Peers, Some(_)) => (0, self.own_node_ms),
            // An engine's evidence says nothing about its work on other nodes.
            (Wait::Settle, Some(_)) => (self.other_node_ms, self.worst_ms()),
            (Wait::Settle, None) => (self.worst_ms(), self.worst_ms()),
        };
        let settled_ms = settings.settle.as_millis() as u64;
        let cover_ms = |lag: u64| settled_ms + (lag + lag / 2 + MARGIN_MS).next_multiple_of(100);
        if lag_to_settle_ms > 0 {
            set.push(format!("gate.settle={}ms", cover_ms(lag_to_settle_ms)));
        }
        let needed_ms = cover_ms(lag_within_timeout_ms) + ROOM_MS;
        let timeout = Duration::from_secs(needed_ms.div_ceil(1000));
        if timeout > settings.timeout {
            set.push(format!("gate.timeout={timeout:?}"));
        }
        (timeout <= MAX_GATE_TIMEOUT).then_some(set)
    }
}
