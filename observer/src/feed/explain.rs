//! Converts the core's record of each start to the socket API's messages.

use observer_core::{Cause, Named, Node, Note, PodName, Start, Time, Verdict};

use super::api;
use crate::clock;

/// Returns the starts that were asked for, and the reason if there are none. It runs under the
/// core's lock, so it only copies.
pub fn select(node: &Node, request: &api::ExplainRequest) -> (Vec<Start>, String) {
    if request.name.is_empty() {
        let is_wanted = |it: &&Start| {
            request.namespace.is_empty() || *it.pod.name.namespace == *request.namespace
        };
        return (
            node.starts()
                .filter(is_wanted)
                .map(Start::without_steps)
                .collect(),
            String::new(),
        );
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
    (starts, absence)
}

pub fn to_wire(start: Start) -> api::Start {
    let time = |time: Time| clock::to_wall_clock(time).into();
    let (cause, detail, cure) = match start.verdict {
        None => (
            "pending",
            "the app has not been seen to start yet".into(),
            "",
        ),
        Some(Verdict::Early) => ("", String::new(), ""),
        Some(Verdict::Late(cause)) => (cause.name(), cause.to_string(), Cause::cure(cause)),
        Some(Verdict::Unknown(reason)) => (reason.name(), reason.to_string(), ""),
    };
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
        verdict: start.verdict.map_or("unknown", |it| it.name()).into(),
        cause: cause.into(),
        detail,
        cure: cure.into(),
        gate: start.gate_outcome.map_or("", |it| it.name()).into(),
        created_at: Some(time(start.created_at)),
        published_at: start.published_at.map(time),
        app_started_at: start.app_started_at.map(time),
        steps: (steps.into_iter())
            .map(|(at, message)| api::Step {
                time: Some(time(at)),
                message,
            })
            .collect(),
        steps_left_out: start.steps_left_out,
    }
}
