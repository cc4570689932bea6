//! `explain`: what happened to a pod's sandboxes, from this node's daemon or through the apiserver.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use observer_core::PodName;
use serde::{Deserialize, Serialize};

use super::{
    args::{Explain, Format, Reach},
    client::{self, Client},
    fleet::Cluster,
    output,
};
use crate::feed::api;

/// The JSON is a lasting interface, and is also how one node's answer reaches a laptop.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Start {
    pub namespace: String,
    pub name: String,
    uid: String,
    node: String,
    sandbox_id: String,
    pub workload: String,
    ips: Vec<String>,
    pub verdict: String,
    pub cause: String,
    detail: String,
    cure: String,
    gate: String,
    created_at: String,
    published_at: Option<String>,
    app_started_at: Option<String>,
    /// From the publication to the app's start, so negative if late.
    pub margin_ms: Option<f64>,
    steps: Vec<Step>,
    steps_left_out: u32,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Step {
    time: String,
    /// Since the sandbox was created.
    after_ms: f64,
    message: String,
}

fn millis(from: Option<prost_types::Timestamp>, to: Option<prost_types::Timestamp>) -> Option<f64> {
    let time = |time| jiff::Timestamp::try_from(SystemTime::try_from(time).ok()?).ok();
    Some(time(to?)?.duration_since(time(from?)?).as_micros() as f64 / 1e3)
}

impl Start {
    fn new(start: api::Start, node: &str) -> Self {
        let text = |time: Option<_>| time.is_some().then(|| output::wire_timestamp(time));
        let step = |step: api::Step| Step {
            time: output::wire_timestamp(step.time),
            after_ms: millis(start.created_at, step.time).unwrap_or_default(),
            message: step.message,
        };
        Self {
            steps: start.steps.into_iter().map(step).collect(),
            namespace: start.namespace,
            name: start.name,
            uid: start.uid,
            node: node.to_owned(),
            sandbox_id: start.sandbox_id,
            workload: start.workload,
            ips: start.ips,
            verdict: start.verdict,
            cause: start.cause,
            detail: start.detail,
            cure: start.cure,
            gate: start.gate,
            created_at: output::wire_timestamp(start.created_at),
            published_at: text(start.published_at),
            app_started_at: text(start.app_started_at),
            margin_ms: millis(start.published_at, start.app_started_at),
            steps_left_out: start.steps_left_out,
        }
    }

    fn margin(&self) -> String {
        (self.margin_ms).map_or(String::new(), |margin| format!("{:.0} ms", margin.abs()))
    }

    fn story(&self) -> String {
        let Self {
            namespace,
            name,
            node,
            sandbox_id,
            created_at,
            ..
        } = self;
        let mut lines = vec![format!(
            "{namespace}/{name} on {node}, sandbox {sandbox_id:.13}, created {created_at}"
        )];
        let step = |it: &Step| format!("  {:>+10.1} ms  {}", it.after_ms, it.message);
        lines.extend(self.steps.iter().map(step));
        let left_out = self.steps_left_out;
        lines.extend(
            (left_out > 0).then(|| format!("  ({left_out} steps from the middle were not kept)")),
        );
        let by = self
            .margin_ms
            .map_or(String::new(), |_| format!(" by {}", self.margin()));
        lines.push(format!("Verdict: {}{by}", self.verdict));
        lines.extend(
            (!self.cause.is_empty()).then(|| format!("Cause:   {} ({})", self.detail, self.cause)),
        );
        lines.extend((!self.cure.is_empty()).then(|| format!("Cure:    {}", self.cure)));
        lines.join("\n")
    }

    fn row(&self) -> Vec<String> {
        output::cells(&[
            &self.namespace,
            &self.name,
            &self.node,
            &self.verdict,
            &self.margin(),
            &self.cause,
            &self.gate,
        ])
    }
}

pub async fn run(args: Explain) -> Result<bool> {
    let (mut starts, complaints) = match &args.pod {
        None => all(&args.reach, |start| start).await?,
        Some((namespace, name)) => {
            let namespace = namespace.as_ref().or(args.reach.cluster.namespace.as_ref());
            one(&args.reach, namespace.map(String::as_str), name).await?
        }
    };
    starts.sort_by(|a, b| a.created_at.cmp(&b.created_at));
    complaints.iter().for_each(output::remark);
    if args.reach.connect.print.output == Format::Json {
        output::json(&starts)?;
    } else if args.pod.is_none() {
        let heading = [
            "NAMESPACE",
            "NAME",
            "NODE",
            "VERDICT",
            "BY",
            "CAUSE",
            "GATE",
        ];
        output::table(&heading, starts.iter().map(Start::row))?;
    } else if !starts.is_empty() {
        output::line(Vec::from_iter(starts.iter().map(Start::story)).join("\n\n"))?;
    }
    Ok(if args.pod.is_some() {
        !starts.is_empty()
    } else {
        complaints.is_empty()
    })
}

/// Every start that is remembered, without its steps, and what kept any node from answering.
pub async fn all<T>(reach: &Reach, keep: impl Fn(Start) -> T) -> Result<(Vec<T>, Vec<String>)> {
    let namespace = reach.cluster.namespace.as_deref().unwrap_or_default();
    if reach.is_local() {
        let (starts, _) = ask_socket(reach, &PodName::new(namespace, "")).await?;
        return Ok((starts.into_iter().map(keep).collect(), Vec::new()));
    }
    let cluster = Cluster::connect(&reach.cluster).await?;
    let command = ["explain", "--all", "--namespace", namespace];
    let daemons = cluster.daemons(None).await?;
    let shrink = |starts: Vec<Start>| Vec::from_iter(starts.into_iter().map(&keep));
    let (mut kept, mut complaints) = (Vec::new(), Vec::new());
    for (node, answer) in cluster.ask_all(daemons, &command, shrink).await {
        match answer {
            Ok((starts, _)) => kept.extend(starts),
            Err(reason) => complaints.push(format!("node {node} is left out: {reason}")),
        }
    }
    Ok((kept, complaints))
}

async fn one(
    reach: &Reach,
    namespace: Option<&str>,
    name: &str,
) -> Result<(Vec<Start>, Vec<String>)> {
    if reach.is_local() {
        return ask_socket(reach, &PodName::new(namespace.unwrap_or("default"), name)).await;
    }
    let cluster = Cluster::connect(&reach.cluster).await?;
    let pod = PodName::new(namespace.unwrap_or(cluster.default_namespace()), name);
    // A pod that has been deleted no longer says where it ran.
    let node = cluster.node_of(&pod).await?;
    let daemons = cluster.daemons(node.as_deref()).await?;
    let command = ["explain", &pod.to_string()];
    let (mut starts, mut absences, mut complaints) = (Vec::new(), Vec::new(), Vec::new());
    for (node, answer) in cluster
        .ask_all(daemons, &command, |found: Vec<Start>| found)
        .await
    {
        match answer {
            Ok((found, absence)) if found.is_empty() => absences.push(absence),
            Ok((found, _)) => starts.extend(found),
            Err(reason) => complaints.push(format!("node {node} is left out: {reason}")),
        }
    }
    if starts.is_empty() && node.is_some() {
        complaints.extend(absences);
    } else if starts.is_empty() {
        let forgetful = absences.iter().filter(|it| it.contains("aged out")).count();
        complaints.push(match (absences.len(), forgetful) {
            (asked, 0) => format!(
                "{pod} is on no node, and none of {asked} daemons has ever seen it since it started"
            ),
            (asked, _) => format!(
                "{pod} is on no node, and it may have aged out on {forgetful} of {asked} daemons"
            ),
        });
    }
    Ok((starts, complaints))
}

async fn ask_socket(reach: &Reach, pod: &PodName) -> Result<(Vec<Start>, Vec<String>)> {
    let request = api::ExplainRequest {
        namespace: pod.namespace.to_string(),
        name: pod.name.to_string(),
    };
    let method = async |client: &mut Client| client.explain(request.clone()).await;
    let answer = client::call(&reach.connect, Duration::ZERO, method).await?;
    let api::ExplainResponse {
        node_name,
        starts,
        absence,
    } = answer.map_err(|status| match status.code() {
        tonic::Code::Unimplemented => {
            anyhow!("this daemon is too old to explain a pod; upgrade it")
        }
        _ => client::failure(status),
    })?;
    let starts = starts
        .into_iter()
        .map(|start| Start::new(start, &node_name));
    let absence =
        (!absence.is_empty()).then(|| format!("node {node_name} has nothing on {pod}: {absence}"));
    Ok((starts.collect(), absence.into_iter().collect()))
}
