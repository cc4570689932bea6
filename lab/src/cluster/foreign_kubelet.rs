//! A kubelet for another architecture, built from its published source, as few mirrors carry one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tools::go::Go;
use tools::{Architecture, progress, run};

/// Returns the folder that holds it.
pub fn build(version: &str, architecture: Architecture) -> Result<PathBuf> {
    tools::cached(&format!("kubelet-{architecture}"), version, |dir| {
        progress(format_args!(
            "building kubelet for {architecture}, which takes minutes"
        ));
        let go = Go::find()?;
        tools::write(&dir.join("go.mod"), module(&go, dir, version)?)?;
        run(go
            .command(dir)
            .env("GOARCH", architecture.to_string())
            .args(["build", "-mod=mod"])
            .arg(format!(
                "-ldflags=-s -X k8s.io/component-base/version.gitVersion=v{version}"
            ))
            .arg("k8s.io/kubernetes/cmd/kubelet"))
        .map(drop)
    })
}

/// Kubernetes takes its libraries from folders of its repository. They are published apart, as v0.
fn module(go: &Go, dir: &Path, version: &str) -> Result<String> {
    let download = ["mod", "download", "-json"];
    let source = format!("k8s.io/kubernetes@v{version}");
    let source: Value = serde_json::from_str(&run(go.command(dir).args(download).arg(source))?)?;
    let theirs = fs::read_to_string(source["GoMod"].as_str().context("Go names no go.mod")?)?;
    let library_version = version.replacen("1.", "v0.", 1);
    let replacements: String = (theirs.lines())
        .filter_map(|line| Some(line.split_once(" => ./staging/")?.0.trim()))
        .map(|library| format!("replace {library} => {library} {library_version}\n"))
        .collect();
    Ok(format!(
        "module lab\nrequire k8s.io/kubernetes v{version}\n{replacements}"
    ))
}
