//! Installing from the repository, as the README says.

use std::{env, fs};

use anyhow::Result;
use xtask::lab::{DaemonSpec, Lab, PodSpec};
use xtask::tools::{self, cache_dir, cargo, workspace};

/// This installs the last commit, so it does not see uncommitted changes.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_binary_from_cargo_install_publishes_early() -> Result<()> {
    let lab = Lab::shared()?;
    let root = lab.path("installed");
    fs::create_dir_all(&root)?;
    tools::progress("running cargo install");
    tools::run(
        cargo()
            .current_dir(env::temp_dir())
            .args(["install", "--locked", "--force", "podip-observer"])
            .arg(format!("--git=file://{}", workspace().display()))
            .arg("--root")
            .arg(&root)
            .env("CARGO_TARGET_DIR", cache_dir().join("install-target")),
    )?;
    let binary = Some(root.join("bin/podip-observer"));
    let daemon = DaemonSpec {
        binary,
        ..DaemonSpec::default()
    }
    .start(lab)?;
    let pods = lab.namespace("installed")?;

    pods.create(PodSpec::new("hooked").held())?;
    let ips = pods.own_view("hooked")?.ips;
    let published = pods.wait_first("hooked", "show its IPs", |pod| pod.ips() == ips)?;

    assert_eq!(published.pod.phase(), "Pending");
    assert_eq!(
        daemon.metric("early_identity", &[])?,
        1.0,
        "the probes are missing"
    );
    Ok(())
}
