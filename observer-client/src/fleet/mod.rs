//! `fleet`: a line for each node, the unhealthy first.

mod line;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use kube::api::ListParams;
use serde_json::Value;

use self::line::{Line, Status};
use crate::{
    apiserver::ApiError,
    args::{Format, Kubectl, Print},
    cluster::{Cluster, DaemonPod, text},
    output, values,
};

pub const ABOUT: &str =
    "Print a line for each node's daemon; exits with 1 if any is unhealthy or missing";
/// The nodes on which the chart's defaults run a daemon.
const USUAL_NODES: &str =
    "kubernetes.io/os=linux,eks.amazonaws.com/compute-type!=fargate,type!=virtual-kubelet";

#[derive(Args)]
pub struct Fleet {
    /// The same as --daemon-namespace
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    namespace: Option<String>,
    /// The nodes that must have a daemon [default: all Linux nodes that are not virtual]
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    #[command(flatten)]
    cluster: Kubectl,
    #[command(flatten)]
    print: Print,
}

pub async fn run(mut args: Fleet) -> Result<bool> {
    let access = &mut args.cluster.access;
    access.daemon_namespace = access.daemon_namespace.take().or(args.namespace);
    let cluster = Cluster::connect(&args.cluster).await?;
    let daemons = cluster.daemons(None).await?;
    let mut bare_nodes = match nodes(&cluster, args.selector.as_deref()).await {
        Err(error) if error.code() == Some(403) => {
            output::remark(format_args!("nodes without a daemon are left out: {error}"));
            BTreeSet::new()
        }
        nodes => nodes?,
    };
    for daemon in &daemons {
        bare_nodes.remove(&daemon.node);
    }

    let now = Timestamp::now();
    let recent_kill = |it: &DaemonPod| Some((it.node.clone(), it.recent_oom_kill(now)?));
    let mut kills = BTreeMap::from_iter(daemons.iter().filter_map(recent_kill));
    let answers = (cluster.ask_all(daemons, &["status"], |status: Status| status)).await;
    let statuses = || answers.iter().flat_map(|(_, it)| it).map(|(it, _)| it);
    let is_gate_in_use = statuses().any(Status::has_gate);
    let mut remarks = unawaited_engines(statuses());
    remarks.extend(accepted_problems(statuses()));

    let mut lines = Vec::from_iter(answers.into_iter().map(|(node, answer)| match answer {
        Ok((status, _)) => Line::new(node, status),
        Err(reason) => Line::without_status(node, "no-answer", reason),
    }));
    for line in &mut lines {
        if is_gate_in_use {
            line.require_gate();
        }
        if let Some(kill) = kills.remove(&line.node) {
            line.add_problem(kill);
        }
    }
    let bare = "it has no daemon; check the chart's nodeSelector, affinity and tolerations";
    for node in bare_nodes {
        lines.push(Line::without_status(node, "no-daemon", bare.into()));
    }
    lines.sort_by_cached_key(|line| (line.is_ok(), line.node.clone()));
    match args.print.output {
        Format::Json => output::json(&lines)?,
        Format::Table => output::table(&line::HEADING, lines.iter().map(Line::row))?,
    }
    remarks.iter().for_each(output::remark);
    Ok(lines.iter().all(Line::is_ok))
}

/// One remark for each engine that some node's gate does not wait for.
fn unawaited_engines<'a>(statuses: impl Iterator<Item = &'a Status>) -> Vec<String> {
    let mut engines = BTreeMap::new();
    for (engine, how) in statuses.filter_map(Status::unawaited_engine) {
        engines.entry(engine).or_insert((0, how)).0 += 1;
    }
    let remark = |(engine, (count, how))| {
        let nodes = output::count_of_nodes(count);
        format!("the gate does not wait for {engine} on {nodes}: {how}")
    };
    engines.into_iter().map(remark).collect()
}

/// One remark for each problem that some node's settings accept.
fn accepted_problems<'a>(statuses: impl Iterator<Item = &'a Status>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for problem in statuses.flat_map(|it| &it.accepted_problems) {
        *counts.entry(problem).or_insert(0) += 1;
    }
    let remark =
        |(problem, count)| format!("accepted on {}: {problem}", output::count_of_nodes(count));
    counts.into_iter().map(remark).collect()
}

async fn nodes(cluster: &Cluster, selector: Option<&str>) -> Result<BTreeSet<String>, ApiError> {
    let params = ListParams::default().labels(selector.unwrap_or(USUAL_NODES));
    let nodes = cluster.list_metadata("/api/v1/nodes", params).await?;
    let name = |node: &Value| text(&node["metadata"]["name"]).to_owned();
    Ok(nodes.iter().map(name).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{line::tests::status, *};

    #[test]
    fn each_engine_that_a_gate_does_not_wait_for_gets_one_remark() {
        let statuses = [
            ("holding", Some("calico"), None),
            ("disconnected", Some("calico"), Some("kube-router")),
            ("holding", Some("calico"), Some("calico")),
            ("holding", Some("kube-router"), None),
            ("off", Some("kube-network-policies"), None),
            ("holding", None, Some("calico")),
        ]
        .map(|(gate, engine, awaited)| {
            let found = [("engine", engine), ("gateEngine", awaited)].into_iter();
            let found = found.filter_map(|(name, value)| {
                Some((name, json!({"value": value?, "how": "set it"})))
            });
            status(json!({"gate": gate, "found": Value::from_iter(found)}))
        });
        assert_eq!(
            unawaited_engines(statuses.iter()),
            [
                "the gate does not wait for calico on 2 nodes: set it",
                "the gate does not wait for kube-router on 1 node: set it",
            ]
        );
    }
}
