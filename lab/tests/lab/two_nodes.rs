//! The chart on a cluster of two nodes.

use anyhow::{Context, Result, bail};
use lab::engines::Dial;
use lab::{Api, Lab, Options, Pod, PodSpec, Refusal, deploy, metric, wait_until};
use serde_json::json;
use tools::chart::NAMESPACE;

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
