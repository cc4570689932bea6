//! Builds static programs: the daemon, the lab's helper, and the last release to upgrade from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::requirements::{self, GIT};
use crate::rust::{self, Toolchain};
use crate::{
    Architecture, cached, cargo, debian_with_dependencies, progress, run, run_visibly, target_dir,
    workspace,
};

const DAEMON: &str = "podip-observer";
/// The commit of the last release. Whatever worked with it must go on working.
pub const LAST_RELEASE: &str = "1e5e169d1fb6ba2ecfb4a8397455496c5a454b27";
pub const LAST_RELEASE_IMAGE: &str = "localhost/podip-observer:0.3.0";

/// The daemon for this machine, or the one that `LAB_DAEMON` names.
pub fn daemon() -> Result<PathBuf> {
    named_by("LAB_DAEMON").unwrap_or_else(|| release_daemon(Architecture::HOST))
}

/// `lab-helper`. For this machine, it can be the one that `LAB_HELPER` names.
pub fn lab_helper(architecture: Architecture) -> Result<PathBuf> {
    let named = named_by("LAB_HELPER").filter(|_| architecture == Architecture::HOST);
    named.unwrap_or_else(|| program("machine", "lab-helper", architecture))
}

fn named_by(variable: &str) -> Option<Result<PathBuf>> {
    let path = PathBuf::from(env::var_os(variable)?);
    let found = path.canonicalize();
    Some(found.with_context(|| format!("{variable} names {}", path.display())))
}

/// The daemon, built from this checkout.
pub fn release_daemon(architecture: Architecture) -> Result<PathBuf> {
    program(DAEMON, DAEMON, architecture)
}

/// The program `name` of a package in this checkout. One process builds it only once.
fn program(package: &str, name: &'static str, architecture: Architecture) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeMap<(&str, Architecture), PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(path) = built.get(&(name, architecture)) {
        return Ok(path.clone());
    }
    progress(format_args!("building {name} for {architecture}"));
    let path = build_static(workspace(), &target_dir(), package, architecture)?.join(name);
    built.insert((name, architecture), path.clone());
    Ok(path)
}

/// A folder with the files of [`LAST_RELEASE`], from this checkout's history.
pub fn last_release_source() -> Result<PathBuf> {
    cached("last-release-source", LAST_RELEASE, |dir| {
        let archive = dir.join("source.tar");
        let mut git = Command::new(requirements::locate(GIT)?);
        git.current_dir(workspace())
            .args(["archive", LAST_RELEASE, "--output"])
            .arg(&archive);
        run(&mut git).with_context(|| {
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
        let built = build_static(&source, &target, DAEMON, Architecture::HOST)?;
        fs::rename(built.join(DAEMON), dir.join(DAEMON))?;
        Ok(fs::remove_dir_all(target)?)
    })?;
    Ok(dir.join(DAEMON))
}

/// Returns the folder that holds the package's programs.
fn build_static(
    source: &Path,
    target_dir: &Path,
    package: &str,
    architecture: Architecture,
) -> Result<PathBuf> {
    let flags = ["-Ctarget-feature=+crt-static".to_owned()];
    let (mut cargo, target_dir) = if architecture == Architecture::HOST {
        let mut cargo = cargo();
        rust::set_flags(cargo.arg("build"), &flags)?;
        (cargo, target_dir.to_owned())
    } else {
        // Build scripts notice its unstable options. In one folder, each build would undo the other.
        (cross_cargo(architecture, &flags)?, target_dir.join("cross"))
    };
    // With an explicit target the flags spare build scripts and macros, which cannot be static.
    let target = architecture.rust_target();
    run_visibly(
        cargo
            .current_dir(source)
            .args([
                "--release",
                "--locked",
                "--package",
                package,
                "--target",
                &target,
            ])
            .env("CARGO_TARGET_DIR", &target_dir),
    )?;
    Ok(target_dir.join(target).join("release"))
}

/// Compiles the standard library too, so that rustup need not have one for the target.
fn cross_cargo(architecture: Architecture, flags: &[String]) -> Result<Command> {
    let gnu = format!("{}-linux-gnu", architecture.machine());
    let packages = [
        format!("gcc-{}", gnu.replace('_', "-")),
        format!("libc6-dev-{architecture}-cross"),
    ];
    let packages = packages.each_ref().map(String::as_str);
    let compiler = debian_with_dependencies(&format!("gcc-{architecture}"), &packages)?;
    let [gcc, ar] = ["gcc", "ar"].map(|name| compiler.program(&format!("{gnu}-{name}")));
    let (gcc, target) = (gcc?, architecture.rust_target());

    let flags = [flags, &[format!("-Clinker={}", gcc.display())]].concat();
    let mut cargo =
        Toolchain::fetch()?.cargo_with_own_library("build", "std,panic_abort", &flags)?;
    cargo
        .env(format!("CC_{target}"), gcc)
        .env(format!("AR_{target}"), ar?)
        .env("LD_LIBRARY_PATH", compiler.library_path());
    Ok(cargo)
}
