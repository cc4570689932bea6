//! The values that fleets set on every chart.

use anyhow::{Result, ensure};
use serde_json::json;
use tools::chart::render;

use super::expect::expect;

pub fn check() -> Result<()> {
    names_and_labels_reach_every_object()?;
    only_references_name_the_namespace()
}

fn names_and_labels_reach_every_object() -> Result<()> {
    let on = json!({"enabled": true});
    let objects = render(&json!({
        "fullnameOverride": "ips",
        "namespaceOverride": "network",
        "commonLabels": {"team": "network"},
        "commonAnnotations": {"owner": "network"},
        "serviceAccount": {"name": "agent", "create": false},
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}},
        "gate": on,
        "monitoring": {"podMonitor": on, "alerts": on, "dashboard": on},
    }))?;
    for object in &objects.0 {
        let what = format!("{} {}", object["kind"], object["metadata"]["name"]);
        let pod = object["spec"]["template"].get("metadata");
        for metadata in [&object["metadata"]].into_iter().chain(pod) {
            expect(
                &format!("the label of {what}"),
                &metadata["labels"]["team"],
                "network",
            )?;
            let annotation = &metadata["annotations"]["owner"];
            expect(&format!("the annotation of {what}"), annotation, "network")?;
        }
        let namespace = object["metadata"].get("namespace");
        ensure!(
            namespace.is_none_or(|it| it == "network"),
            "{what} is in another namespace"
        );
        ensure!(
            object["metadata"]["name"] != "agent",
            "{what} was not to be made"
        );
    }

    let daemons = objects.get("DaemonSet")?;
    expect("the name", &daemons["metadata"]["name"], "ips")?;
    let rollout = &daemons["spec"]["updateStrategy"]["rollingUpdate"];
    expect("the rollout", rollout, json!({"maxUnavailable": 3}))?;
    // With only the end of such a name, the policies would confine other programs' accounts.
    let policy = objects.get("ValidatingAdmissionPolicy")?.to_string();
    ensure!(!policy.contains("endsWith"), "{policy}");

    objects.get("ResourceQuota")?;
    let in_kube_system = render(&json!({}))?;
    ensure!(
        in_kube_system.get("ResourceQuota").is_err(),
        "kube-system gets a quota"
    );
    Ok(())
}

/// Kustomize changes a reference's `namespace` field, but no variable, expression or selector.
fn only_references_name_the_namespace() -> Result<()> {
    let on = json!({"enabled": true});
    let objects = render(&json!({
        "namespaceOverride": "first-home",
        "followHostIP": true,
        "startupTaint": "wait",
        "gate": {"enabled": true, "strict": true},
        "monitoring": {"podMonitor": on, "alerts": on, "dashboard": on},
    }))?;
    for object in objects.0 {
        let rest = (object.to_string()).replace(r#""namespace":"first-home""#, "");
        let kind = &object["kind"];
        ensure!(!rest.contains("first-home"), "a {kind} could not be moved");
    }
    Ok(())
}
