//! The nodes to try, and how the daemon is set up there.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::ListParams;
use observer_core::Namespaces;
use serde_json::Value;

use crate::{
    cluster::{CONTAINER, Cluster, DaemonPod, core_path, items, text},
    values,
};

pub struct Install {
    /// The trial's nodes. The clients run on the first.
    pub nodes: Vec<String>,
    pub namespace: String,
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub settings: Settings,
    included_namespaces: Namespaces,
    excluded_namespaces: Namespaces,
}

#[derive(Default)]
pub struct Settings {
    pub publish: Vec<String>,
    pub is_gate_on: bool,
    pub is_gate_strict: bool,
    pub settle: Duration,
    pub timeout: Duration,
    /// A policy engine on the clients' node that the gate supports but is not configured to wait
    /// for.
    pub unused_engine: Option<&'static str>,
}

impl Install {
    pub async fn find(cluster: &Cluster, nodes: &[String]) -> Result<Self> {
        let daemons = choose(cluster, nodes).await?;
        let DaemonPod {
            namespace,
            name,
            node,
            ..
        } = &daemons[0];
        let path = core_path(Some(namespace), &format!("pods/{name}"));
        let pod = cluster.find(&path).await?;
        let pod = pod.context("the daemon's pod is being replaced; wait for the rollout")?;
        let container = items(&pod["spec"]["containers"]).find(|it| it["name"] == CONTAINER);
        let container = container.context("the daemon's pod has no daemon")?;

        let flag = |name| flag(container, name).unwrap_or_default().to_lowercase();
        let duration = |name| values::duration(&flag(name)).ok();
        let has_engine = !matches!(&*flag("gate-engine"), "" | "none");
        let settings = Settings {
            publish: Vec::from_iter(
                flag("publish")
                    .split_terminator(',')
                    .map(|it| it.trim().into()),
            ),
            is_gate_on: !matches!(&*flag("gate"), "" | "off" | "false" | "no"),
            is_gate_strict: flag("gate") == "strict",
            settle: duration("gate-settle").unwrap_or_default(),
            timeout: duration("gate-timeout").unwrap_or(Duration::from_secs(5)),
            unused_engine: engine_on(cluster, node).await.filter(|_| !has_engine),
        };
        let secrets = items(&pod["spec"]["imagePullSecrets"]);
        Ok(Self {
            namespace: namespace.clone(),
            image: text(&container["image"]).into(),
            pull_secrets: secrets.map(|it| text(&it["name"]).into()).collect(),
            nodes: daemons.into_iter().map(|it| it.node).collect(),
            settings,
            included_namespaces: values::namespaces(&flag("include-namespaces"))?,
            excluded_namespaces: values::namespaces(&flag("exclude-namespaces"))?,
        })
    }

    /// Fails for a namespace that the daemons leave out, where the trial would blame the engine for
    /// kubelet's delay.
    pub fn ensure_publishes_in(&self, namespace: &str) -> Result<()> {
        ensure!(
            self.included_namespaces.includes(namespace)
                && !self.excluded_namespaces.contains(namespace),
            "the daemons leave out the namespace {namespace}; name one that they publish with --namespace, \
             or change includeNamespaces or excludeNamespaces"
        );
        Ok(())
    }
}

/// Chooses the daemons of the trial's one or two nodes.
async fn choose(cluster: &Cluster, nodes: &[String]) -> Result<Vec<DaemonPod>> {
    ensure!(
        nodes.len() < 2 || (nodes.len() == 2 && nodes[0] != nodes[1]),
        "--nodes takes one node, or two different ones"
    );
    let mut chosen = Vec::new();
    for node in nodes {
        let daemon = cluster.daemons(Some(node)).await?.swap_remove(0);
        if let Some(outage) = &daemon.outage {
            bail!("node {node}: {outage}");
        }
        chosen.push(daemon);
    }
    if nodes.is_empty() {
        let mut daemons = cluster.daemons(None).await?;
        daemons.sort_by(|one, other| one.node.cmp(&other.node));
        daemons.dedup_by(|one, other| one.node == other.node);
        for daemon in daemons.into_iter().filter(|it| it.outage.is_none()) {
            if chosen.len() < 2 && takes_any_pod(cluster, &daemon.node).await? {
                chosen.push(daemon);
            }
        }
    }
    ensure!(
        !chosen.is_empty(),
        "no node without taints has a running daemon; name one with --nodes, or see fleet"
    );
    Ok(chosen)
}

/// Whether the node has no taint that repels pods. Cordoned, unready and control-plane nodes have
/// one.
async fn takes_any_pod(cluster: &Cluster, node: &str) -> Result<bool> {
    let node = cluster.find(&format!("/api/v1/nodes/{node}")).await?;
    Ok(node.is_some_and(|node| {
        items(&node["spec"]["taints"]).all(|taint| taint["effect"] == "PreferNoSchedule")
    }))
}

/// A flag's value in the daemon's container: from its arguments, or else from its environment.
fn flag<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let words = items(&container["args"]).flat_map(|it| text(it).splitn(2, '='));
    let argument = words
        .skip_while(|word| word.strip_prefix("--") != Some(name))
        .nth(1);
    let variable = format!("PODIP_OBSERVER_{}", name.to_uppercase().replace('-', "_"));
    let variable = items(&container["env"])
        .filter(|it| it["name"] == *variable)
        .last();
    argument
        .or(variable.map(|it| text(&it["value"])))
        .map(str::trim)
}

/// Finds the node's policy engine by the labels in the engines' own manifests. It only improves the
/// advice, so an error counts as no engine.
async fn engine_on(cluster: &Cluster, node: &str) -> Option<&'static str> {
    let params = ListParams::default()
        .labels("k8s-app in (kube-router,calico-node)")
        .fields(&format!("spec.nodeName={node}"));
    let pods = cluster.list_metadata("/api/v1/pods", params).await.ok()?;
    match text(&pods.first()?["metadata"]["labels"]["k8s-app"]) {
        "kube-router" => Some("kube-router"),
        _ => Some("calico"),
    }
}
