//! The chart takes values as the daemon's flags do, and as the last release left them.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::{NAME, NAMESPACE, Objects, helm, path, render};
use tools::{build, run};

use super::expect::expect;

pub fn check() -> Result<()> {
    any_spelling_gives_the_same_objects()?;
    names_that_yaml_would_misread_stay_text()?;
    the_last_releases_values_are_enough()
}

fn any_spelling_gives_the_same_objects() -> Result<()> {
    let on = json!({"enabled": true});
    for (clean, typed) in [
        (
            json!({
                "image": {"repository": "registry.example/ips", "tag": "v1", "pullPolicy": "Always"},
                "fullnameOverride": "ips",
                "publish": ["status", "annotation", "aws"],
                "writeAfter": "set-up",
                "includeNamespaces": ["shop", "team-*"],
                "excludeNamespaces": ["ci-a", "ci-b*"],
                "followHostIP": true,
                "startupTaint": "example.com/wait",
                "gate": {
                    "enabled": true, "strict": true, "lenientNamespaces": ["ci-*", "dns"],
                    "engine": "kube-router", "timeout": "10s", "settle": "1500ms", "subscribers": ["a", "b"],
                },
                "webhook": {"replicas": 3, "port": 10260, "hostNetwork": true},
                "runtime": {"socket": "/run/cri.sock", "cniBinDirectory": "/opt/cni"},
                "kernel": {"probes": "kprobe", "ringSizeKiB": 2048},
                "apiserver": {"url": "https://[fd00::1]:6443", "writeQPS": 10},
                "socket": {"directory": "/run/ips", "groupID": 0},
                "listen": {"address": "fd00::2", "port": 9999},
                "log": {"format": "text", "level": "debug"},
                "monitoring": {"podMonitor": {"enabled": true, "interval": "90s"}, "alerts": on},
                "updateStrategy": {"maxUnavailable": 2},
            }),
            json!({
                "image": {"repository": "registry.example/ips\n", "tag": " v1", "pullPolicy": "always"},
                "fullnameOverride": "IPs",
                "publish": "Status, annotations aws,status",
                "writeAfter": "setup",
                "includeNamespaces": "Shop team-*\n",
                "excludeNamespaces": ["ci-a, ci-b*", "", null],
                "followHostIP": "yes",
                "startupTaint": "example.com/wait=true:NoSchedule",
                "gate": {
                    "enabled": "true", "strict": "On", "lenientNamespaces": " CI-*,,dns",
                    "engine": "Kube-Router", "timeout": "10S", "settle": 1.5, "subscribers": "A, b",
                },
                "webhook": {"replicas": "3", "port": "10260\r\n", "hostNetwork": "TRUE"},
                "runtime": {"socket": "unix:///run/cri.sock\n", "cniBinDirectory": "/opt//cni/", "preset": "K3s"},
                "kernel": {"probes": "KPROBE", "ringSizeKiB": "2048"},
                "apiserver": {"url": "[FD00::1]:6443/", "writeQPS": "010"},
                "socket": {"directory": "/run/ips/", "groupID": "0"},
                "listen": {"address": "[fd00::2]", "port": "9999"},
                "log": {"format": "Text", "level": "DEBUG"},
                "monitoring": {"podMonitor": {"enabled": "true", "interval": "1 min 30 seconds"}, "alerts": on},
                "updateStrategy": {"type": "rollingupdate", "maxUnavailable": "2"},
            }),
        ),
        (
            every_switch(&json!(false), "NET_ADMIN"),
            every_switch(&json!("False"), "cap_net_admin"),
        ),
    ] {
        let (clean, typed) = (render(&clean)?.0, render(&typed)?.0);
        expect("the number of objects", &typed.len().into(), clean.len())?;
        for (typed, clean) in typed.iter().zip(clean) {
            expect("an object for other spellings", typed, clean)?;
        }
    }
    Ok(())
}

fn every_switch(value: &Value, capability: &str) -> Value {
    let switch = json!({"enabled": value});
    json!({
        "serviceAccount": {"create": value},
        "rbac": {"create": value},
        "networkPolicy": switch,
        "followHostIP": value,
        "events": value,
        "gate": {"enabled": value, "strict": value},
        "policies": {"confine": value, "keepEarlyIP": value},
        "webhook": {"hostNetwork": value},
        "apiserver": {"flowSchema": switch},
        "security": {"privileged": value, "capabilities": [capability]},
        "monitoring": {"podMonitor": switch, "alerts": switch, "dashboard": switch},
    })
}

fn names_that_yaml_would_misread_stay_text() -> Result<()> {
    /// Those fields below `value` that must be text but are not.
    fn misread(value: &Value) -> Vec<String> {
        let is_name = |key: &str| key.ends_with("Name") || ["name", "namespace"].contains(&key);
        match value {
            Value::Array(items) => items.iter().flat_map(misread).collect(),
            Value::Object(fields) => (fields.iter())
                .flat_map(|(key, field)| match is_name(key) && !field.is_string() {
                    true => vec![format!("{key}: {field}")],
                    false => misread(field),
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    let on = json!({"enabled": true});
    let objects = render(&json!({
        "fullnameOverride": "null",
        "namespaceOverride": "2024",
        "serviceAccount": {"name": "true"},
        "priorityClassName": "1000",
        "webhook": {"priorityClassName": "1e3"},
        "gate": on,
        "monitoring": {"podMonitor": on, "alerts": on, "dashboard": {"enabled": true, "namespace": "7"}},
    }))?;
    let misread = misread(&objects.0.into());
    ensure!(misread.is_empty(), "these are not text: {misread:?}");
    Ok(())
}

/// `helm upgrade --reuse-values` puts the old chart's values in place of the new one's.
fn the_last_releases_values_are_enough() -> Result<()> {
    let chart = tools::target_dir().join("chart-with-old-values");
    if chart.exists() {
        fs::remove_dir_all(&chart)?;
    }
    run(Command::new("cp").arg("-r").arg(path("chart")).arg(&chart))?;
    let old_values = build::last_release_source()?.join("deploy/chart/values.yaml");
    fs::copy(old_values, chart.join("values.yaml"))?;
    let template = ["template", NAME, "--namespace", NAMESPACE];
    let reused = Objects::parse(&run(Command::new(helm()?).args(template).arg(chart))?)?;
    let wanted = render(&json!({"writeAfter": "address"}))?.0;
    expect("the chart with old values", &reused.0.into(), wanted)
}
