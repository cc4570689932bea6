//! `fleet`: a line for each node, the unhealthy first.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use kube::api::ListParams;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    apiserver::ApiError,
    args::{Format, Kubectl, Print},
    cluster::{Cluster, text},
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

/// What `status -o json` prints, trimmed to the fields that `fleet` shows.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    version: String,
    tier: String,
    ready: bool,
    gate: String,
    erasures: String,
    erasures_detail: String,
    problems: Vec<String>,
    starts: Starts,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Starts {
    early: u64,
    late: u64,
    unknown: u64,
}

#[derive(Default, Serialize)]
struct Line {
    node: String,
    version: String,
    tier: String,
    gate: String,
    health: &'static str,
    problems: Vec<String>,
    starts: Option<Starts>,
}

impl Line {
    fn without_status(node: String, health: &'static str, problem: String) -> Self {
        Self {
            node,
            health,
            problems: vec![problem],
            ..Self::default()
        }
    }

    fn new(node: String, status: Status, is_gate_in_use: bool) -> Self {
        let mut problems = status.problems;
        if !status.ready && problems.is_empty() {
            problems.push("waiting for the runtime".into());
        }
        if is_gate_in_use && status.gate != "holding" && problems.is_empty() {
            problems.push("the gate holds no pod on this node".into());
        }
        let is_unprotected = matches!(&*status.erasures, "restored" | "unknown");
        let health = match (problems.is_empty(), is_unprotected) {
            (false, _) => "unhealthy",
            (true, true) => "unprotected",
            (true, false) => "ok",
        };
        problems.extend(is_unprotected.then_some(status.erasures_detail));
        Self {
            node,
            version: status.version,
            tier: status.tier,
            gate: status.gate,
            health,
            problems,
            starts: Some(status.starts),
        }
    }

    fn row(&self) -> Vec<String> {
        let late = |it: Starts| format!("{} of {}", it.late, it.late + it.early);
        output::cells(&[
            &self.node,
            &self.version,
            &self.tier,
            &self.gate,
            self.health,
            &self.starts.map_or(String::new(), late),
            &self.problems.join(" | "),
        ])
    }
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

    let answers = (cluster.ask_all(daemons, &["status"], |status: Status| status)).await;
    let mut statuses = answers.iter().flat_map(|(_, answer)| answer);
    let is_gate_in_use = statuses.any(|(it, _)| it.gate != "off");
    let mut lines = Vec::from_iter(answers.into_iter().map(|(node, answer)| match answer {
        Ok((status, _)) => Line::new(node, status, is_gate_in_use),
        Err(reason) => Line::without_status(node, "no-answer", reason),
    }));
    let bare = "it has no daemon; check the chart's nodeSelector, affinity and tolerations";
    for node in bare_nodes {
        lines.push(Line::without_status(node, "no-daemon", bare.into()));
    }
    lines.sort_by_cached_key(|line| (line.problems.is_empty(), line.node.clone()));
    match args.print.output {
        Format::Json => output::json(&lines)?,
        Format::Table => {
            let heading = [
                "NODE", "VERSION", "TIER", "GATE", "HEALTH", "LATE", "PROBLEM",
            ];
            output::table(&heading, lines.iter().map(Line::row))?;
        }
    }
    Ok(lines.iter().all(|line| line.problems.is_empty()))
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

    use super::*;

    #[test]
    fn a_daemon_is_ok_only_if_it_is_protected_and_holds_pods_where_others_do() {
        for (erasures, gate, is_gate_in_use, health) in [
            ("prevented", "off", false, "ok"),
            ("none", "holding", true, "ok"),
            ("restored", "off", false, "unprotected"),
            ("unknown", "holding", true, "unprotected"),
            ("prevented", "disconnected", true, "unhealthy"),
            ("prevented", "off", true, "unhealthy"),
        ] {
            let status = json!({
                "version": "1", "tier": "fentry", "ready": true, "problems": [], "gate": gate,
                "erasures": erasures, "erasuresDetail": "",
                "starts": {"early": 0, "late": 0, "unknown": 0},
            });
            let status = serde_json::from_value(status).unwrap();
            let line = Line::new("node".into(), status, is_gate_in_use);
            assert_eq!(
                (line.health, line.problems.is_empty()),
                (health, health == "ok")
            );
        }
    }
}
