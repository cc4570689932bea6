//! From what a trial found to one sentence: not needed, working, or what to set.

use std::time::Duration;

use observer_core::MAX_GATE_TIMEOUT;
use serde::Serialize;

use super::{
    install::Settings,
    rows::{Place, Row, Tally, longest},
};
use crate::explain::events::Event;

/// How long a client waits for the policy to apply. The gate could not cover a longer lag.
pub const MAX_LAG: Duration = Duration::from_secs(12);
/// The advised settle time is 1.5 times the worst lag plus this, since a few pods do not show an
/// engine at its slowest.
const MARGIN_MS: u64 = 500;
/// The part of the gate's timeout that is left for everything but the settle time, such as the
/// write.
const ROOM_MS: u64 = 4000;

#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(rename = "verdict")]
    pub kind: Kind,
    pub message: String,
    /// Chart values, as `helm --set` takes them.
    pub set: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    NotNeeded,
    Working,
    NoEngine,
    PartlyEnforced,
    NotPublished,
    GateMissed,
    DaemonLate,
    EngineSlow,
    EngineTooSlow,
}

/// A part of the policies that is never enforced, even for running pods.
pub enum Gap {
    Ingress(Place),
    Egress(Place),
}

impl Verdict {
    pub fn has_passed(&self) -> bool {
        matches!(self.kind, Kind::NotNeeded | Kind::Working)
    }

    fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            set: Vec::new(),
        }
    }

    fn with_values(kind: Kind, finding: &str, set: Vec<String>) -> Self {
        Self {
            kind,
            message: format!(
                "{finding} Upgrade the chart with --set '{}'.",
                set.join(",")
            ),
            set,
        }
    }
}

pub fn on_gaps(gaps: &[Gap], places: usize) -> Option<Verdict> {
    let describe = |gap: &Gap| match gap {
        Gap::Ingress(place) => format!("ingress to a pod on the {place}"),
        Gap::Egress(place) => format!("egress to a pod on the {place}"),
    };
    match gaps.len() {
        0 => None,
        count if count == 2 * places => Some(Verdict::new(
            Kind::NoEngine,
            "No engine enforces NetworkPolicy on this cluster, so every pod reaches every other. Install one first.",
        )),
        _ => Some(Verdict::new(
            Kind::PartlyEnforced,
            format!(
                "The engine does not enforce the policy on {}, even for running pods. No early IP can mend that.",
                Vec::from_iter(gaps.iter().map(describe)).join(" or ")
            ),
        )),
    }
}

/// `events` are those of the pods that had the daemon's help.
pub fn on_first_packets(rows: &[Row], settings: &Settings, events: &[Event]) -> Verdict {
    if rows.iter().all(|row| row.with.is_right()) {
        let is_right_alone = |row: &Row| row.without.as_ref().is_some_and(Tally::is_right);
        return match rows.iter().all(is_right_alone) {
            true => Verdict::new(
                Kind::NotNeeded,
                "Not needed for policy: every first packet met the right policy with kubelet alone too.",
            ),
            false => Verdict::new(
                Kind::Working,
                "Working: with podip-observer, every first packet met the right policy.",
            ),
        };
    }
    if let Some(verdict) = on_publish(&settings.publish) {
        return verdict;
    }
    let event = |reasons: &[&str]| events.iter().find(|it| reasons.contains(&&*it.reason));
    if let Some(Event { message, .. }) = event(&["GateTimedOut", "PodNotGated"]) {
        let message = format!("The gate let a pod go too soon. {message}. fleet may say why.");
        return Verdict::new(Kind::GateMissed, message);
    }
    match (event(&["PodIPLate"]), longest(rows.iter().flat_map(lags))) {
        (Some(Event { message, .. }), lag) => {
            let finding = format!("podip-observer was late. {message}.");
            match lag.and_then(|lag| gate_values(rows, lag, settings)) {
                Some(set) => Verdict::with_values(Kind::DaemonLate, &finding, set),
                None => Verdict::new(Kind::DaemonLate, finding + " fleet may say why."),
            }
        }
        (None, lag) => match lag.and_then(|lag| Some((lag, gate_values(rows, lag, settings)?))) {
            Some((lag, set)) => {
                let finding = format!(
                    "The engine applied a pod's IP up to {lag} ms after the pod had started, so pods must wait for it."
                );
                Verdict::with_values(Kind::EngineSlow, &finding, set)
            }
            None => Verdict::new(
                Kind::EngineTooSlow,
                "The engine applied a pod's IP later than the gate can wait, or not before kubelet had published it. Check the engine's load, and the daemons with fleet.",
            ),
        },
    }
}

fn lags(row: &Row) -> [Option<u64>; 2] {
    [row.with.dropped_for_ms, row.with.leaked_for_ms]
}

/// Advice if `--publish` leaves out the status. An empty list is the default, which writes it.
fn on_publish(targets: &[String]) -> Option<Verdict> {
    let has = |target: &str| targets.iter().any(|it| it == target);
    let (finding, value) = if has("none") {
        (
            "You need it, but podip-observer only observes here.",
            "auto".into(),
        )
    } else if !targets.is_empty() && !has("auto") && !has("status") {
        let finding =
            "podip-observer does not write the pod's status, which is all that most engines read.";
        (finding, format!("status,{}", targets.join(",")))
    } else {
        return None;
    };
    let set = vec![format!("publish={{{value}}}")];
    Some(Verdict::with_values(Kind::NotPublished, finding, set))
}

/// The chart values that make pods wait long enough. `None` if the gate cannot wait so long.
fn gate_values(rows: &[Row], worst_lag_ms: u64, settings: &Settings) -> Option<Vec<String>> {
    let mut set = Vec::from_iter((!settings.is_gate_on).then(|| "gate.enabled=true".to_owned()));
    let mut lag_ms = worst_lag_ms;
    if let Some(engine) = settings.unused_engine {
        set.push(format!("gate.engine={engine}"));
        // An engine's evidence says nothing about its work on other nodes.
        let far = rows.iter().filter(|row| row.peers == Place::OtherNode);
        lag_ms = longest(far.map(|row| row.with.dropped_for_ms))?;
    }
    let with_margin = |ms: u64| (ms + ms / 2 + MARGIN_MS).next_multiple_of(100);
    let settled_ms = settings.settle.as_millis() as u64;
    if lag_ms > 0 {
        set.push(format!(
            "gate.settle={}ms",
            settled_ms + with_margin(lag_ms)
        ));
    }
    let needed_ms = settled_ms + with_margin(worst_lag_ms) + ROOM_MS;
    let timeout = Duration::from_secs(needed_ms.div_ceil(1000));
    if timeout > settings.timeout {
        set.push(format!("gate.timeout={timeout:?}"));
    }
    (timeout <= MAX_GATE_TIMEOUT).then_some(set)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify::rows::Pace;

    /// One client, whose dials to the allowed peer on each node were dropped for so long.
    fn rows(alone: Option<u64>, near: Option<u64>, far: Option<u64>) -> Vec<Row> {
        let tally = |dropped_for| {
            let mut tally = Tally::default();
            tally.add(dropped_for, Some(0));
            tally
        };
        let row = |peers, with| Row {
            clients: Pace::Single,
            peers,
            without: Some(tally(alone)),
            with: tally(with),
        };
        vec![row(Place::SameNode, near), row(Place::OtherNode, far)]
    }

    fn judge(rows: &[Row], reason: &str, change: impl FnOnce(&mut Settings)) -> (Kind, String) {
        let mut settings = Settings {
            timeout: Duration::from_secs(5),
            ..Settings::default()
        };
        change(&mut settings);
        let mut event = Event::default();
        event.reason = reason.into();
        let verdict = on_first_packets(rows, &settings, &[event]);
        (verdict.kind, verdict.set.join(" "))
    }

    #[test]
    fn it_is_needed_only_if_kubelet_alone_fails() {
        assert_eq!(
            judge(&rows(Some(0), Some(0), Some(0)), "", |_| {}).0,
            Kind::NotNeeded
        );
        assert_eq!(
            judge(&rows(None, Some(0), Some(0)), "", |_| {}).0,
            Kind::Working
        );
    }

    #[test]
    fn a_slow_engine_gets_a_settle_time_on_top_of_the_one_that_was_too_short() {
        let slow = rows(None, Some(300), Some(1000));
        let advice = "gate.enabled=true gate.settle=2000ms gate.timeout=6s";
        assert_eq!(judge(&slow, "", |_| {}), (Kind::EngineSlow, advice.into()));
        let gated = judge(&slow, "", |it| {
            it.is_gate_on = true;
            it.settle = Duration::from_secs(1);
            it.timeout = Duration::from_secs(10);
        });
        assert_eq!(gated.1, "gate.settle=3000ms");
        for hopeless in [None, Some(11_000)] {
            let verdict = judge(&rows(None, hopeless, Some(0)), "", |_| {});
            assert_eq!(verdict, (Kind::EngineTooSlow, String::new()));
        }
    }

    #[test]
    fn a_known_engine_needs_a_settle_time_only_for_the_other_node() {
        let known = |it: &mut Settings| it.unused_engine = Some("calico");
        let near = judge(&rows(None, Some(200), Some(0)), "", known);
        assert_eq!(near.1, "gate.enabled=true gate.engine=calico");
        let far = judge(&rows(None, Some(200), Some(100)), "", known);
        assert_eq!(
            far.1,
            "gate.enabled=true gate.engine=calico gate.settle=700ms"
        );
    }

    #[test]
    fn the_engine_is_not_blamed_for_what_the_daemon_did() {
        let failed = rows(None, Some(100), Some(100));
        assert_eq!(judge(&failed, "PodIPLate", |_| {}).0, Kind::DaemonLate);
        assert_eq!(judge(&failed, "GateTimedOut", |_| {}).0, Kind::GateMissed);
        for (publish, advice) in [("none", "publish={auto}"), ("aws", "publish={status,aws}")] {
            let verdict = judge(&failed, "", |it| it.publish = vec![publish.into()]);
            assert_eq!(verdict, (Kind::NotPublished, advice.into()));
        }
    }

    #[test]
    fn an_engine_that_enforces_anything_is_an_engine() {
        let kind = |gaps: &[Gap]| on_gaps(gaps, 1).map(|it| it.kind);
        let (ingress, egress) = (
            || Gap::Ingress(Place::SameNode),
            || Gap::Egress(Place::SameNode),
        );
        assert_eq!(kind(&[]), None);
        assert_eq!(kind(&[egress()]), Some(Kind::PartlyEnforced));
        assert_eq!(kind(&[ingress(), egress()]), Some(Kind::NoEngine));
    }
}
