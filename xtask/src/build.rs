//! Builds the daemon for the lab and the image.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::tools::{cargo, progress, run_visibly, target_dir};

/// The static release binary, or the one that `LAB_DAEMON` names.
pub fn daemon() -> Result<PathBuf> {
    match env::var_os("LAB_DAEMON").map(PathBuf::from) {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("LAB_DAEMON names {}", path.display())),
        None => release_daemon(),
    }
}

/// The static release binary, built from this checkout.
pub fn release_daemon() -> Result<PathBuf> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = BUILT.get() {
        return Ok(path.clone());
    }
    progress("building podip-observer");
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")?;
    // Panic messages name source files, and this machine's folders must not change the image.
    let flags = [
        "-Ctarget-feature=+crt-static".to_owned(),
        format!("--remap-path-prefix={}=/cargo", cargo_home.display()),
        format!("--remap-path-prefix={}=/target", target_dir().display()),
    ];
    // With an explicit target the flag spares build scripts and macros, which cannot be static.
    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    run_visibly(
        cargo()
            .args(["build", "--release", "--locked", "--package=podip-observer"])
            .args(["--target", &target])
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
    )?;
    let path = target_dir().join(target).join("release/podip-observer");
    Ok(BUILT.get_or_init(|| path).clone())
}
