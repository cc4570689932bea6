//! The startup taint, with the chart's own rights and policies.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::Result;
use lab::{Lab, Options, Pod, PodSpec, deploy, wait_until};
use serde_json::{Value, json};
use tools::chart::items;

use crate::daemonset_policies::{as_the_daemon, expect};

const KEY: &str = "ignore-taint.cluster-autoscaler.kubernetes.io/podip-observer";
const NODE: &str = "/api/v1/nodes/lab";

fn taint(lab: &Lab, taints: &[&str]) -> Result<String> {
    lab.kubectl(&[&["taint", "node", "lab"], taints].concat())
}

fn wait_taints(lab: &Lab, expected: &[&str]) -> Result<()> {
    wait_until(&format!("the taints {expected:?}"), || {
        let node = lab.api().get(NODE)?;
        let keys = items(&node["spec"]["taints"]).filter_map(|it| it["key"].as_str());
        Ok(BTreeSet::from_iter(keys) == BTreeSet::from_iter(expected.iter().copied()))
    })
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pods_wait_on_a_tainted_node_until_the_gate_holds_them() -> Result<()> {
    let lab = &Lab::start(Options::default())?;
    let ours = format!("{KEY}:NoSchedule");
    taint(lab, &["other:PreferNoSchedule", &ours])?;
    let pods = lab.namespace("waiting")?;
    pods.create(PodSpec::new("web"))?;

    let values = json!({
        "startupTaint": KEY,
        "gate": {"enabled": true, "timeout": "20s"},
        "runtime": {"cniConfDirectory": "/etc/cni/elsewhere"},
    });
    let release = deploy::install_unready(lab, &values)?;
    wait_until("the cause to be named", || {
        Ok(release
            .exec(&["status"])?
            .contains("holds no CNI configuration"))
    })?;
    wait_taints(lab, &[KEY, "other"])?;
    assert!(pods.get("web")?["spec"]["nodeName"].is_null());
    let mended_at = SystemTime::now();
    release.upgrade(&json!({"runtime": {"cniConfDirectory": ""}}))?;
    pods.wait_first("web", "run", Pod::is_running)?;
    assert!(pods.own_view("web")?.first_instruction > mended_at);
    let explained = release.exec(&["explain", &format!("{}/web", pods.name), "-o", "json"])?;
    assert_eq!(
        serde_json::from_str::<Value>(&explained)?[0]["gate"],
        "in-force"
    );

    // Others come while ours is being removed, each shifting its place.
    let mut expected = vec!["other".to_owned()];
    for n in 0..10 {
        for key in [KEY.to_owned(), format!("racing-{n}")] {
            let value = json!({"key": key, "effect": "PreferNoSchedule"});
            let add = json!([{"op": "add", "path": "/spec/taints/0", "value": value}]);
            wait_until("room for the taint", || {
                lab.api().patch(NODE, &add).map(|_| true)
            })?;
        }
        expected.insert(0, format!("racing-{n}"));
    }
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    wait_taints(lab, &expected)?;

    let daemon = as_the_daemon(lab, &release)?;
    lab.api()
        .create("/api/v1/nodes", &json!({"metadata": {"name": "other"}}))?;
    let only = "only remove its startup taint";
    for (node, patch, cause) in [
        (NODE, json!({"spec": {"taints": null}}), only),
        (NODE, json!({"spec": {"unschedulable": true}}), only),
        (NODE, json!({"metadata": {"labels": {"a": "b"}}}), only),
        ("/api/v1/nodes/other", json!({}), "its own node"),
    ] {
        expect(daemon.patch(node, &patch), Some(cause))?;
    }

    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/podip-observer";
    let mut rules = lab.api().get(role)?["rules"].take();
    for rule in rules
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter(|it| it["resources"][0] == "nodes")
    {
        rule["verbs"] = json!(["get", "list", "watch"]);
    }
    lab.api().patch(role, &json!({"rules": rules}))?;
    wait_until("the right to go", || {
        expect(daemon.patch(NODE, &json!({})), Some("cannot patch")).map(|()| true)
    })?;
    taint(lab, &[&ours])?;
    wait_until("the denial to be named", || {
        Ok(release
            .exec(&["status"])?
            .contains("cannot remove the taint"))
    })?;
    assert_eq!(release.metric("problem", &[("part", "taint")])?, 1.0);
    Ok(())
}
