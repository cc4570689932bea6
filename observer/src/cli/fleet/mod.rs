//! `fleet`: a line for each node's daemon, the unhealthy first.

mod cluster;
mod daemon_pod;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::cluster::{Cluster, has_kubeconfig};
use super::{
    args::{Fleet, Format},
    output,
};

/// What `status -o json` prints. Older daemons lack some of it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    version: String,
    tier: String,
    ready: bool,
    gate: String,
    problems: Vec<String>,
    starts: Option<Starts>,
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
    fn new(node: String, answer: Result<Status, String>) -> Self {
        let mut status = match answer {
            Ok(status) => status,
            Err(reason) => {
                return Self {
                    node,
                    health: "no-answer",
                    problems: vec![reason],
                    ..Self::default()
                };
            }
        };
        if !status.ready && status.problems.is_empty() {
            status.problems.push("waiting for the runtime".into());
        }
        Self {
            node,
            version: status.version,
            tier: status.tier,
            gate: status.gate,
            health: if status.problems.is_empty() {
                "ok"
            } else {
                "unhealthy"
            },
            problems: status.problems,
            starts: status.starts,
        }
    }

    fn row(&self) -> Vec<String> {
        let late = |it: Starts| format!("{} of {}", it.late, it.late + it.early);
        let (late, problems) = (
            self.starts.map_or(String::new(), late),
            self.problems.join(" | "),
        );
        output::cells(&[
            &self.node,
            &self.version,
            &self.tier,
            &self.gate,
            self.health,
            &late,
            &problems,
        ])
    }
}

pub async fn run(Fleet { mut cluster, print }: Fleet) -> Result<bool> {
    cluster.daemon_namespace = cluster.daemon_namespace.or(cluster.namespace.take());
    let cluster = Cluster::connect(&cluster).await?;
    let daemons = cluster.daemons(None).await?;
    let answers = cluster
        .ask_all(daemons, &["status"], |status: Status| status)
        .await;
    let lines = answers
        .into_iter()
        .map(|(node, answer)| Line::new(node, answer.map(|it| it.0)));
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_cached_key(|line| (line.problems.is_empty(), line.node.clone()));
    match print.output {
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
