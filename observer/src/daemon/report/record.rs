//! Prints the record's lines, as JSON whatever the log's format. docs/record.md promises the fields.

use std::{
    io::Write,
    net::{IpAddr, SocketAddr},
    time::SystemTime,
};

use jiff::Timestamp;
use observer_client::output::timestamp;
use observer_core::{GateMode, GateOutcome, Lifetime, Named, PeerReport, RecordEvent, Start, Time};
use serde::Serialize;
use tracing::Level;
use tracing_appender::non_blocking::NonBlocking;

use crate::clock;

pub struct RecordPrinter {
    log: NonBlocking,
    node: String,
    started_at: Time,
    /// What the wall clock said then. It names this daemon, so it is never converted again.
    started_by_wall_clock: SystemTime,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    timestamp: String,
    level: &'static str,
    message: &'static str,
    #[serde(flatten)]
    event: Event<'a>,
    node: &'a str,
    daemon: String,
    sequence: u64,
    clock_step_seconds: i64,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event<'a> {
    Watching { since: String },
    Start(Sandbox<'a>),
    End(Sandbox<'a>),
    Stopping,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sandbox<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    workload: Option<&'a str>,
    sandbox_id: &'a str,
    ips: Vec<IpAddr>,
    confirmed: bool,
    created_at: String,
    assigned_at: Option<String>,
    published_at: Option<String>,
    app_started_at: Option<String>,
    ended_at: Option<String>,
    ended_by: Option<&'static str>,
    gate_mode: &'static str,
    gate: &'static str,
    held_ms: Option<u128>,
    awaited: Option<&'a str>,
    unmet: Option<String>,
    peers: Vec<Peer<'a>>,
    verdict: &'static str,
    cause: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Peer<'a> {
    name: &'a str,
    endpoint: Option<SocketAddr>,
    node: Option<&'a str>,
    outcome: &'static str,
    waited_ms: u128,
}

impl<'a> From<&'a PeerReport> for Peer<'a> {
    fn from(report: &'a PeerReport) -> Self {
        Self {
            name: &report.name,
            endpoint: report.endpoint.as_ref().map(|(address, _)| *address),
            node: report.endpoint.as_ref().map(|(_, node)| &**node),
            outcome: report.outcome.name(),
            waited_ms: report.waited.as_millis(),
        }
    }
}

impl RecordPrinter {
    pub fn new(log: NonBlocking, node: String, started_at: Time) -> Self {
        Self {
            log,
            node,
            started_at,
            started_by_wall_clock: clock::to_wall_clock(started_at),
        }
    }

    pub fn print(&self, sequence: u64, event: &RecordEvent) {
        if tracing::enabled!(Level::INFO)
            && let Ok(mut text) = serde_json::to_vec(&self.line(sequence, event))
        {
            text.push(b'\n');
            // A line that finds the queue full is counted there, and leaves a gap in the sequence.
            let _ = self.log.clone().write_all(&text);
        }
    }

    fn line<'a>(&'a self, sequence: u64, event: &'a RecordEvent) -> Line<'a> {
        Line {
            timestamp: timestamp(SystemTime::now()),
            level: Level::INFO.as_str(),
            message: "record",
            event: match event {
                RecordEvent::Watching { since } => Event::Watching {
                    since: wall_clock(*since),
                },
                RecordEvent::Sandbox(line) => match &**line {
                    (start, it) if it.end.is_some() => Event::End(self.sandbox(start, it)),
                    (start, it) => Event::Start(self.sandbox(start, it)),
                },
                RecordEvent::Stopping => Event::Stopping,
            },
            node: &self.node,
            daemon: timestamp(self.started_by_wall_clock),
            sequence,
            clock_step_seconds: self.clock_step_seconds(),
        }
    }

    /// Gradual corrections move both clocks alike, so only steps change the distance between them.
    fn clock_step_seconds(&self) -> i64 {
        let [then, now] = [
            self.started_by_wall_clock,
            clock::to_wall_clock(self.started_at),
        ]
        .map(|it| Timestamp::try_from(it).unwrap_or_default());
        now.duration_since(then).as_secs_f64().round() as i64
    }

    fn sandbox<'a>(&self, start: &'a Start, lifetime: &'a Lifetime) -> Sandbox<'a> {
        // An earlier daemon may have had the gate on.
        let had_no_gate = start.gate_mode == GateMode::Off && start.created_at >= self.started_at;
        Sandbox {
            namespace: &start.pod.name.namespace,
            name: &start.pod.name.name,
            uid: &start.pod.uid,
            workload: start.workload.as_deref(),
            sandbox_id: start.sandbox.as_str(),
            ips: lifetime.ips.iter().collect(),
            confirmed: lifetime.is_confirmed,
            created_at: wall_clock(start.created_at),
            assigned_at: lifetime.assigned_at.map(wall_clock),
            published_at: start.published_at.map(wall_clock),
            app_started_at: start.app_started_at.map(wall_clock),
            ended_at: lifetime.end.map(|(at, _)| wall_clock(at)),
            ended_by: lifetime.end.map(|(_, end)| end.name()),
            gate_mode: start.gate_mode.name(),
            gate: match &start.gate_outcome {
                Some(outcome) => outcome.name(),
                None if had_no_gate => "off",
                None => "unseen",
            },
            held_ms: lifetime.held.map(|it| it.as_millis()),
            awaited: lifetime.gate_conditions.as_deref(),
            unmet: match &start.gate_outcome {
                Some(GateOutcome::TimedOut(it) | GateOutcome::Refused(it)) => Some(it.to_string()),
                _ => None,
            },
            peers: lifetime.peers.iter().map(|it| Peer::from(&**it)).collect(),
            verdict: start.verdict_name(),
            cause: start.cause_name(),
        }
    }
}

fn wall_clock(time: Time) -> String {
    timestamp(clock::to_wall_clock(time))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_step_of_the_clock_shows_in_each_line_and_does_not_rename_the_daemon() {
        let (log, _worker) = tracing_appender::non_blocking(std::io::sink());
        let mut printer = RecordPrinter::new(log, "node".into(), clock::now());
        assert_eq!(printer.clock_step_seconds(), 0);

        printer.started_by_wall_clock += Duration::from_secs(600);
        let lines = [1, 2].map(|n| printer.line(n, &RecordEvent::Stopping));
        assert_eq!(lines[0].clock_step_seconds, -600);
        assert_eq!(lines[0].daemon, lines[1].daemon);
    }
}
