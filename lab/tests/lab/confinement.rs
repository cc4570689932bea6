//! The protections hold under other names, and the daemon notices when one is gone or in its way.

use anyhow::Result;
use lab::{Lab, NODE_IPV4, Options, Setting, deploy, metric, wait_until};
use serde_json::json;
use tools::chart::{self, NAME};
use tools::{image, run};

use crate::daemonset_policies::expect;

const DAEMONSET: &str = "daemonset/podip-observer";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn another_namespace_or_release_name_is_confined_and_protected_and_says_when_not() -> Result<()> {
    let lab = &Lab::start(Options::default())?;
    deploy::import_image(lab, image::NAME)?;
    let kubectl = |arguments: &[&str]| lab.kubectl(&[&["--namespace=net"], arguments].concat());
    let http = |route| lab.netns().http_get(&format!("{NODE_IPV4}:9784"), route);
    let is_confined_and_protected = || {
        lab.await_policies()?;
        kubectl(&["rollout", "status", DAEMONSET, "--timeout=120s"])?;
        wait_until("erasures to be prevented", || {
            Ok(metric(
                &http("/metrics")?.1,
                "erasure_protection",
                &[("state", "prevented")],
            )? == 1.0)
        })?;
        let pod = kubectl(&["get", "pods", "-o=jsonpath={.items[0].metadata.name}"])?;
        let account = lab.api().with_token(&kubectl(&["create", "token", NAME])?);
        let relabel = json!({"metadata": {"labels": {"app": "db"}}});
        let path = format!("/api/v1/namespaces/net/pods/{pod}/status?dryRun=All");
        expect(
            account.patch(&path, &relabel),
            Some("podip-observer-confine"),
        )?;
        kubectl(&["exec", DAEMONSET, "--", NAME, "check"]).map(drop)
    };
    kubectl(&["create", "namespace", "net"])?;

    let folder = lab.path("kustomized");
    let kustomization = json!({"namespace": "net", "resources": ["base.yaml"]});
    tools::write(
        &folder.join("kustomization.yaml"),
        kustomization.to_string(),
    )?;
    std::fs::copy(chart::path("podip-observer.yaml"), folder.join("base.yaml"))?;
    let kustomized = format!("--kustomize={}", folder.display());
    kubectl(&["apply", &kustomized])?;
    is_confined_and_protected()?;
    kubectl(&["delete", &kustomized, "--cascade=foreground"])?;

    let install = ["install", "early", "--namespace=net"];
    run(lab
        .command(chart::helm()?)
        .args(install)
        .arg(chart::path("chart")))?;
    is_confined_and_protected()?;

    kubectl(&[
        "delete",
        "validatingadmissionpolicybinding/podip-observer-confine",
    ])?;
    wait_until("the daemon to be not ready", || {
        let (code, cause) = http("/readyz")?;
        Ok(code == 503 && cause.contains("is not confined"))
    })?;
    let check = ["-n=net", "exec", DAEMONSET, "--", NAME, "check"];
    let checked = lab.command("kubectl").args(check).output()?;
    let findings = String::from_utf8(checked.stdout)?;
    assert!(
        !checked.status.success() && findings.contains("is not confined"),
        "{findings}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_cure_for_a_rule_that_relabels_nodes_lets_the_taint_go() -> Result<()> {
    const KEY: &str = "lab/podip-observer";
    let lab = &Lab::start(Setting::Current.of(Options::default()))?;
    let group = "admissionregistration.k8s.io/v1";
    let relabel_unless = |user: &str| {
        let label = "[JSONPatch{op: 'add', path: '/metadata/labels/seen', value: oldObject.metadata.resourceVersion}]";
        let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
        let policy = json!({"apiVersion": group, "kind": "MutatingAdmissionPolicy", "spec": {
            "reinvocationPolicy": "Never",
            "matchConstraints": {"resourceRules": [nodes]},
            "matchConditions": [{"name": "user", "expression": format!("request.userInfo.username != '{user}'")}],
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": label}}],
        }});
        lab.api().apply(
            &format!("/apis/{group}/mutatingadmissionpolicies/relabel"),
            &policy,
        )
    };
    relabel_unless("nobody")?;
    let binding = json!({"metadata": {"name": "relabel"}, "spec": {"policyName": "relabel"}});
    lab.api().create(
        &format!("/apis/{group}/mutatingadmissionpolicybindings"),
        &binding,
    )?;
    let release = deploy::install(lab, &json!({"startupTaint": KEY}))?;

    // Only now, since a daemon can be at work before the chart's policies are in force.
    lab.kubectl(&["taint", "node", "lab", &format!("{KEY}:NoSchedule")])?;
    wait_until("the cure to be named", || {
        let status = release.exec(&["status"])?;
        Ok(status.contains("exempt the daemon's service account from that rule"))
    })?;
    relabel_unless("system:serviceaccount:kube-system:podip-observer")?;
    wait_until("the taint to go", || {
        Ok(lab.api().get("/api/v1/nodes/lab")?["spec"]["taints"].is_null())
    })
}
