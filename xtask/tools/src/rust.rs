//! Cargo, and the pinned Rust for targets that come without a compiled standard library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{cached, conda, progress, run, target_dir, which, workspace, write};

pub const VERSION: &str = "1.95.0";

/// Cargo, in the root of the checkout.
pub fn cargo() -> Command {
    cargo_at(Path::new(&env::var_os("CARGO").unwrap_or("cargo".into())))
}

fn cargo_at(program: &Path) -> Command {
    let mut cargo = Command::new(program);
    cargo.current_dir(workspace());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Has cargo compile with `flags`, and with the same name on every machine for each folder that
/// panic messages and line info mention.
pub fn set_flags(cargo: &mut Command, flags: &[String]) -> Result<()> {
    let home = (env::var_os("CARGO_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")?;
    let registries = fs::read_dir(home.join("registry/src"))
        .into_iter()
        .flatten();
    let mut registries: Vec<_> = registries.flatten().map(|entry| entry.path()).collect();
    registries.sort();
    // The last match wins.
    let folders = [(target_dir(), "/target")]
        .into_iter()
        .chain(registries.into_iter().map(|path| (path, "/crates")));
    let renamed = folders.map(|(path, name)| remap(&path, name));
    let flags: Vec<_> = flags.iter().cloned().chain(renamed).collect();
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(())
}

fn remap(folder: &Path, name: &str) -> String {
    format!("--remap-path-prefix={}={name}", folder.display())
}

/// Rust at [`VERSION`].
pub struct Toolchain {
    pub sysroot: PathBuf,
}

impl Toolchain {
    pub fn fetch() -> Result<Self> {
        let version = run(Command::new("rustc").arg("--version"))?;
        let mut rustc = Command::new("rustc");
        if !version.starts_with(&format!("rustc {VERSION} ")) {
            let rustup = which("rustup")
                .with_context(|| format!("this task needs Rust {VERSION}: install rustup"))?;
            progress(format_args!("fetching Rust {VERSION}"));
            run(Command::new(&rustup)
                .args(["toolchain", "install", VERSION, "--profile=minimal"])
                .args(["--no-self-update", "--component=clippy,rust-src"]))?;
            rustc = Command::new(rustup);
            rustc.args(["run", VERSION, "rustc"]);
        }
        let sysroot = run(rustc.arg("--print=sysroot"))?.trim().into();
        Ok(Self { sysroot })
    }

    pub fn cargo(&self) -> Command {
        let bin = self.sysroot.join("bin");
        let path = env::var("PATH").unwrap_or_default();
        let mut cargo = cargo_at(&bin.join("cargo"));
        cargo
            .env("RUSTC", bin.join("rustc"))
            .env("PATH", format!("{}:{path}", bin.display()));
        cargo
    }

    /// `cargo TASK` that also compiles these `crates` of the standard library. See [`set_flags`].
    pub fn cargo_with_own_library(
        &self,
        task: &str,
        crates: &str,
        flags: &[String],
    ) -> Result<Command> {
        let library = self.library()?;
        let mut cargo = self.cargo();
        cargo
            .args([task, &format!("-Zbuild-std={crates}")])
            .env("RUSTC_WRAPPER", self.wrapper()?)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library);
        let renamed = [remap(workspace(), "."), remap(&library, "/rust")];
        set_flags(&mut cargo, &[flags, &renamed].concat())?;
        Ok(cargo)
    }

    fn library(&self) -> Result<PathBuf> {
        const LIBRARY: &str = "lib/rustlib/src/rust/library";
        let own = self.sysroot.join(LIBRARY);
        if own.join("core/Cargo.toml").exists() {
            return Ok(own);
        }
        let packages = ["--no-deps", &format!("rust-src={VERSION}")];
        let prefix = conda(&format!("rust-src-{VERSION}"), &packages)
            .context("Rust's source is missing: run `rustup component add rust-src`")?;
        Ok(prefix.join(LIBRARY))
    }

    fn wrapper(&self) -> Result<PathBuf> {
        const SOURCE: &str = include_str!("bin/neutral-rustc.rs");
        let dir = cached("neutral-rustc", SOURCE, |dir| {
            write(&dir.join("wrapper.rs"), SOURCE)?;
            let mut rustc = Command::new(self.sysroot.join("bin/rustc"));
            run(rustc
                .args(["--edition=2024", "wrapper.rs"])
                .current_dir(dir))
            .map(drop)
        })?;
        Ok(dir.join("wrapper"))
    }
}
