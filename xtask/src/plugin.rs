//! Type-checks the kubectl plugin for the systems that this machine can neither link for nor run.

use anyhow::Result;
use tools::rust::Toolchain;
use tools::{progress, run_visibly, target_dir};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-gnullvm"];

pub fn check() -> Result<()> {
    progress(format_args!(
        "checking the plugin for {}",
        TARGETS.join(" and ")
    ));
    let mut cargo = Toolchain::fetch()?.cargo_with_own_library("check", "std", &[])?;
    cargo.args(["--locked", "--package=observer-client"]);
    cargo.env("CARGO_TARGET_DIR", target_dir().join("plugin"));
    for target in TARGETS {
        cargo.arg(format!("--target={target}"));
        // Nothing is linked, so the C code of dependencies need not be compiled.
        cargo
            .env(format!("CC_{target}"), "true")
            .env(format!("AR_{target}"), "true");
    }
    run_visibly(&mut cargo)
}
