//! What the chart makes of the gate's values.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::{NAME, NAMESPACE, helm, items, path, render};

use super::expect::expect;

pub fn check() -> Result<()> {
    only_a_strict_gate_has_the_backstop_and_the_longer_timeout()?;
    an_excluded_namespace_that_is_not_strict_need_not_be_lenient()?;
    the_notes_say_what_the_gate_promises()
}

fn only_a_strict_gate_has_the_backstop_and_the_longer_timeout() -> Result<()> {
    for (gate, label, timeout) in [
        (json!({"strict": true}), "off", Value::Null),
        (json!({"enabled": true}), "on", json!("5s")),
        (
            json!({"enabled": true, "strict": true}),
            "strict",
            json!("15s"),
        ),
    ] {
        let objects = render(&json!({"gate": gate}))?;
        let pod = &objects.get("DaemonSet")?["spec"]["template"];
        expect(
            "the gate's label",
            &pod["metadata"]["labels"]["podip-observer/gate"],
            label,
        )?;
        let mut variables = items(&pod["spec"]["containers"][0]["env"]);
        let variable = variables.find(|it| it["name"] == "PODIP_OBSERVER_GATE_TIMEOUT");
        expect(
            "the timeout",
            variable.map_or(&Value::Null, |it| &it["value"]),
            timeout,
        )?;
        let is_backstop = |it: &Value| it["metadata"]["name"] == "podip-observer-backstop";
        ensure!(
            objects.0.iter().any(is_backstop) == (label == "strict"),
            "the backstop for {gate}"
        );
    }
    Ok(())
}

fn an_excluded_namespace_that_is_not_strict_need_not_be_lenient() -> Result<()> {
    for (strict, renders) in [("pay-*", true), ("ci-a", false), ("c*", false)] {
        let gate = json!({"enabled": true, "strict": true, "strictNamespaces": strict});
        let rendered = render(&json!({"excludeNamespaces": "ci-*", "gate": gate}));
        ensure!(
            rendered.is_ok() == renders,
            "ci-* excluded, and {strict} strict"
        );
    }
    Ok(())
}

fn the_notes_say_what_the_gate_promises() -> Result<()> {
    for (gate, sentence) in [
        (json!({"strict": true}), "There is NO GATE"),
        (json!({"enabled": true}), "up to 5s"),
        (
            json!({"enabled": true, "strict": true, "engine": "calico", "strictNamespaces": "pay"}),
            "outside kube-system, no pod in pay starts before calico polices it.",
        ),
    ] {
        let notes = tools::run(
            std::process::Command::new(helm()?)
                .args([
                    "install",
                    NAME,
                    "--dry-run=client",
                    "--namespace",
                    NAMESPACE,
                ])
                .arg(path("chart"))
                .arg(format!("--set-json={}", json!({"gate": gate})))
                .env("KUBECONFIG", "/dev/null"),
        )?;
        ensure!(
            notes.contains(sentence),
            "the notes for {gate} lack {sentence:?}"
        );
    }
    Ok(())
}
