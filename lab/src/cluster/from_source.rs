//! Kubernetes, containerd and Multus, built from their published source where no mirror has a package.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tools::go::{self, Go};
use tools::{Architecture, progress, run};

/// Returns the folder that holds the programs.
pub fn kubernetes(version: &str, programs: &[&str], architecture: Architecture) -> Result<PathBuf> {
    let (name, names) = (format!("kubernetes-{version}"), programs.join(" "));
    tools::cached(&format!("{name}-built-{architecture}"), &names, |dir| {
        progress(format_args!(
            "building {names} {version} for {architecture}, which takes minutes"
        ));
        let go = Go::find()?;
        tools::write(&dir.join("go.mod"), module(&go, dir, version)?)?;
        let minor = version.split('.').nth(1).context("no minor version")?;
        let stamp = "-X k8s.io/component-base/version";
        let packages = programs
            .iter()
            .map(|it| format!("k8s.io/kubernetes/cmd/{it}"));
        run(go
            .command(dir)
            .env("GOARCH", architecture.to_string())
            .args(["build", "-mod=mod", "-o", "./"])
            .arg(format!(
                "-ldflags=-s {stamp}.gitVersion=v{version} {stamp}.gitMajor=1 {stamp}.gitMinor={minor}"
            ))
            .args(packages))
        .map(drop)
    })
}

/// Returns the folder that holds `e2e.test`, its runner `ginkgo`, and `agnhost` for its pods.
pub fn e2e_suite(version: &str) -> Result<PathBuf> {
    const AGNHOST: &str = "k8s.io/kubernetes/test/images/agnhost";
    const GINKGO: &str = "github.com/onsi/ginkgo/v2/ginkgo";
    tools::cached("kubernetes-e2e", version, |dir| {
        progress(format_args!(
            "building the e2e suite of Kubernetes {version}, which takes minutes"
        ));
        let go = Go::find()?;
        tools::write(&dir.join("go.mod"), module(&go, dir, version)?)?;
        let flags = ["-mod=mod", "-ldflags=-s", "-o", "./"];
        let suite = ["-c", "-vet=off", "k8s.io/kubernetes/test/e2e"];
        run(go.command(dir).arg("test").args(flags).args(suite))?;
        run(go
            .command(dir)
            .arg("build")
            .args(flags)
            .args([AGNHOST, GINKGO]))
        .map(drop)
    })
}

/// Returns the folders that hold containerd, its shim and `ctr`.
pub fn containerd(version: &str) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for program in ["containerd", "containerd-shim-runc-v2", "ctr"] {
        let package = format!("github.com/containerd/containerd/v2/cmd/{program}@v{version}");
        let built = go::install(&format!("{program}-{version}"), &package)?;
        folders.extend(built.parent().map(Path::to_owned));
    }
    Ok(folders)
}

/// Returns the folder that holds Multus's programs, thick and thin.
pub fn multus() -> Result<PathBuf> {
    const MODULE: &str = "gopkg.in/k8snetworkplumbingwg/multus-cni.v4";
    const VERSION: &str = "v4.3.0";
    tools::cached("multus", VERSION, |dir| {
        progress(format_args!(
            "building Multus {VERSION}, which takes minutes"
        ));
        let module = format!("module lab\nrequire {MODULE} {VERSION}\n");
        tools::write(&dir.join("go.mod"), module)?;
        let programs = ["multus", "multus-daemon", "multus-shim", "thin_entrypoint"];
        run((Go::find()?.command(dir))
            .args(["build", "-mod=mod", "-ldflags=-s", "-o", "./"])
            .args(programs.map(|it| format!("{MODULE}/cmd/{it}"))))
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
