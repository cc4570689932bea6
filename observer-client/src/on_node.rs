//! `status`, `list` and `check` with `--node`: the same commands, run in that node's daemon pod.

use anyhow::{Context, Result};
use clap::Args;

use crate::{
    args::{Format, Kubectl, Print, with_longer_timeout},
    cluster::Cluster,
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
    /// Empty means all.
    pub fn names(&self) -> Vec<String> {
        let names = self.namespace.iter().filter(|name| !name.is_empty());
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

async fn relay(node: &Node, kubectl: &Kubectl, command: &[&str], print: Print) -> Result<bool> {
    let node = (node.name.as_deref()).context("name a node with --node; fleet lists them all")?;
    let cluster = Cluster::connect(kubectl).await?;
    let daemons = cluster.daemons(Some(node)).await?;
    let daemon = daemons.iter().min_by_key(|it| it.outage.is_some());
    let format = match print.output {
        Format::Table => "--output=table",
        Format::Json => "--output=json",
    };
    let command = [command, &[format]].concat();
    let answer = cluster.exec(daemon.context("no daemon")?, &command).await;
    let answer = answer.with_context(|| format!("node {node}"))?;
    answer.remarks.lines().for_each(output::remark);
    output::line(answer.printed.trim_end())?;
    Ok(answer.has_succeeded)
}
