//! Builds the daemon for the lab and the image.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::tools::{cargo, progress, run_visibly, target_dir};

/// The static release binary, or the one that `LAB_DAEMON` names.
pub fn daemon() -> Result<PathBuf> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = env::var_os("LAB_DAEMON").map(PathBuf::from) {
        return path
            .canonicalize()
            .with_context(|| format!("LAB_DAEMON names {}", path.display()));
    }
    if let Some(path) = BUILT.get() {
        return Ok(path.clone());
    }
    progress("building podip-observer");
    // With an explicit target the flag spares build scripts and macros, which cannot be static.
    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    run_visibly(
        cargo()
            .args(["build", "--release", "--locked", "--package=podip-observer"])
            .args(["--target", &target])
            .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static"),
    )?;
    let path = target_dir().join(target).join("release/podip-observer");
    Ok(BUILT.get_or_init(|| path).clone())
}
