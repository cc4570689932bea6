//! `lookup`: the pod that has an IP, from one node's daemon or from all.

use std::{net::IpAddr, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::Args;
use observer_core::parse_ip;
use serde_json::Value;

use crate::{
    args::{Format, Kubectl, Print},
    cluster::{Cluster, items, text},
    on_node::{self, Namespaces, Node},
    output, values,
};

pub const ABOUT: &str = "Print the pod that has an IP; exits with 1 if none has";
const ON_THIS_NODE: &str = "on this node";

#[derive(Args)]
pub struct Lookup {
    /// An IPv4 or IPv6 address; a prefix length is ignored
    #[arg(value_parser = parse_ip)]
    pub ip: IpAddr,
    /// How long to wait for the IP to get an owner, up to 60s
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    pub wait: Duration,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    pub print: Print,
}

impl Lookup {
    pub fn covers(&self, namespace: &str) -> bool {
        let wanted = self.namespaces.names();
        wanted.is_empty() || wanted.iter().any(|it| it == namespace)
    }

    /// What to say on a node whose daemon knows no such pod.
    pub fn absence_here(&self) -> String {
        self.absence(ON_THIS_NODE)
    }

    fn absence(&self, place: &str) -> String {
        match self.namespaces.names().is_empty() {
            true => no_pod(place, self.ip),
            false => no_pod("in those namespaces", self.ip),
        }
    }
}

fn no_pod(place: &str, ip: IpAddr) -> String {
    format!("no pod {place} has {ip}")
}

pub async fn run(args: &Lookup) -> Result<bool> {
    let node = args.node.name.as_deref();
    ensure!(
        args.wait.is_zero() || node.is_some(),
        "--wait waits on one node; name it with --node"
    );
    let mut kubectl = args.cluster.clone();
    kubectl.access.lengthen_timeout(args.wait);
    let cluster = Cluster::connect(&kubectl).await?;
    let daemons = on_node::one_daemon_each(&cluster, node).await?;
    let ip = args.ip.to_string();
    let wait = format!("--wait={}", args.wait.as_secs_f64());
    let command = ["lookup", &ip, &wait];
    let answers = cluster.ask_all(daemons, &command, |it: Value| it).await;

    let (mut owners, mut failures) = (Vec::new(), Vec::new());
    for (node, answer) in answers {
        match answer {
            Ok((mut record, _)) if args.covers(text(&record["namespace"])) => {
                if let Some(fields) = record.as_object_mut() {
                    fields.insert("node".into(), node.into());
                }
                owners.push(record);
            }
            Ok(_) => {}
            // A daemon that knows no such pod prints nothing, and only says so.
            Err(reason) if reason == no_pod(ON_THIS_NODE, args.ip) => {}
            Err(reason) => failures.push((node, reason)),
        }
    }
    match (on_node::summarize(&failures), owners.is_empty()) {
        (Some(failure), true) => bail!("cannot tell who has {ip}: {failure}"),
        (Some(failure), false) => output::remark(format_args!("warning: {failure}")),
        (None, true) => {
            let place = node.map_or("on a node with a daemon".into(), |it| {
                format!("on node {it}")
            });
            output::remark(args.absence(&place));
            return Ok(false);
        }
        (None, false) => {}
    }
    match args.print.output {
        Format::Json => owners.iter().try_for_each(output::json)?,
        Format::Table => {
            let heading = ["NODE", "NAMESPACE", "NAME", "IPS", "STATE"];
            output::table(&heading, owners.iter().map(row))?;
        }
    }
    Ok(true)
}

fn row(record: &Value) -> Vec<String> {
    let ips = Vec::from_iter(items(&record["ips"]).map(text)).join(",");
    let [node, namespace, name, state] =
        ["node", "namespace", "name", "state"].map(|field| text(&record[field]));
    output::cells(&[node, namespace, name, &ips, state])
}
