//! One sandbox's start, and how it is printed.

use serde::{Deserialize, Serialize};

use super::events::Event;
use crate::output;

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

    pub(super) fn story(&self) -> String {
        let lines = match self.source {
            Source::Daemon => self.lines_from_daemon(),
            Source::Pod => self.lines_from_pod(),
        };
        lines.join("\n")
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
        lines.push(match self.margin() {
            Some(margin) => format!("Verdict: {} by {margin}", self.verdict),
            None => format!("Verdict: {}", self.verdict),
        });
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
