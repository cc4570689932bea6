//! Builds the eBPF probes into the object that the daemon embeds.
//!
//! The object is committed, so that building the daemon needs stable Rust alone. It depends on
//! nothing but the sources and the two versions below, so anybody can check it.

mod dwarf;

use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::tools::{self, progress, run, run_visibly, target_dir, workspace};

const RUST: &str = "1.95.0";
const BPF_LINKER: &str = "0.13.0";
/// The feature of bpf-linker that matches that Rust's LLVM.
const LLVM: &str = "llvm-22";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "observer/src/kernel/probes.bpf.o";
const AS_WRAPPER: &str = "XTASK_WRAPS_RUSTC";

/// Replaces the committed object.
pub fn update() -> Result<()> {
    let object = build()?;
    // Writing the same bytes would make cargo rebuild the daemon.
    if fs::read(workspace().join(OBJECT)).ok().as_ref() != Some(&object) {
        tools::write(&workspace().join(OBJECT), &object)?;
    }
    println!("{OBJECT}: {} bytes", object.len());
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        fs::read(workspace().join(OBJECT)).ok() == Some(build()?),
        "{OBJECT} does not match its source: run `cargo xtask probes`"
    );
    Ok(())
}

pub fn clippy() -> Result<()> {
    run_visibly(
        Toolchain::fetch()?
            .cargo("clippy")?
            .args(["--", "-Dwarnings"]),
    )
}

fn build() -> Result<Vec<u8>> {
    run_visibly(&mut Toolchain::fetch()?.cargo("build")?)?;
    let linked = fs::read(target_dir().join("bpf").join(TARGET).join("probes/probes"))?;
    dwarf::strip(&linked).context("bpf-linker wrote a malformed object")
}

/// Runs the compiler in xtask's arguments, if cargo has started xtask as its wrapper.
///
/// Cargo derives symbol hashes from the path of the standard library's source, which differs
/// between machines. This derives them from each package's name and version.
pub fn wrap_rustc_if_asked() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let Some(rustc) = env::var_os(AS_WRAPPER).and_then(|_| arguments.next()) else {
        return Ok(());
    };
    let mut arguments: Vec<_> = arguments.collect();
    if arguments.iter().any(|argument| argument == TARGET) {
        let package =
            ["CARGO_PKG_NAME", "CARGO_PKG_VERSION"].map(|name| env::var(name).unwrap_or_default());
        for argument in arguments
            .iter_mut()
            .filter(|it| it.starts_with("metadata="))
        {
            *argument = format!("metadata={}", package.join("-"));
        }
    }
    Err(Command::new(rustc).args(arguments).exec().into())
}

struct Toolchain {
    sysroot: PathBuf,
    /// The standard library's source, because no compiled one exists for BPF.
    library: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    fn fetch() -> Result<Self> {
        let sysroot = sysroot()?;
        Ok(Self {
            library: library(&sysroot)?,
            linker: linker(&sysroot)?,
            sysroot,
        })
    }

    fn cargo(&self, task: &str) -> Result<Command> {
        let mut flags = vec![
            // This only selects aya's default register layout, which the probes do not use.
            "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
            format!("-Clinker={}", self.linker.display()),
            "-Clink-arg=--btf".to_owned(),
        ];
        for (path, name) in self.neutral_paths()? {
            flags.push(format!("--remap-path-prefix={}={name}", path.display()));
        }
        let mut cargo = cargo_of(&self.sysroot);
        cargo
            .args([
                task,
                "--locked",
                "--package=observer-ebpf",
                "--bin=probes",
                "--features=bpf",
            ])
            .args([
                "--profile=probes",
                "--target",
                TARGET,
                "-Zbuild-std=core",
                "--target-dir",
            ])
            .arg(target_dir().join("bpf"))
            .env("RUSTC_WRAPPER", env::current_exe()?)
            .env(AS_WRAPPER, "1")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        Ok(cargo)
    }

    /// What the line info calls each folder of this machine. The last match wins.
    fn neutral_paths(&self) -> Result<Vec<(PathBuf, &'static str)>> {
        let mut paths = vec![
            (workspace().to_owned(), "."),
            (self.library.clone(), "/rust"),
        ];
        let home = env::var_os("CARGO_HOME").map(PathBuf::from);
        let home = home
            .or_else(|| Some(env::home_dir()?.join(".cargo")))
            .context("HOME is unset")?;
        let registries = fs::read_dir(home.join("registry/src"))
            .into_iter()
            .flatten()
            .flatten();
        paths.extend(registries.map(|registry| (registry.path(), "/crates")));
        Ok(paths)
    }
}

fn cargo_of(sysroot: &Path) -> Command {
    let bin = sysroot.join("bin");
    let mut cargo = tools::cargo_at(&bin.join("cargo"));
    cargo.env("RUSTC", bin.join("rustc"));
    cargo.env(
        "PATH",
        format!("{}:{}", bin.display(), env::var("PATH").unwrap_or_default()),
    );
    cargo
}

fn sysroot() -> Result<PathBuf> {
    let version = run(Command::new("rustc").arg("--version"))?;
    let mut rustc = Command::new("rustc");
    if !version.starts_with(&format!("rustc {RUST} ")) {
        let rustup = tools::which("rustup")
            .with_context(|| format!("the probes are built with Rust {RUST}: install rustup"))?;
        progress(format_args!(
            "fetching Rust {RUST}, which the probes are built with"
        ));
        let install = [
            "toolchain",
            "install",
            RUST,
            "--profile=minimal",
            "--no-self-update",
        ];
        run(Command::new(&rustup)
            .args(install)
            .arg("--component=clippy,rust-src"))?;
        rustc = Command::new(rustup);
        rustc.args(["run", RUST, "rustc"]);
    }
    Ok(run(rustc.arg("--print=sysroot"))?.trim().into())
}

fn library(sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let name = format!("rust-src-{RUST}");
    let mut places = [
        sysroot.join(LIBRARY),
        tools::cache_dir().join(&name).join(LIBRARY),
    ]
    .into_iter();
    match places.find(|library| library.join("core/Cargo.toml").exists()) {
        Some(library) => Ok(library),
        None => tools::conda(&name, &["--no-deps", &format!("rust-src={RUST}")])
            .map(|prefix| prefix.join(LIBRARY))
            .context("Rust's source is missing: run `rustup component add rust-src`"),
    }
}

/// Links against the LLVM that comes with Rust, so the machine needs none of its own.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let llvm = fs::read_dir(sysroot.join("lib"))?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|path| path.to_string_lossy().contains("/libLLVM.so."))
        .context("this Rust comes without LLVM: install Rust with rustup")?;
    let name = format!("bpf-linker-{BPF_LINKER}");
    let root = tools::cached(&name, &llvm.to_string_lossy(), |root| {
        progress(format_args!("building bpf-linker {BPF_LINKER}"));
        let lib = root.join("lib");
        fs::create_dir(&lib)?;
        symlink(&llvm, lib.join("libLLVM.so"))?;
        symlink(&llvm, lib.join(llvm.file_name().unwrap_or_default()))?;
        // LLVM does the work, so an optimised build would gain nothing.
        run(cargo_of(sysroot)
            .args([
                "install",
                "bpf-linker",
                "--version",
                BPF_LINKER,
                "--locked",
                "--debug",
            ])
            .args(["--no-default-features", "--features", LLVM, "--root"])
            .arg(root)
            .env("LLVM_PREFIX", root)
            .env_remove("CARGO_TARGET_DIR"))
        .map(drop)
    })?;
    Ok(root.join("bin/bpf-linker"))
}
