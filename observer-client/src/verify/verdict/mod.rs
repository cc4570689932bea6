//! From what a trial found to one sentence: not needed, working, or what to set.

mod advice;
#[cfg(test)]
mod tests;

use std::time::Duration;

use observer_core::{AWAIT_PEERS, Cause, Cure};
use serde::Serialize;

use self::advice::{Lags, Wait};
use super::{
    install::Settings,
    rows::{Place, Row, Tally},
};
use crate::explain::events::Event;

/// How long a client waits for the policy to apply. The gate could not cover a longer lag.
pub const MAX_LAG: Duration = Duration::from_secs(12);
/// With these causes of a late IP, holding the pod for longer would not help.
const NOT_A_MATTER_OF_TIME: [(Cause, Cure); 4] = [
    (Cause::ApiserverRefused, Cure::ReadDenial),
    (Cause::Erased, Cure::MendKeepRule),
    (Cause::StatusTaken, Cure::FindWriter),
    (Cause::AnnotationsUndone, Cure::StopUndoing),
];

/// What the trial's clients met, and what else is known about their starts.
pub struct Findings {
    pub rows: Vec<Row>,
    /// The Events of the pods that had the daemon's help, or `None` if they cannot be had.
    pub events: Option<Vec<Event>>,
    /// Why the annotation was not tried, although the daemons heed it.
    pub service_error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(rename = "verdict")]
    pub kind: Kind,
    pub message: String,
    /// Chart values, as `helm --set` takes them.
    pub set: Vec<String>,
    /// The name of the annotation that pods need, if they need one.
    pub annotation: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    NotNeeded,
    Working,
    WorkingWithPeers,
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
        matches!(
            self.kind,
            Kind::NotNeeded | Kind::Working | Kind::WorkingWithPeers
        )
    }

    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            set: Vec::new(),
            annotation: None,
        }
    }

    fn with_values(kind: Kind, finding: &str, set: Vec<String>) -> Self {
        let mut verdict = Self::new(kind, finding);
        if !set.is_empty() {
            verdict.message += &format!(" Upgrade the chart with --set '{}'.", set.join(","));
        }
        Self { set, ..verdict }
    }

    fn advising_annotation(mut self) -> Self {
        self.message += &format!(
            " If a pod's first connection must pass, name the Service that it dials in the pod's annotation '{AWAIT_PEERS}: SERVICE:PORT'."
        );
        self.annotation = Some(AWAIT_PEERS);
        self
    }
}

/// Whether to repeat the series that the other node dropped, with annotated clients.
pub fn should_try_annotation(rows: &[Row], settings: &Settings) -> bool {
    settings.awaits_peers && Lags::of(rows).is_some_and(|it| it.best_wait(settings) == Wait::Peers)
}

pub fn on_first_packets(findings: &Findings, settings: &Settings) -> Verdict {
    let rows = &findings.rows;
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
        .or_else(|| on_missed_gate(settings, findings.events.as_deref()?))
        .or_else(|| on_late_daemon(findings, settings))
        .or_else(|| on_proven_annotation(findings))
        .unwrap_or_else(|| on_lag(findings, settings))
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

fn on_late_daemon(findings: &Findings, settings: &Settings) -> Option<Verdict> {
    let events = findings.events.as_deref()?;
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
    let advised = advise_gate(Kind::DaemonLate, &finding, findings, settings);
    advised.or_else(|| {
        Some(Verdict::new(
            Kind::DaemonLate,
            finding + " fleet may say why.",
        ))
    })
}

/// Passes if the other node's drops were the only fault, and the annotation cured them all.
fn on_proven_annotation(findings: &Findings) -> Option<Verdict> {
    let lags = Lags::of(&findings.rows)?;
    let is_cured = |row: &Row| row.with_peers.unwrap_or(row.with).is_right();
    let is_proven = lags.own_node_ms == 0
        && findings.rows.iter().all(is_cured)
        && annotation_failure(findings).is_none();
    let message = format!(
        "Working, but only for annotated pods: each of their first packets met the right policy. The other node dropped those of other pods for up to {} ms.",
        lags.other_node_ms
    );
    is_proven.then(|| Verdict::new(Kind::WorkingWithPeers, message).advising_annotation())
}

fn on_lag(findings: &Findings, settings: &Settings) -> Verdict {
    let engine = settings.found_engine.as_deref().unwrap_or("The engine");
    let doubt = match findings.events {
        Some(_) => "",
        None => " Without the daemon's Events, it is unknown whether the daemon itself was late.",
    };
    let failure = annotation_failure(findings).map_or(String::new(), |why| {
        format!(" The annotation {AWAIT_PEERS} is no cure here. {why}.")
    });
    let advised = Lags::of(&findings.rows).and_then(|lags| {
        let place = if lags.own_node_ms == 0 { " on the other node" } else { "" };
        let finding = format!(
            "{engine}{place} applied a pod's IP up to {} ms after the pod had started, so pods must wait for it.{doubt}{failure}",
            lags.worst_ms()
        );
        advise_gate(Kind::EngineSlow, &finding, findings, settings)
    });
    advised.unwrap_or_else(|| {
        Verdict::new(
            Kind::EngineTooSlow,
            format!(
                "{engine} applied a pod's IP later than the gate can wait, or not before kubelet had published it.{doubt}{failure} Check the engine's load, and the daemons with fleet."
            ),
        )
    })
}

/// The finding, and how to make pods wait long enough. `None` if the gate cannot wait so long.
fn advise_gate(
    kind: Kind,
    finding: &str,
    findings: &Findings,
    settings: &Settings,
) -> Option<Verdict> {
    let lags = Lags::of(&findings.rows)?;
    let wait = match annotation_failure(findings) {
        Some(_) => Wait::Settle,
        None => lags.best_wait(settings),
    };
    let mut verdict = Verdict::with_values(kind, finding, lags.gate_values(wait, settings)?);
    if wait == Wait::Peers {
        verdict = verdict.advising_annotation();
        verdict.message += &match &findings.service_error {
            Some(error) => format!(" verify needs a Service to prove that this works: {error}."),
            None => " Then run verify again, to prove that this works.".into(),
        };
    }
    Some(verdict)
}

/// Why the annotation failed, if it was tried and did.
fn annotation_failure(findings: &Findings) -> Option<&str> {
    // With this Event a client that passed was only lucky, or was helped by a wait in vain.
    let mut events = findings.events.iter().flatten();
    if let Some(event) = events.find(|it| it.reason == "PeersNotReached") {
        return Some(event.message.trim_end_matches('.'));
    }
    let far = findings
        .rows
        .iter()
        .filter(|it| it.peers == Place::OtherNode);
    let was_dropped = far.filter_map(|it| it.with_peers).any(|it| it.dropped > 0);
    was_dropped.then_some("The other node dropped annotated pods too, and no Event says why")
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
