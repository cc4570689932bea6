//! Installing from the repository, as the README says.

use std::{env, fs};

use anyhow::Result;
use lab::{DaemonSpec, Lab, PodSpec};
use tools::{cache_dir, cargo, workspace};

/// This installs the last commit, so it does not see uncommitted changes.
#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_binary_from_cargo_install_publishes_early() -> Result<()> {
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
    pods.wait_early("hooked")?;

    assert_eq!(
        daemon.metric("early_identity", &[])?,
        1.0,
        "the probes are missing"
    );
    Ok(())
}
