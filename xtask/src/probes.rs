//! Builds the eBPF probes into the object that the daemon embeds.
//!
//! The object is committed, so that building the daemon needs stable Rust alone. It depends on
//! nothing but the sources and the versions of Rust and the linker, so anybody can check it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::build::elf::{Builder, SectionData};
use object::elf::SHT_STRTAB;
use tools::rust::Toolchain;
use tools::{progress, run, run_visibly, target_dir, workspace};

const BPF_LINKER: &str = "0.13.0";
/// The feature of bpf-linker that matches the pinned Rust's LLVM.
const LLVM: &str = "llvm-22";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "observer/src/kernel/probes.bpf.o";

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
    run_visibly(cargo("clippy")?.args(["--", "-Dwarnings"]))
}

fn build() -> Result<Vec<u8>> {
    run_visibly(&mut cargo("build")?)?;
    let linked = fs::read(target_dir().join("bpf").join(TARGET).join("probes/probes"))?;
    without_dwarf(&linked).context("bpf-linker wrote a malformed object")
}

/// Drops DWARF. It is most of the file, and of no use once BTF is made from it.
fn without_dwarf(elf: &[u8]) -> Result<Vec<u8>> {
    let mut object = Builder::read(elf)?;
    for section in &mut object.sections {
        section.delete = [&b".debug_"[..], b".rel.debug_"]
            .iter()
            .any(|it| section.name.starts_with(it));
    }
    // LLVM keeps the names of sections with those of symbols, and the writer wants them apart.
    let names = object.sections.add();
    (names.name, names.sh_type) = (b".shstrtab"[..].into(), SHT_STRTAB);
    (names.data, names.sh_addralign) = (SectionData::SectionString, 1);
    let mut stripped = Vec::new();
    object.write(&mut stripped)?;
    Ok(stripped)
}

fn cargo(task: &str) -> Result<Command> {
    let toolchain = Toolchain::fetch()?;
    let flags = [
        // This only selects aya's default register layout, which the probes do not use.
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        format!("-Clinker={}", linker(&toolchain)?.display()),
        "-Clink-arg=--btf".to_owned(),
    ];
    let mut cargo = toolchain.cargo_with_own_library(task, "core", &flags)?;
    cargo
        .args(["--locked", "--package=observer-ebpf", "--bin=probes"])
        .args(["--features=bpf", "--profile=probes", "--target", TARGET])
        .arg("--target-dir")
        .arg(target_dir().join("bpf"));
    Ok(cargo)
}

/// Links against the LLVM that comes with Rust, so the machine needs none of its own.
fn linker(toolchain: &Toolchain) -> Result<PathBuf> {
    let llvm = fs::read_dir(toolchain.sysroot.join("lib"))?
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
        run(toolchain
            .cargo()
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
