//! Builds the daemon for the lab and the image, and the last release to upgrade from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::tools::{self, cached, cargo, progress, run_visibly, target_dir, workspace};

/// The commit of the last release. Whatever worked with it must go on working.
pub const LAST_RELEASE: &str = "71b2c0e913539eb3a12506d296e0f2e428b814f1";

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
    let path = build_static(workspace(), &target_dir())?;
    Ok(BUILT.get_or_init(|| path).clone())
}

/// A folder with the files of [`LAST_RELEASE`], from this checkout's history.
pub fn last_release_source() -> Result<PathBuf> {
    cached("last-release-source", LAST_RELEASE, |dir| {
        let archive = dir.join("source.tar");
        let mut git = Command::new(tools::require("git", "git")?);
        git.current_dir(workspace())
            .args(["archive", LAST_RELEASE, "--output"])
            .arg(&archive);
        tools::run(&mut git).with_context(|| {
            format!(
                "cannot read the last release, commit {LAST_RELEASE}: \
                 use a git clone with its whole history (`git fetch --unshallow`)"
            )
        })?;
        tar::Archive::new(fs::File::open(&archive)?).unpack(dir)?;
        Ok(fs::remove_file(archive)?)
    })
}

/// The static binary of [`LAST_RELEASE`].
pub fn last_release_daemon() -> Result<PathBuf> {
    let dir = cached("last-release-daemon", LAST_RELEASE, |dir| {
        let source = last_release_source()?;
        progress("building the last release of podip-observer, once");
        // In a shared target folder, cargo would take one version's crates for the other's.
        let target = dir.join("target");
        fs::rename(build_static(&source, &target)?, dir.join("podip-observer"))?;
        Ok(fs::remove_dir_all(target)?)
    })?;
    Ok(dir.join("podip-observer"))
}

fn build_static(source: &Path, target_dir: &Path) -> Result<PathBuf> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")?;
    // Panic messages name source files, and this machine's folders must not change the image.
    let flags = [
        "-Ctarget-feature=+crt-static".to_owned(),
        format!("--remap-path-prefix={}=/cargo", cargo_home.display()),
        format!("--remap-path-prefix={}=/target", target_dir.display()),
    ];
    // With an explicit target the flag spares build scripts and macros, which cannot be static.
    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    run_visibly(
        cargo()
            .current_dir(source)
            .args(["build", "--release", "--locked", "--package=podip-observer"])
            .args(["--target", &target])
            .env("CARGO_TARGET_DIR", target_dir)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
    )?;
    Ok(target_dir.join(target).join("release/podip-observer"))
}
