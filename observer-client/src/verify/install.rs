//! The nodes to try, and how the daemon is set up there.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use observer_core::Namespaces;
use serde_json::Value;

use crate::{
    cluster::{CONTAINER, Cluster, DaemonPod, core_path, items, text},
    on_node::one_daemon_each,
    output, values,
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
    /// The gate is on, and heeds the annotation that names a pod's peers.
    pub awaits_peers: bool,
    pub settle: Duration,
    pub timeout: Duration,
    pub has_events_off: bool,
    /// The policy engine that the daemon has found on the clients' node, as `gate.engine` names it.
    pub found_engine: Option<String>,
    /// The one that the gate waits for.
    pub awaited_engine: Option<String>,
}

impl Settings {
    fn of(pod: &Value) -> Self {
        let flag = |name| flag(pod, name).unwrap_or_default().to_lowercase();
        let duration = |name| values::duration(&flag(name)).ok();
        let is_off = |name| matches!(&*flag(name), "off" | "false" | "no");
        let is_on = |name| !flag(name).is_empty() && !is_off(name);
        let is_gate_on = is_on("gate");
        let is_gate_strict = flag("gate") == "strict";
        let usual_timeout = Duration::from_secs(if is_gate_strict { 15 } else { 5 });
        Self {
            publish: Vec::from_iter(
                flag("publish")
                    .split_terminator(',')
                    .map(|it| it.trim().into()),
            ),
            is_gate_on,
            is_gate_strict,
            awaits_peers: is_gate_on && is_on("gate-await-peers"),
            settle: duration("gate-settle").unwrap_or_default(),
            timeout: duration("gate-timeout").unwrap_or(usual_timeout),
            has_events_off: is_off("events"),
            found_engine: None,
            awaited_engine: Some(flag("gate-engine"))
                .filter(|it| is_gate_on && !matches!(&**it, "" | "none")),
        }
    }

    /// The node's engine, unless the gate waits for it already.
    pub fn unawaited_engine(&self) -> Option<&str> {
        (self.found_engine.as_deref()).filter(|_| self.found_engine != self.awaited_engine)
    }
}

impl Install {
    pub async fn find(cluster: &Cluster, nodes: &[String]) -> Result<Self> {
        let daemons = choose(cluster, nodes).await?;
        let nodes = Vec::from_iter(daemons.iter().map(|it| it.node.clone()));
        let daemon = daemons.into_iter().next().context("no daemon")?;
        let DaemonPod {
            namespace, name, ..
        } = &daemon;
        let path = core_path(Some(namespace), &format!("pods/{name}"));
        let pod = cluster.find(&path).await?;
        let pod = pod.context("the daemon's pod is being replaced; wait for the rollout")?;
        let container = container(&pod).context("the daemon's pod has no daemon")?;
        let namespaces = |name| values::namespaces(flag(&pod, name).unwrap_or_default());
        let secrets = items(&pod["spec"]["imagePullSecrets"]);
        let mut install = Self {
            namespace: namespace.clone(),
            image: text(&container["image"]).into(),
            pull_secrets: secrets.map(|it| text(&it["name"]).into()).collect(),
            nodes,
            settings: Settings::of(&pod),
            included_namespaces: namespaces("include-namespaces")?,
            excluded_namespaces: namespaces("exclude-namespaces")?,
        };
        // The engine's name only improves the advice, so `verify` needs no right to exec.
        let answers = cluster.ask_all(vec![daemon], &["status"], |it: Value| it);
        for (node, answer) in answers.await {
            output::remark(match answer {
                Ok((status, _)) => note_engine(&mut install.settings, &node, &status),
                Err(reason) => format!(
                    "The advice will not name the policy engine, as the daemon on {node} cannot be asked: {reason}"
                ),
            });
        }
        Ok(install)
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

/// Keeps the engine that a daemon's status names, and returns what to say about it.
fn note_engine(settings: &mut Settings, node: &str, status: &Value) -> String {
    let found = &status["found"]["engine"];
    let Some(engine) = found["value"].as_str() else {
        return format!("The daemon on {node} names no policy engine that the gate can wait for");
    };
    settings.found_engine = Some(engine.into());
    let advice = match (settings.unawaited_engine(), &settings.awaited_engine) {
        (None, _) => "The gate waits for it".into(),
        (_, Some(other)) => format!("The gate waits for {other} instead; set gate.engine={engine}"),
        (_, None) => format!("The gate can wait for it, with gate.engine={engine}"),
    };
    let how = text(&found["how"]).trim_end_matches('.');
    format!("The policy engine on {node} is {engine} ({how}). {advice}")
}

/// Chooses the daemons of the trial's one or two nodes.
async fn choose(cluster: &Cluster, nodes: &[String]) -> Result<Vec<DaemonPod>> {
    ensure!(
        nodes.len() < 2 || (nodes.len() == 2 && nodes[0] != nodes[1]),
        "--nodes takes one node, or two different ones"
    );
    let mut chosen = Vec::new();
    for node in nodes {
        let daemon = one_daemon_each(cluster, Some(node)).await?.swap_remove(0);
        if let Some(outage) = &daemon.outage {
            bail!("node {node}: {outage}");
        }
        chosen.push(daemon);
    }
    if nodes.is_empty() {
        let mut daemons = one_daemon_each(cluster, None).await?;
        daemons.retain(|it| it.outage.is_none());
        ensure!(!daemons.is_empty(), "no daemon is running; fleet says why");
        for daemon in daemons {
            if chosen.len() < 2 && takes_any_pod(cluster, &daemon.node).await? {
                chosen.push(daemon);
            }
        }
    }
    ensure!(
        !chosen.is_empty(),
        "every node with a running daemon has a taint; name one with --nodes"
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

fn container(pod: &Value) -> Option<&Value> {
    items(&pod["spec"]["containers"]).find(|it| it["name"] == CONTAINER)
}

/// A flag's value in the daemon's container: from its arguments, or else from its environment.
fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let container = container(pod)?;
    let words = items(&container["args"]).flat_map(|it| text(it).splitn(2, '='));
    let argument = words
        .skip_while(|word| word.strip_prefix("--") != Some(name))
        .nth(1);
    let variable = format!("PODIP_OBSERVER_{}", name.to_uppercase().replace('-', "_"));
    let variable = items(&container["env"])
        .filter(|it| it["name"] == *variable)
        .last();
    argument
        .or_else(|| variable_value(pod, variable?))
        .map(str::trim)
}

/// The chart takes the gate's mode from a label of the pod.
fn variable_value<'a>(pod: &'a Value, variable: &'a Value) -> Option<&'a str> {
    variable["value"].as_str().or_else(|| {
        let path = text(&variable["valueFrom"]["fieldRef"]["fieldPath"]);
        let label = path.strip_prefix("metadata.labels['")?.strip_suffix("']")?;
        pod["metadata"]["labels"][label].as_str()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn charts_settings(gate: &str, engine: &str) -> Settings {
        let label = json!({"fieldRef": {"fieldPath": "metadata.labels['podip-observer/gate']"}});
        Settings::of(&json!({
            "metadata": {"labels": {"podip-observer/gate": gate}},
            "spec": {"containers": [{"name": "podip-observer", "env": [
                {"name": "PODIP_OBSERVER_GATE", "valueFrom": label},
                {"name": "PODIP_OBSERVER_GATE_ENGINE", "value": engine},
            ]}]},
        }))
    }

    #[test]
    fn the_gates_mode_is_read_from_the_label_that_the_chart_points_to() {
        for (label, mode) in [
            ("off", (false, false)),
            ("on", (true, false)),
            ("strict", (true, true)),
        ] {
            let settings = charts_settings(label, "none");
            assert_eq!((settings.is_gate_on, settings.is_gate_strict), mode);
        }
    }

    #[test]
    fn peers_are_awaited_only_if_both_the_gate_and_that_switch_are_on() {
        for (args, variable, is_awaited) in [
            ("--gate=on", "on", true),
            ("--gate=strict --gate-await-peers True", "off", true),
            ("--gate=on --gate-await-peers=no", "on", false),
            ("--gate=on", "", false),
            ("--gate=off", "on", false),
        ] {
            let pod = json!({"spec": {"containers": [{
                "name": "podip-observer",
                "args": Value::from_iter(args.split(' ')),
                "env": [{"name": "PODIP_OBSERVER_GATE_AWAIT_PEERS", "value": variable}],
            }]}});
            assert_eq!(Settings::of(&pod).awaits_peers, is_awaited, "{args}");
        }
    }

    #[test]
    fn the_engine_that_the_daemon_names_is_advised_unless_the_gate_waits_for_it() {
        let found = "kube-network-policies";
        let status = json!({"found": {"engine": {"value": found, "how": "its table is there"}}});
        for (gate, awaited, is_advised) in [
            ("on", "none", true),
            ("on", "calico", true),
            ("off", found, true),
            ("strict", found, false),
        ] {
            let mut settings = charts_settings(gate, awaited);
            let remark = note_engine(&mut settings, "a", &status);
            assert!(remark.contains("is kube-network-policies (its table is there)"));
            assert_eq!(remark.contains("gate.engine=kube-network-"), is_advised);
            assert_eq!(settings.unawaited_engine(), is_advised.then_some(found));
        }
        for status in [json!({}), json!({"found": {}}), json!([])] {
            let mut settings = charts_settings("on", "calico");
            assert!(note_engine(&mut settings, "a", &status).contains("names no"));
            assert_eq!(settings.unawaited_engine(), None);
        }
    }
}
