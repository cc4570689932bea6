//! From what a trial found to one sentence: not needed, working, or what to set.

use std::time::Duration;

use observer_core::{Cause, Cure, MAX_GATE_TIMEOUT};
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
/// With these causes of a late IP, holding the pod for longer would not help.
const NOT_A_MATTER_OF_TIME: [(Cause, Cure); 4] = [
    (Cause::ApiserverRefused, Cure::ReadDenial),
    (Cause::Erased, Cure::MendKeepRule),
    (Cause::StatusTaken, Cure::FindWriter),
    (Cause::AnnotationsUndone, Cure::StopUndoing),
];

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

impl Verdict {
    pub fn has_passed(&self) -> bool {
        matches!(self.kind, Kind::NotNeeded | Kind::Working)
    }

    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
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

/// `events` are those of the pods that had the daemon's help, or `None` if they cannot be had.
pub fn on_first_packets(rows: &[Row], settings: &Settings, events: Option<&[Event]>) -> Verdict {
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
    (on_publish(settings))
        .or_else(|| on_missed_gate(settings, events?))
        .or_else(|| on_late_daemon(rows, settings, events?))
        .unwrap_or_else(|| on_lag(rows, settings, events))
}

fn on_missed_gate(settings: &Settings, events: &[Event]) -> Option<Verdict> {
    let is_miss = |it: &&Event| matches!(&*it.reason, "GateTimedOut" | "PodNotGated");
    let Event {
        reason, message, ..
    } = events.iter().find(is_miss)?;
    let finding = format!("The gate let a pod go too soon. {message}.");
    Some(
        match (&settings.awaited_engine, settings.unawaited_engine()) {
            (Some(awaited), Some(found)) if reason == "GateTimedOut" => Verdict::with_values(
                Kind::GateMissed,
                &format!("{finding} It waits for {awaited}, but the node's engine is {found}."),
                vec![format!("gate.engine={found}")],
            ),
            _ => Verdict::new(Kind::GateMissed, finding + " fleet may say why."),
        },
    )
}

fn on_late_daemon(rows: &[Row], settings: &Settings, events: &[Event]) -> Option<Verdict> {
    let mut late = events.iter().filter(|it| it.reason == "PodIPLate");
    let finding = |event: &Event| format!("podip-observer was late. {}.", event.message);
    for (cause, cure) in NOT_A_MATTER_OF_TIME {
        let words = cause.to_string();
        if let Some(event) = late.clone().find(|it| it.message.contains(&words)) {
            let message = format!("{} Cure: {cure}.", finding(event));
            return Some(Verdict::new(Kind::DaemonLate, message));
        }
    }
    let finding = finding(late.next()?);
    Some(match gate_advice(rows, settings) {
        Some((_, set)) => Verdict::with_values(Kind::DaemonLate, &finding, set),
        None => Verdict::new(Kind::DaemonLate, finding + " fleet may say why."),
    })
}

fn on_lag(rows: &[Row], settings: &Settings, events: Option<&[Event]>) -> Verdict {
    let engine = settings.found_engine.as_deref().unwrap_or("The engine");
    let doubt = match events {
        Some(_) => "",
        None => " Without the daemon's Events, it is unknown whether the daemon itself was late.",
    };
    match gate_advice(rows, settings) {
        Some((lag, set)) => {
            let finding = format!(
                "{engine} applied a pod's IP up to {lag} ms after the pod had started, so pods must wait for it.{doubt}"
            );
            Verdict::with_values(Kind::EngineSlow, &finding, set)
        }
        None => Verdict::new(
            Kind::EngineTooSlow,
            format!(
                "{engine} applied a pod's IP later than the gate can wait, or not before kubelet had published it.{doubt} Check the engine's load, and the daemons with fleet."
            ),
        ),
    }
}

/// The worst lag in milliseconds, and the values that cover it.
fn gate_advice(rows: &[Row], settings: &Settings) -> Option<(u64, Vec<String>)> {
    let lag = longest(rows.iter().flat_map(lags))?;
    Some((lag, gate_values(rows, lag, settings)?))
}

fn lags(row: &Row) -> [Option<u64>; 2] {
    [row.with.dropped_for_ms, row.with.leaked_for_ms]
}

/// Advice if `--publish` leaves out the status. An empty list is the default, which writes it.
fn on_publish(settings: &Settings) -> Option<Verdict> {
    let targets = &settings.publish;
    let has = |target: &str| targets.iter().any(|it| it == target);
    // Calico reads its own annotation, so the status would tell it nothing new.
    let tells_calico = has("calico") && settings.found_engine.as_deref() == Some("calico");
    let (finding, value) = if has("none") {
        (
            "You need it, but podip-observer only observes here.",
            "auto".into(),
        )
    } else if !targets.is_empty() && !has("auto") && !has("status") && !tells_calico {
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
    if let Some(engine) = settings.unawaited_engine() {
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

    /// `event` is a reason, or a reason and a message with a colon between them.
    fn judge(rows: &[Row], event: &str, change: impl FnOnce(&mut Settings)) -> (Kind, String) {
        let mut settings = Settings {
            timeout: Duration::from_secs(5),
            ..Settings::default()
        };
        change(&mut settings);
        let (reason, message) = event.split_once(':').unwrap_or((event, ""));
        let mut event = Event::default();
        (event.reason, event.message) = (reason.into(), message.into());
        let verdict = on_first_packets(rows, &settings, Some(&[event]));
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
        let known = |it: &mut Settings| it.found_engine = Some("calico".into());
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
    fn the_gate_is_advised_for_a_late_daemon_only_if_waiting_helps() {
        let failed = rows(None, Some(100), Some(100));
        for (cause, advice) in [
            ("own write limit", "gate.enabled=true gate.settle=700ms"),
            ("the apiserver refused the write", ""),
            ("somebody else had written another IP to the status", ""),
        ] {
            let verdict = judge(&failed, &format!("PodIPLate: {cause}"), |_| {});
            assert_eq!(verdict, (Kind::DaemonLate, advice.into()));
        }
    }

    #[test]
    fn a_gate_that_timed_out_on_the_wrong_engine_is_told_the_right_one() {
        let failed = rows(None, Some(100), Some(100));
        for (event, awaited, advice) in [
            ("GateTimedOut", "calico", "gate.engine=kube-router"),
            ("GateTimedOut", "kube-router", ""),
            ("PodNotGated", "calico", ""),
        ] {
            let verdict = judge(&failed, event, |it| {
                it.found_engine = Some("kube-router".into());
                it.awaited_engine = Some(awaited.into());
            });
            assert_eq!(verdict, (Kind::GateMissed, advice.into()));
        }
    }

    #[test]
    fn calicos_annotation_stands_in_for_the_status_only_under_calico() {
        for (engine, kind) in [
            ("calico", Kind::EngineSlow),
            ("kube-router", Kind::NotPublished),
        ] {
            let verdict = judge(&rows(None, Some(100), Some(0)), "", |it| {
                it.publish = vec!["calico".into()];
                it.found_engine = Some(engine.into());
            });
            assert_eq!(verdict.0, kind);
        }
    }

    #[test]
    fn without_events_the_daemon_is_not_cleared() {
        let doubts = |lag, events| {
            let verdict = on_first_packets(&rows(None, lag, lag), &Settings::default(), events);
            verdict.message.contains("unknown whether the daemon")
        };
        for lag in [Some(100), None] {
            assert!(doubts(lag, None) && !doubts(lag, Some(&[])));
        }
    }
}
