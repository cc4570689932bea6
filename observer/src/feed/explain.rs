//! Converts the core's record of each start to the socket API's messages.

use observer_core::{
    Awaited, GateOutcome, KeptLabels, Named, Node, Note, PodName, Start, Time, Verdict,
};

use super::api;
use crate::clock;

#[derive(Default)]
pub struct Selection {
    starts: Vec<Start>,
    /// Why there are none.
    absence: String,
    complete_since: Option<Time>,
}

impl Selection {
    pub fn into_response(self, node_name: String) -> api::ExplainResponse {
        api::ExplainResponse {
            node_name,
            starts: self.starts.into_iter().map(to_wire).collect(),
            absence: self.absence,
            complete_since: self.complete_since.map(wire_time),
        }
    }
}

/// It runs under the core's lock, so it only copies.
pub fn select(node: &Node, request: &api::ExplainRequest) -> Selection {
    let complete_since = Some(node.starts_complete_since());
    if request.name.is_empty() {
        let is_wanted = |it: &&Start| {
            request.namespace.is_empty() || *it.pod.name.namespace == *request.namespace
        };
        let starts = node.starts().filter(is_wanted).map(Start::without_steps);
        return Selection {
            starts: starts.collect(),
            absence: String::new(),
            complete_since,
        };
    }
    let name = PodName::new(&request.namespace, &request.name);
    let starts: Vec<_> = node.starts_of(&name).cloned().collect();
    let absence = match (node.pod(&name), node.forgotten_starts()) {
        _ if !starts.is_empty() => String::new(),
        (Some(pod), _) if pod.host_network => {
            "it uses the node's network, so it has no IP of its own".into()
        }
        (Some(pod), _) if pod.is_live() => "it has no sandbox yet".into(),
        (_, 0) => "no sandbox of it was ever seen here, since the daemon started".into(),
        (_, count) => {
            format!("it may have aged out, as {count} ended sandboxes have been forgotten")
        }
    };
    Selection {
        starts,
        absence,
        complete_since,
    }
}

fn wire_time(time: Time) -> prost_types::Timestamp {
    clock::to_wall_clock(time).into()
}

fn gate_cure(outcome: &GateOutcome) -> &'static str {
    match outcome {
        // Its cure is to ask `explain`, whose steps tell of the write.
        GateOutcome::TimedOut(Awaited::Write) | GateOutcome::Refused(Awaited::Write) => "",
        GateOutcome::TimedOut(awaited) | GateOutcome::Refused(awaited) => awaited.cure(),
        GateOutcome::NoAddress => Awaited::Address.cure(),
        _ => "",
    }
}

fn to_wire(start: Start) -> api::Start {
    let detail = match start.verdict {
        None => "the app has not been seen to start yet".into(),
        Some(Verdict::Early) => String::new(),
        Some(Verdict::Late(cause)) => cause.to_string(),
        Some(Verdict::Unknown(reason)) => reason.to_string(),
    };
    let gate = start.gate_outcome.as_ref();
    let labels = start.labels.iter().flat_map(KeptLabels::iter);
    let steps = (start.steps.iter())
        .filter(|(_, note)| !matches!(note, Note::Judged(_)))
        .map(|(at, note)| (*at, note.to_string()));
    let mut steps: Vec<_> = steps.collect();
    let app = start.app_started_at.filter(|_| !steps.is_empty());
    steps.extend(app.map(|at| (at, "the app started".into())));
    steps.sort_by_key(|&(at, _)| at);
    api::Start {
        sandbox_id: start.sandbox.as_str().into(),
        namespace: start.pod.name.namespace.to_string(),
        name: start.pod.name.name.to_string(),
        uid: start.pod.uid.to_string(),
        workload: start.workload.as_deref().unwrap_or_default().into(),
        ips: start.ips.iter().map(|ip| ip.to_string()).collect(),
        verdict: start.verdict_name().into(),
        cause: start.cause_name().unwrap_or_default().into(),
        detail,
        cure: Vec::from_iter(start.cures().map(|it| it.to_string())).join("; "),
        gate: gate.map_or("", |it| it.name()).into(),
        gate_detail: gate.map(ToString::to_string).unwrap_or_default(),
        gate_cure: gate.map_or("", gate_cure).into(),
        labels_known: start.labels.is_some(),
        labels: labels
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
        created_at: Some(wire_time(start.created_at)),
        published_at: start.published_at.map(wire_time),
        app_started_at: start.app_started_at.map(wire_time),
        steps: (steps.into_iter())
            .map(|(at, message)| api::Step {
                time: Some(wire_time(at)),
                message,
            })
            .collect(),
        steps_left_out: start.steps_left_out,
    }
}
