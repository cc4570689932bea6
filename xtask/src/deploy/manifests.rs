//! The plain manifests, which are the chart rendered for those who use `kubectl apply`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::chart::{path, template};
use tools::run;

const HEADER: &str = "# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.\n";

/// `cargo xtask manifests`.
pub fn render_manifests() -> Result<()> {
    manifests()?
        .iter()
        .try_for_each(|(file, text)| tools::write(file, text))
}

pub fn check_drift() -> Result<()> {
    let manifests = manifests()?;
    for (file, text) in &manifests {
        ensure!(
            fs::read_to_string(file).is_ok_and(|committed| committed == *text),
            "{} differs from the chart: run `cargo xtask manifests`",
            file.display()
        );
    }
    for entry in fs::read_dir(path("policies"))? {
        let file = entry?.path();
        ensure!(
            manifests.iter().any(|(rendered, _)| *rendered == file),
            "{} is not rendered from the chart: delete it",
            file.display()
        );
    }
    Ok(())
}

fn manifests() -> Result<Vec<(PathBuf, String)>> {
    // Confinement comes first, so that it is in force before there is a token to confine.
    let daemon = render(
        &json!({}),
        &[
            "policies/confine",
            "policies/confine-others",
            "rbac",
            "daemonset",
        ],
    )?;
    let mut manifests = vec![(path("podip-observer.yaml"), daemon)];
    for (version, suffix) in [("v1", "yaml"), ("v1beta1", "v1beta1.yaml")] {
        let values = json!({
            "followHostIP": true,
            "policies": {"keepEarlyIP": true, "stripAnnotations": true, "mutatingAPIVersion": version},
        });
        for policy in ["keep-early-ip", "follow-host-ip", "strip-annotations"] {
            let text = render(&values, &[&format!("policies/{policy}")])?;
            manifests.push((path(&format!("policies/{policy}.{suffix}")), text));
        }
    }
    Ok(manifests)
}

fn render(values: &Value, templates: &[&str]) -> Result<String> {
    let only = |name| format!("--show-only=templates/{name}.yaml");
    let text = run(template(values)?.args(templates.iter().map(only)))?;
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# Source: "));
    Ok(lines.fold(HEADER.to_owned(), |text, line| text + line + "\n"))
}
