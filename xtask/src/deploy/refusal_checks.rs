//! The chart refuses bad values in words that name the value and say what to write.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::template;

pub fn check() -> Result<()> {
    unknown_keys_are_refused()?;
    bad_values_are_refused_with_advice()?;
    contradictions_are_refused()
}

fn unknown_keys_are_refused() -> Result<()> {
    refuses(&json!({"pubish": ["status"]}), &["pubish"])?;
    refuses(&json!({"gate": {"strikt": true}}), &["strikt"])
}

fn bad_values_are_refused_with_advice() -> Result<()> {
    for (name, given, advice) in [
        ("publish", json!([]), "write auto, or none"),
        ("publish", json!(["cilium"]), "calico, aws or none"),
        ("policies.confine", json!(""), "true or false"),
        ("gate.enabled", json!("strict"), "true or false"),
        ("gate.timeout", json!("soon"), "like 500ms"),
        ("gate.timeout", json!("1m30"), "like 500ms"),
        ("gate.settle", json!(-1), "like 500ms"),
        ("startupTaint", json!("a' || 'b"), "like podip-observer/"),
        ("excludeNamespaces", json!(["ci", "a_b"]), "like team-*"),
        ("includeNamespaces", json!([false]), "in quotes"),
        ("runtime.preset", json!("docker"), "write auto"),
        ("runtime.socket", json!("tcp://cri:1"), "a whole path"),
        ("kernel.btfFile", json!("/a\nB: c"), "on one line"),
        ("socket.directory", json!("/"), "a whole path"),
        ("kernel.ringSizeKiB", json!(1000), "512, 1024"),
        ("apiserver.url", json!("http://api"), "like https://"),
        ("apiserver.url", json!("fd00::1:6443"), "[fd00::1]"),
        ("apiserver.url", json!("api:70000"), "like https://"),
        ("apiserver.writeQPS", json!(0), "from 1 to 1000000"),
        ("webhook.replicas", json!(1.5), "a whole number"),
        ("socket.groupID", json!("docker"), "a whole number"),
        ("listen.port", json!(70000), "to 65535"),
        ("listen.address", json!("10.0.0.300"), "an IP address"),
        ("listen.address", json!("127.0.0.1:80"), "listen.port"),
        ("image.digest", json!("latest"), "sha256:"),
        ("image.tag", json!(1.1), "in quotes"),
        ("podLabels.team", json!(7), "in quotes"),
        ("priorityClassName", json!("a: b"), "letters, digits"),
        ("updateStrategy.maxUnavailable", json!(0), "1% to 100%"),
    ] {
        let values = name.rsplit('.').fold(given, |it, key| json!({key: it}));
        refuses(&values, &[&format!("{name} cannot"), advice])?;
    }
    Ok(())
}

fn contradictions_are_refused() -> Result<()> {
    let monitored = json!({"podMonitor": {"enabled": true}});
    let strict = json!({"enabled": true, "strict": true, "lenientNamespaces": ["ci-a*"]});
    for (values, cause) in [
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
        (
            json!({"serviceAccount": {"name": "default"}}),
            "service account of its own",
        ),
        (
            json!({"monitoring": {"alerts": {"enabled": true, "disabled": ["Slow"]}}}),
            "names Slow",
        ),
        (
            json!({"excludeNamespaces": ["ci-*"], "gate": strict}),
            "ci-* could pass a strict gate",
        ),
        (
            json!({"serviceAccount": {"name": "podip-observer-webhook"}}),
            "service account of its own",
        ),
    ] {
        refuses(&values, &[cause])?;
    }
    Ok(())
}

fn refuses(values: &Value, phrases: &[&str]) -> Result<()> {
    let output = template(values)?.output()?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(!output.status.success(), "the chart accepts {values}");
    for phrase in phrases {
        ensure!(
            error.contains(phrase),
            "the error for {values} does not say {phrase:?}: {error}"
        );
    }
    Ok(())
}
