//! What can be checked in `deploy/` without a cluster.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::{helm, items, path, render};
use tools::{image, progress, run};

use super::expect::expect;
use super::{
    fleet_checks, gate_checks, manifests, monitoring_checks, policy_checks, refusal_checks,
    value_checks,
};

pub fn check() -> Result<()> {
    progress("checking the chart, the manifests and the alerts");
    run(Command::new(helm()?)
        .args(["lint", "--strict"])
        .arg(path("chart")))?;
    check_versions()?;
    value_checks::check()?;
    refusal_checks::check()?;
    presets_change_nothing()?;
    values_reach_the_daemon()?;
    only_the_folders_of_our_sockets_are_mounted()?;
    the_gate_has_its_namespaces_and_no_job()?;
    gate_checks::check()?;
    policy_checks::check()?;
    fleet_checks::check()?;
    every_value_is_documented()?;
    monitoring_checks::check()
}

fn pod_spec(values: &Value) -> Result<Value> {
    Ok(render(values)?.get("DaemonSet")?["spec"]["template"]["spec"].clone())
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list)
        .find(|item| item["name"] == name)
        .unwrap_or(&Value::Null)
}

pub fn read_yaml(relative: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(path(
        relative,
    ))?)?)
}

/// The chart, its image and the manifests all have the daemon's version.
pub fn check_versions() -> Result<()> {
    let chart = read_yaml("chart/Chart.yaml")?;
    for field in ["version", "appVersion"] {
        expect(
            &format!("{field} in Chart.yaml"),
            &chart[field],
            env!("CARGO_PKG_VERSION"),
        )?;
    }
    manifests::check_drift()?;
    let image = &pod_spec(&json!({}))?["containers"][0]["image"];
    expect("the chart's default image", image, image::NAME)
}

fn presets_change_nothing() -> Result<()> {
    let usual = pod_spec(&json!({}))?;
    for preset in ["containerd", "k3s", "rke2", "k0s", "microk8s", "crio"] {
        let runtime = json!({"preset": preset, "netnsDirectory": "/run/netns"});
        let pod = pod_spec(&json!({"runtime": runtime}))?;
        expect(&format!("the pod for {preset}"), &pod, usual.clone())?;
    }
    Ok(())
}

fn values_reach_the_daemon() -> Result<()> {
    let digest = format!("sha256:{}", "a".repeat(64));
    let pod = pod_spec(&json!({
        "image": {"repository": "registry.example/observer", "digest": digest},
        "publish": ["auto", "aws"],
        "writeAfter": "set-up",
        "includeNamespaces": ["shop"],
        "excludeNamespaces": ["ci", "123"],
        "runtime": {"socket": "/run/mine/cri.sock", "cniBinDirectory": "/cni/", "hostRoot": "/$(HOST)"},
        "kernel": {"btfFile": "/opt/vmlinux"},
        "apiserver": {"url": "https://[fd00::1]:6443", "writeBurst": 1_000_000},
        "socket": {"groupID": 0},
        "listen": {"address": "::1", "port": 9999},
        "security": {"privileged": false, "capabilities": ["BPF"]},
        "extraArgs": ["--nice=0"],
        "extraEnv": [{"name": "PODIP_OBSERVER_RESYNC_INTERVAL", "value": "1m"}],
    }))?;
    let container = &pod["containers"][0];
    for (flag, wanted) in [
        ("PUBLISH", "auto,aws"),
        ("WRITE_AFTER", "set-up"),
        ("EXCLUDE_NAMESPACES", "ci,123"),
        ("INCLUDE_NAMESPACES", "shop"),
        ("CRI_SOCKET", "/run/mine/cri.sock"),
        ("CNI_BIN_DIR", "/cni"),
        // Kubelet makes one $ of two, and expands nothing there.
        ("HOST_ROOT", "/$$(HOST)"),
        ("BTF", "/opt/vmlinux"),
        ("APISERVER", "https://[fd00::1]:6443"),
        // Helm prints a large number as 1e+06, and takes 0 for unset, unless told not to.
        ("WRITE_BURST", "1000000"),
        ("SOCKET_GROUP", "0"),
        ("LISTEN", "[::1]:9999"),
        ("RESYNC_INTERVAL", "1m"),
    ] {
        let variable = format!("PODIP_OBSERVER_{flag}");
        expect(
            &variable,
            &named(&container["env"], &variable)["value"],
            wanted,
        )?;
    }
    expect(
        "the image",
        &container["image"],
        format!("registry.example/observer@{digest}"),
    )?;
    expect("the arguments", &container["args"], ["run", "--nice=0"])?;
    expect(
        "the probe's host",
        &container["readinessProbe"]["httpGet"]["host"],
        "::1",
    )?;
    let capabilities = &container["securityContext"]["capabilities"]["add"];
    let wanted = ["BPF", "SYS_PTRACE", "CHOWN"];
    expect("the capabilities", capabilities, wanted)
}

fn only_the_folders_of_our_sockets_are_mounted() -> Result<()> {
    let (feed, gate) = ("/run/podip-observer", "/run/podip-observer-gate");
    for (values, wanted) in [
        (json!({"kernel": {"btfFile": "/vmlinux"}}), &[feed][..]),
        (
            json!({"gate": {"enabled": true, "engine": "calico"}}),
            &[feed, gate],
        ),
    ] {
        let pod = pod_spec(&values)?;
        let folders = items(&pod["volumes"]).map(|it| it["hostPath"]["path"].clone());
        expect(
            &format!("the volumes for {values}"),
            &folders.collect(),
            wanted,
        )?;
    }
    Ok(())
}

fn the_gate_has_its_namespaces_and_no_job() -> Result<()> {
    let gate = json!({"enabled": true, "strict": true, "lenientNamespaces": ["dns"]});
    let objects = render(&json!({"gate": gate}))?;
    ensure!(
        objects.get("Job").is_err(),
        "kubectl would run the uninstall hook at once"
    );
    let pod = &objects.get("DaemonSet")?["spec"]["template"]["spec"];
    let variables = &pod["containers"][0]["env"];
    expect(
        "the lenient namespaces",
        &named(variables, "PODIP_OBSERVER_GATE_LENIENT_NAMESPACES")["value"],
        "dns,$(POD_NAMESPACE)",
    )
}

fn every_value_is_documented() -> Result<()> {
    /// The dotted names of the values. Objects that Kubernetes defines count as one value.
    fn value_names(schema: &Value, prefix: &str) -> Vec<String> {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let names = properties.flat_map(|(name, schema)| match name.as_str() {
            "global" | "enabled" if prefix.is_empty() => Vec::new(),
            _ if name == "resources" || schema["properties"].is_null() => {
                vec![format!("{prefix}{name}")]
            }
            _ => value_names(schema, &format!("{prefix}{name}.")),
        });
        names.collect()
    }

    let schema = serde_json::from_slice(&fs::read(path("chart/values.schema.json"))?)?;
    let page = fs::read_to_string(path("chart/README.md"))?;
    for name in value_names(&schema, "") {
        let is_described = page.contains(&format!("`{name}`"));
        ensure!(
            is_described,
            "the chart's README does not describe `{name}`"
        );
    }
    Ok(())
}
