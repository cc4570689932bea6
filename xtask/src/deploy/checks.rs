//! What can be checked in `deploy/` without a cluster.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::{helm, items, path, render, template};
use tools::{image, progress, run};

use super::expect::expect;
use super::{fleet_checks, manifests, monitoring_checks, policy_checks};

pub fn check() -> Result<()> {
    progress("checking the chart, the manifests and the alerts");
    run(Command::new(helm()?)
        .args(["lint", "--strict"])
        .arg(path("chart")))?;
    check_versions()?;
    bad_values_are_refused_by_name()?;
    presets_change_nothing()?;
    values_reach_the_daemon()?;
    only_the_folders_of_our_sockets_are_mounted()?;
    the_gate_has_its_namespaces_and_no_job()?;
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

fn bad_values_are_refused_by_name() -> Result<()> {
    let monitored = json!({"podMonitor": {"enabled": true}});
    for (values, cause) in [
        (json!({"pubish": ["status"]}), "pubish"),
        (json!({"policies": {"keepEarlyIp": true}}), "keepEarlyIp"),
        (json!({"publish": []}), "/publish"),
        (json!({"publish": ["cilium"]}), "/publish/0"),
        (json!({"publish": "status"}), "/publish"),
        (json!({"writeAfter": "setup"}), "/writeAfter"),
        (json!({"gate": {"timeout": "soon"}}), "/gate/timeout"),
        (
            json!({"startupTaint": "key=value:NoSchedule"}),
            "/startupTaint",
        ),
        (
            json!({"gate": {"enabled": true, "settle": "5s"}}),
            "gate.settle must be shorter",
        ),
        (
            json!({"gate": {"enabled": true, "settle": "1.5s", "timeout": "1200ms"}}),
            "gate.settle must be shorter",
        ),
        (
            json!({"publish": ["none"], "gate": {"enabled": true}}),
            "nothing to wait for",
        ),
        (
            json!({"gate": {"enabled": true, "timeout": "21s"}}),
            "at most 20s",
        ),
        (
            json!({"publish": ["annotation"], "gate": {"enabled": true, "engine": "kube-router"}}),
            "must include status",
        ),
        (
            json!({"excludeNamespaces": ["ci"], "gate": {"enabled": true, "strict": true}}),
            "gate.lenientNamespaces",
        ),
        (
            json!({"policies": {"keepEarlyIP": "false"}}),
            "/policies/keepEarlyIP",
        ),
        (
            json!({"excludeNamespaces": ["a,b"]}),
            "/excludeNamespaces/0",
        ),
        (json!({"runtime": {"preset": "docker"}}), "/runtime/preset"),
        (
            json!({"runtime": {"socket": "unix:///run/a/b.sock"}}),
            "/runtime/socket",
        ),
        (
            json!({"runtime": {"socket": "/cri.sock"}}),
            "/runtime/socket",
        ),
        (
            json!({"kernel": {"ringSizeKiB": 1000}}),
            "/kernel/ringSizeKiB",
        ),
        (
            json!({"apiserver": {"url": "10.0.0.1:6443"}}),
            "/apiserver/url",
        ),
        (json!({"apiserver": {"writeQPS": 0}}), "/apiserver/writeQPS"),
        (json!({"socket": {"groupID": "docker"}}), "/socket/groupID"),
        (json!({"listen": {"port": 70000}}), "/listen/port"),
        (
            json!({"listen": {"address": "localhost"}}),
            "/listen/address",
        ),
        (json!({"image": {"digest": "latest"}}), "/image/digest"),
        (
            json!({"updateStrategy": {"maxUnavailable": 0}}),
            "/updateStrategy/maxUnavailable",
        ),
        (
            json!({"publish": ["none", "status"]}),
            "none cannot be combined",
        ),
        (
            json!({"publish": ["none"], "followHostIP": true}),
            "followHostIP writes",
        ),
        (
            json!({"publish": ["aws"], "policies": {"keepEarlyIP": true}}),
            "must include status",
        ),
        (
            json!({"listen": {"address": "::1"}, "monitoring": monitored}),
            "loopback",
        ),
        (
            json!({"podLabels": {"app.kubernetes.io/name": "x"}}),
            "podLabels cannot set",
        ),
        (
            json!({"webhook": {"hostNetwork": true}}),
            "cannot be 10250, which is kubelet's",
        ),
        (
            json!({"webhook": {"hostNetwork": true, "port": 9784}}),
            "must differ from listen.port",
        ),
        (json!({"webhook": {"replicas": 0}}), "/webhook/replicas"),
        (
            json!({"socket": {"maxSubscribers": 100_000}}),
            "/socket/maxSubscribers",
        ),
        (json!({"gate": {"timeout": "1m30"}}), "/gate/timeout"),
        (
            json!({"listen": {"address": "10.0.0.300"}}),
            "/listen/address",
        ),
        (
            json!({"apiserver": {"url": "https://fd00::1:6443"}}),
            "/apiserver/url",
        ),
        (
            json!({"serviceAccount": {"name": "default"}}),
            "service account of its own",
        ),
        (
            json!({"monitoring": {"alerts": {"enabled": true, "disabled": ["Slow"]}}}),
            "names Slow",
        ),
    ] {
        let output = template(&values)?.output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        ensure!(!output.status.success(), "the chart accepts {values}");
        ensure!(
            error.contains(cause),
            "the error for {values} does not say {cause:?}: {error}"
        );
    }
    Ok(())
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
        "runtime": {"socket": "/run/mine/cri.sock", "cniBinDirectory": "/cni/", "hostRoot": "/host"},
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
        ("HOST_ROOT", "/host"),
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
        "dns,kube-system",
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
