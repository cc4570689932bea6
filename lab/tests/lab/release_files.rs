//! The files of `cargo xtask release`: they suffice to install, and a commit determines them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use lab::{DaemonSpec, Lab, Options, PodSpec};
use serde_json::Value;
use tools::{cargo, chart, run};

const STEM: &str = concat!("podip-observer-", env!("CARGO_PKG_VERSION"));

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_binary_the_chart_and_the_manifest_each_publish_early() -> Result<()> {
    // Of its own, so that no other test has left an image.
    let lab = Lab::start(Options::default())?;
    let folder = lab.path("release");
    let platforms = format!("--platforms={}", tools::Architecture::HOST);
    run(cargo()
        .args(["xtask", "release", &platforms, "--output"])
        .arg(&folder))?;
    let on_node = |program: &Path, line: &str| {
        run(lab
            .command(program)
            .args(line.split(' '))
            .current_dir(&folder))
    };
    let checked = on_node("sha256sum".as_ref(), "--check --strict SHA256SUMS")?;
    assert_eq!(checked.lines().count() + 1, fs::read_dir(&folder)?.count());

    let binary = folder.join(format!("{STEM}-linux-{}", tools::Architecture::HOST));
    assert_eq!(
        on_node(&binary, "--version")?.trim().replace(' ', "-"),
        STEM
    );
    the_sbom_lists_the_daemons_crates(&folder)?;

    lab.import_image(&folder.join(format!("{STEM}-image.tar")))?;
    let (helm, kubectl) = (chart::helm()?, Path::new("kubectl"));
    let rollout = "-n kube-system rollout status daemonset/podip-observer --timeout=2m";
    on_node(
        &helm,
        &format!("install podip-observer {STEM}.tgz -n kube-system"),
    )?;
    on_node(kubectl, rollout)?;
    publishes_early(&lab, "chart")?;
    on_node(&helm, "uninstall podip-observer -n kube-system")?;
    on_node(
        kubectl,
        "-n kube-system wait --for=delete pods --all --timeout=2m",
    )?;

    let manifests = format!("-f {STEM}.yaml");
    on_node(kubectl, &format!("apply {manifests}"))?;
    on_node(kubectl, rollout)?;
    publishes_early(&lab, "manifest")?;
    on_node(kubectl, &format!("delete --cascade=foreground {manifests}"))?;

    let binary = Some(binary);
    let _daemon = DaemonSpec {
        binary,
        ..DaemonSpec::default()
    }
    .start(&lab)?;
    publishes_early(&lab, "binary")
}

/// Each build has a clone and a target folder of its own, so this compiles everything four times.
#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_two_builds_of_one_commit_give_the_same_bytes() -> Result<()> {
    let checksums = |name: &str| {
        let clone = tools::target_dir().join("clones").join(name);
        let _ = fs::remove_dir_all(&clone);
        run(Command::new("git")
            .arg("clone")
            .args([tools::workspace(), &clone]))?;
        run(cargo()
            .args(["xtask", "release"])
            .current_dir(&clone)
            .env_remove("CARGO_TARGET_DIR"))?;
        let checksums = fs::read_to_string(clone.join("target/dist/SHA256SUMS"))?;
        fs::remove_dir_all(clone)?;
        anyhow::Ok(checksums)
    };
    let first = checksums("first")?;
    assert!(first.contains("-linux-amd64") && first.contains("-linux-arm64"));
    assert_eq!(first, checksums("and-a/second")?);
    Ok(())
}

fn the_sbom_lists_the_daemons_crates(folder: &Path) -> Result<()> {
    let sbom: Value = serde_json::from_slice(&fs::read(folder.join(format!("{STEM}.cdx.json")))?)?;
    assert_eq!(
        sbom["metadata"]["component"]["version"],
        env!("CARGO_PKG_VERSION")
    );
    let components = sbom["components"].as_array().context("no components")?;
    let lists = |name| components.iter().any(|it| it["name"] == name);
    for linked in ["aya", "aya-ebpf", "kube", "observer-core", "tokio", "glibc"] {
        assert!(lists(linked), "{linked} is missing");
    }
    for unlinked in ["proptest", "protox", "syn", "ureq"] {
        assert!(!lists(unlinked), "{unlinked} is listed");
    }
    Ok(())
}

fn publishes_early(lab: &Lab, namespace: &str) -> Result<()> {
    let pods = lab.namespace(namespace)?;
    pods.create(PodSpec::new("hooked").held())?;
    pods.wait_early("hooked").map(drop)
}
