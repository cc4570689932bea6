//! `status`, `list` and `check` with `--node`: the same commands, run in that node's daemon pod.

use anyhow::{Context, Result};
use clap::{Args, builder::BoolishValueParser};

use crate::{
    args::{Format, Kubectl, Print, with_longer_timeout},
    cluster::{Cluster, DaemonPod},
    output, values,
};

#[derive(Args, Clone)]
pub struct Node {
    /// Ask this node's daemon, through the apiserver
    #[arg(long = "node", value_name = "NAME", value_parser = values::node)]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    cluster: Kubectl,
    #[command(flatten)]
    pub print: Print,
}

#[derive(Args)]
pub struct Namespaces {
    /// Only pods in these namespaces
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = values::object_name)]
    namespace: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, value_parser = BoolishValueParser::new())]
    all_namespaces: bool,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub namespaces: Namespaces,
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    cluster: Kubectl,
    #[command(flatten)]
    pub print: Print,
}

#[derive(Args)]
#[group(skip)]
#[command(mut_arg("timeout", with_longer_timeout))]
pub struct Check {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    pub print: Print,
}

impl Namespaces {
    /// Empty means all. As with kubectl, `-A` outranks `-n`.
    pub fn names(&self) -> Vec<String> {
        let is_meant = |name: &&String| !name.is_empty() && !self.all_namespaces;
        let names = self.namespace.iter().filter(is_meant);
        names.cloned().collect()
    }
}

impl Status {
    pub async fn run(&self) -> Result<bool> {
        relay(&self.node, &self.cluster, &["status"], self.print).await
    }
}

impl List {
    pub async fn run(&self) -> Result<bool> {
        let namespaces = format!("--namespace={}", self.namespaces.names().join(","));
        relay(
            &self.node,
            &self.cluster,
            &["list", &namespaces],
            self.print,
        )
        .await
    }
}

impl Check {
    pub async fn run(&self) -> Result<bool> {
        relay(&self.node, &self.cluster, &["check"], self.print).await
    }
}

/// The daemon of one node or of each, by the node's name, and never none. In a rollout a node can
/// have two, and then the one that runs is meant.
pub(crate) async fn one_daemon_each(
    cluster: &Cluster,
    node: Option<&str>,
) -> Result<Vec<DaemonPod>> {
    let mut daemons = cluster.daemons(node).await?;
    daemons.sort_by_cached_key(|it| (it.node.clone(), it.outage.is_some()));
    daemons.dedup_by(|one, other| one.node == other.node);
    Ok(daemons)
}

/// One line for all the nodes that did not answer. It takes each one's name and the reason.
pub(crate) fn summarize(failures: &[(String, String)]) -> Option<String> {
    let (node, reason) = failures.iter().min()?;
    Some(match failures.len() - 1 {
        0 => format!("node {node}: {reason}"),
        others => format!("node {node}: {reason} (and {others} more gave no answer)"),
    })
}

async fn relay(node: &Node, kubectl: &Kubectl, command: &[&str], print: Print) -> Result<bool> {
    let node = (node.name.as_deref()).context("name a node with --node; fleet lists them all")?;
    let cluster = Cluster::connect(kubectl).await?;
    let daemons = one_daemon_each(&cluster, Some(node)).await?;
    let format = match print.output {
        Format::Table => "--output=table",
        Format::Json => "--output=json",
    };
    let command = [command, &[format]].concat();
    let answer = cluster.exec(&daemons[0], &command).await;
    let answer = answer.with_context(|| format!("node {node}"))?;
    answer.remarks.lines().for_each(output::remark);
    output::line(answer.printed.trim_end())?;
    Ok(answer.has_succeeded)
}
