//! The plain manifest, which is the chart rendered for those who use `kubectl apply` or kustomize.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::{path, template};
use tools::run;

const HEADER: &str = "# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.\n";
/// Confinement comes first, so that it is in force before there is a token to confine.
const TEMPLATES: [&str; 10] = [
    "policies/confine",
    "policies/confine-others",
    "rbac",
    "flowschema",
    "gate/switch",
    "daemonset",
    "webhook/access",
    "webhook/networkpolicy",
    "webhook/deployment",
    "webhook/registration",
];

/// `cargo xtask manifests`.
pub fn render_manifests() -> Result<()> {
    for (file, text) in files()? {
        tools::write(&path(file), text)?;
    }
    Ok(())
}

pub fn check_drift() -> Result<()> {
    for (file, text) in files()? {
        ensure!(
            fs::read_to_string(path(file))? == text,
            "deploy/{file} differs from the chart: run `cargo xtask manifests`"
        );
    }
    Ok(())
}

fn files() -> Result<[(&'static str, String); 2]> {
    // The chart makes the quota only outside kube-system. Kustomize replaces this namespace.
    let elsewhere = json!({"namespaceOverride": "podip-observer"});
    Ok([
        ("podip-observer.yaml", render(&json!({}), &TEMPLATES)?),
        ("kustomize/quota.yaml", render(&elsewhere, &["quota"])?),
    ])
}

fn render(values: &Value, templates: &[&str]) -> Result<String> {
    let only = |name| format!("--show-only=templates/{name}.yaml");
    let text = run(template(values)?.args(templates.iter().map(only)))?;
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# Source: "));
    Ok(lines.fold(HEADER.to_owned(), |text, line| text + line + "\n"))
}
