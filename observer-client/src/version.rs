//! `version`: this program's version and the daemons', as `kubectl version` gives the server's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use clap::{Args, builder::BoolishValueParser};
use serde_json::{Value, json};

use crate::{
    args::{Format, Kubectl, Print},
    cluster::{Cluster, text},
    on_node, output,
};

pub const ABOUT: &str = "Print the version of this program, and those of the cluster's daemons";
const OWN: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
pub struct Version {
    /// Print only this program's version, and ask no cluster
    #[arg(long, value_parser = BoolishValueParser::new(), num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub client: bool,
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    print: Print,
}

type NodesByVersion = BTreeMap<String, BTreeSet<String>>;

/// Like kubectl, it prints what it knows before it fails.
pub async fn run(args: &Version) -> Result<bool> {
    let mut daemons = NodesByVersion::new();
    let asked = match args.client {
        true => Ok(()),
        false => ask_daemons(&args.cluster, &mut daemons).await,
    };
    match args.print.output {
        Format::Json => {
            let mut versions = json!({"clientVersion": {"version": OWN}});
            if !daemons.is_empty() {
                let entry = |(version, nodes)| json!({"version": version, "nodes": nodes});
                versions["daemonVersions"] = daemons.into_iter().map(entry).collect();
            }
            output::json(&versions)?;
        }
        Format::Table => {
            output::line(format!("Client Version: {OWN}"))?;
            for (version, nodes) in daemons {
                let nodes = output::count_of_nodes(nodes.len());
                output::line(format!("Daemon Version: {version} ({nodes})"))?;
            }
        }
    }
    asked.map(|()| true)
}

async fn ask_daemons(kubectl: &Kubectl, versions: &mut NodesByVersion) -> Result<()> {
    let cluster = Cluster::connect(kubectl).await?;
    let daemons = on_node::one_daemon_each(&cluster, None).await?;
    let version = |status: Value| text(&status["version"]).to_owned();
    let mut failures = Vec::new();
    for (node, answer) in cluster.ask_all(daemons, &["status"], version).await {
        match answer {
            Ok((version, _)) => _ = versions.entry(version).or_default().insert(node),
            Err(reason) => failures.push((node, reason)),
        }
    }
    match on_node::summarize(&failures) {
        Some(failure) => bail!("{failure}"),
        None => Ok(()),
    }
}
