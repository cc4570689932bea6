//! The chart on a cluster of two nodes.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use lab::engines::{Dial, Engine};
use lab::{Api, Lab, NODE_IPV4, Options, Pod, PodSpec, Refusal, deploy, metric, wait_until};
use serde_json::json;
use tools::chart::{self, NAMESPACE};
use tools::image;

use crate::gate::cni_configuration;

const WEBHOOK: &str = "podip-observer-webhook";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_daemon_publishes_its_own_nodes_pods_and_cannot_write_the_others() -> Result<()> {
    let lab = Lab::start(Options {
        nodes: 2,
        ..Options::default()
    })?;
    let _release = deploy::install(&lab, &json!({}))?;
    let pods = lab.namespace("two-nodes")?;
    let (first, second) = (&lab, lab.second_node()?);
    for (name, node) in [("left", first), ("right", second)] {
        let server = PodSpec::new(name).script("exec httpd -f -p 8080");
        pods.create(server.held().on(node))?;
    }

    for (name, node, other) in [("left", first, "right"), ("right", second, "left")] {
        let ips = pods.own_view(name)?.ips;
        assert_eq!(ips.len(), 2);
        pods.wait_first(name, "show its IPs", |pod| pod.ips() == ips)?;
        for ip in &ips {
            let script = Dial::script("peer", ip, 8080);
            wait_until(&format!("pod {other} to reach {ip}"), || {
                let output = pods.exec(other, &["sh", "-c", &script])?;
                Ok(Dial::parse("peer", &output)?.connected())
            })?;
        }

        let daemon = as_the_daemon_of(node)?;
        let patch = json!({"status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}});
        let write =
            |pod| daemon.patch(&pods.path(&format!("pods/{pod}/status?dryRun=All")), &patch);
        wait_until("a write to the other node's pod to be refused", || {
            let Err(error) = write(other) else {
                bail!("it was accepted");
            };
            let refusal: Refusal = error.downcast()?;
            Ok(refusal.message.contains("its own node"))
        })?;
        write(name)?;

        // The nodes share a kernel, so this daemon's probes also saw the other node's pod start.
        let address = format!("{}:9784", node.identity().ips[0]);
        let (_, page) = node.netns().http_get(&address, "/metrics")?;
        assert_eq!(
            metric(&page, "writes_total", &[("outcome", "denied")])?,
            0.0
        );
    }
    Ok(())
}

/// A client with the token that kubelet mounted in the daemon's pod on `node`.
fn as_the_daemon_of(node: &Lab) -> Result<Api> {
    let selector = format!(
        "labelSelector=app.kubernetes.io/name=podip-observer&fieldSelector=spec.nodeName={}",
        node.identity().name
    );
    let mut pods = node
        .api()
        .list(&format!("/api/v1/namespaces/{NAMESPACE}/pods?{selector}"))?;
    let pod = Pod(pods.pop().context("the node has no daemon")?);
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", pod.uid());
    let token = node.run(&["sh", "-c", &format!("cat {volumes}/*projected/*/token")])?;
    Ok(node.api().with_token(&token))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn all_parts_work_when_kustomize_moves_them_to_a_default_deny_namespace() -> Result<()> {
    let lab = &Lab::start(Engine::KubeRouter.lab_options())?;
    let _engine = Engine::KubeRouter.start(lab)?;
    deploy::import_image(lab, image::NAME)?;
    let kubectl = |arguments: &[&str]| lab.kubectl(&[&["--namespace=net"], arguments].concat());
    kubectl(&["create", "namespace", "net"])?;
    deny_all_traffic(lab, "net")?;

    let overlay = write_overlay(lab)?;
    kubectl(&["apply", &format!("--kustomize={}", overlay.display())])?;
    let daemons = "daemonset/podip-observer";
    kubectl(&["rollout", "status", daemons, "--timeout=120s"])?;
    // The gate now holds the webhook's pod until it is policed, so none of its packets is early.
    kubectl(&["scale", "deployment", WEBHOOK, "--replicas=1"])?;
    wait_until("erasures to be prevented", || {
        let address = format!("{NODE_IPV4}:9784");
        let (_, page) = lab.netns().http_get(&address, "/metrics")?;
        Ok(metric(&page, "erasure_protection", &[("state", "prevented")])? == 1.0)
    })?;

    let flows = kubectl(&["get", "--raw=/metrics"])?;
    let ours = r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="podip-observer""#;
    assert!(flows.contains(ours), "no request matched the FlowSchema");

    let is_in_chain = |node| anyhow::Ok(cni_configuration(node)?.contains("gate.sock"));
    assert!(is_in_chain(lab)?);
    let off = r#"--patch={"data": {"gate": "off"}}"#;
    kubectl(&["patch", "configmap/podip-observer-gate", off])?;
    wait_until("the gate to leave the chain", || Ok(!is_in_chain(lab)?))
}

pub fn deny_all_traffic(lab: &Lab, namespace: &str) -> Result<()> {
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    lab.api()
        .create_network_policy(namespace, "default-deny", spec)
}

/// Its base is `deploy/`, with a manifest that has the gate, and the webhook on the second node.
fn write_overlay(lab: &Lab) -> Result<PathBuf> {
    let overlay = lab.path("overlay");
    let second = &lab.second_node()?.identity().name;
    let values = json!({
        "gate": {"enabled": true, "engine": "kube-router", "timeout": "20s"},
        "webhook": {"nodeSelector": {"kubernetes.io/hostname": second}},
    });
    deploy::write_kustomize_base(lab, &values, chart::NAMESPACE)?;
    let kustomization = json!({
        "namespace": "net",
        "resources": ["../base"],
        "replicas": [{"name": WEBHOOK, "count": 0}],
    });
    let file = overlay.join("kustomization.yaml");
    tools::write(&file, kustomization.to_string())?;
    Ok(overlay)
}
