//! The plain manifest, which is the chart rendered for those who use `kubectl apply`.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use tools::chart::{path, template};
use tools::run;

const FILE: &str = "podip-observer.yaml";
const HEADER: &str = "# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.\n";
/// Confinement comes first, so that it is in force before there is a token to confine.
const TEMPLATES: [&str; 9] = [
    "policies/confine",
    "policies/confine-others",
    "rbac",
    "flowschema",
    "gate/switch",
    "daemonset",
    "webhook/access",
    "webhook/deployment",
    "webhook/registration",
];

/// `cargo xtask manifests`.
pub fn render_manifests() -> Result<()> {
    tools::write(&path(FILE), render()?)
}

pub fn check_drift() -> Result<()> {
    ensure!(
        fs::read_to_string(path(FILE))? == render()?,
        "deploy/{FILE} differs from the chart: run `cargo xtask manifests`"
    );
    Ok(())
}

fn render() -> Result<String> {
    let only = |name| format!("--show-only=templates/{name}.yaml");
    let text = run(template(&json!({}))?.args(TEMPLATES.map(only)))?;
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# Source: "));
    Ok(lines.fold(HEADER.to_owned(), |text, line| text + line + "\n"))
}
