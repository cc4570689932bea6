//! One sandbox's start, and how it is printed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::events::Event;
use crate::output;

/// The gate's outcomes with which a pod starts unprotected although nobody has opted for that.
const MISSES: [&str; 4] = ["timed-out", "not-gated", "no-mirror", "no-address"];
/// The reasons of the Events that tell of these.
const MISS_REASONS: [&str; 2] = ["GateTimedOut", "PodNotGated"];

/// The JSON is a stable interface. It also carries a daemon's answer to the kubectl plugin.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub source: Source,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    pub sandbox_id: String,
    pub workload: String,
    pub ips: Vec<String>,
    pub verdict: String,
    pub cause: String,
    pub detail: String,
    pub cure: String,
    pub gate: String,
    /// A daemon of an earlier release leaves out these three.
    #[serde(default)]
    pub gate_detail: String,
    #[serde(default)]
    pub gate_cure: String,
    pub labels: Option<BTreeMap<String, String>>,
    pub created_at: String,
    pub published_at: Option<String>,
    pub app_started_at: Option<String>,
    /// From the publication to the app's start, so negative if late.
    pub margin_ms: Option<f64>,
    pub steps: Vec<Step>,
    pub steps_left_out: u32,
    /// The pod's Events. They are attached to its latest start only.
    pub events: Vec<Event>,
}

#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    #[default]
    Daemon,
    /// Only the pod and its Events could be read.
    Pod,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub time: String,
    /// Since the sandbox was created.
    pub after_ms: f64,
    pub message: String,
}

impl Start {
    pub(super) const HEADING: [&str; 7] = [
        "NAMESPACE",
        "NAME",
        "NODE",
        "VERDICT",
        "BY",
        "CAUSE",
        "GATE",
    ];

    pub(super) fn row(&self) -> Vec<String> {
        output::cells(&[
            &self.namespace,
            &self.name,
            &self.node,
            &self.verdict,
            &self.margin().unwrap_or_default(),
            &self.cause,
            &self.gate,
        ])
    }

    pub(crate) fn has_missed_gate(&self) -> bool {
        MISSES.contains(&&*self.gate)
    }

    pub(super) fn story(&self) -> String {
        let mut lines = match self.source {
            Source::Daemon => self.lines_from_daemon(),
            Source::Pod => self.lines_from_pod(),
        };
        // It goes right below the heading, since it matters more than any verdict.
        lines.splice(1..1, self.trouble_at_gate());
        lines.join("\n")
    }

    fn trouble_at_gate(&self) -> Vec<String> {
        const MISSED: &str =
            "Missed the gate, so it may have run before its network policy applied";
        let outcome = &self.gate;
        let detail = match &*self.gate_detail {
            "" => outcome.clone(),
            detail => format!("{detail} ({outcome})"),
        };
        let miss_event = (self.events.iter()).find(|it| MISS_REASONS.contains(&&*it.reason));
        let trouble = match miss_event {
            _ if self.has_missed_gate() => format!("{MISSED}: {detail}"),
            _ if outcome == "refused" => format!("Not let through the gate: {detail}"),
            // No daemon that answers saw it at the gate.
            Some(event) if outcome.is_empty() => {
                format!("{MISSED}: an Event of the pod says {}", event.reason)
            }
            _ => return Vec::new(),
        };
        let cure = (!self.gate_cure.is_empty()).then(|| format!("Cure:    {}", self.gate_cure));
        [trouble].into_iter().chain(cure).collect()
    }

    fn margin(&self) -> Option<String> {
        Some(format!("{:.0} ms", self.margin_ms?.abs()))
    }

    fn lines_from_daemon(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "{}/{} on {}, sandbox {:.13}, created {}",
            self.namespace, self.name, self.node, self.sandbox_id, self.created_at
        )];
        for step in &self.steps {
            lines.push(format!("  {:>+10.1} ms  {}", step.after_ms, step.message));
        }
        if self.steps_left_out > 0 {
            let count = self.steps_left_out;
            lines.push(format!("  ({count} steps from the middle were not kept)"));
        }
        let by = self.margin().map(|it| format!(" by {it}"));
        let caveat = match self.has_missed_gate() && self.verdict == "early" {
            true => ", but it missed the gate",
            false => "",
        };
        let (verdict, by) = (&self.verdict, by.unwrap_or_default());
        lines.push(format!("Verdict: {verdict}{by}{caveat}"));
        if !self.cause.is_empty() {
            lines.push(format!("Cause:   {} ({})", self.detail, self.cause));
        }
        if !self.cure.is_empty() {
            lines.push(format!("Cure:    {}", self.cure));
        }
        lines.extend(self.events.iter().map(|it| format!("Event:   {it}")));
        lines
    }

    fn lines_from_pod(&self) -> Vec<String> {
        let pod = format!("{}/{}", self.namespace, self.name);
        let mut lines = vec![match &*self.node {
            "" => format!("{pod} is on no node"),
            node => format!("{pod} on {node}, as the pod and its Events show it"),
        }];
        if !self.ips.is_empty() {
            lines.push(format!("IPs:       {}", self.ips.join(", ")));
            lines.push(match &self.published_at {
                Some(time) => format!("Published: {time}, by podip-observer"),
                None => "Published: by kubelet, or at a time that the pod does not show".into(),
            });
        } else if !self.node.is_empty() {
            lines.push("IPs:       none".into());
        }
        lines.extend((self.app_started_at.iter()).map(|time| format!("Started:   {time}")));
        lines.extend(self.events.iter().map(|it| format!("Trouble:   {it}")));
        if self.events.is_empty() {
            lines.push("Trouble:   no Event reports any".into());
        }
        lines.push(
            "The node's daemon could add each step, and whether the IP came before the app.".into(),
        );
        lines.push(format!("But {}", self.detail));
        lines
    }
}
