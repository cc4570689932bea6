//! The guest's first file system: the lab's helper, and the modules that reach this machine's files.

use std::collections::BTreeSet;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpio::newc::{Builder, ModeFileType};
use machine::guest::{BOOT_MODULES, Boot, MODPROBE};
use tools::Architecture;

use super::kernel::{KernelFiles, busybox};

/// `files` go in as they are.
pub fn build(
    architecture: Architecture,
    kernel: &KernelFiles,
    mut files: Vec<(PathBuf, Vec<u8>)>,
) -> Result<Vec<u8>> {
    let mut copies = vec![
        (tools::build::lab_helper(architecture)?, Boot::HELPER.into()),
        (busybox(architecture)?, MODPROBE.into()),
    ];
    copies.extend(boot_modules(kernel)?);
    for (from, to) in copies {
        let data = fs::read(&from).with_context(|| format!("cannot read {}", from.display()))?;
        files.push((to, data));
    }

    // Sorted, so that each comes after its parent.
    let folders: BTreeSet<_> = (files.iter())
        .flat_map(|(path, _)| path.ancestors().skip(1))
        .collect();
    let folders = folders
        .into_iter()
        .map(|path| (path, ModeFileType::Directory, &[][..]));
    let files = (files.iter()).map(|(path, data)| (&**path, ModeFileType::Regular, &data[..]));
    let entries = folders.chain(files).map(|(path, kind, data)| {
        let entry = Builder::new(&path.to_string_lossy()).mode(0o755);
        (entry.set_mode_file_type(kind), Cursor::new(data))
    });
    Ok(cpio::write_cpio(entries, Vec::new())?)
}

/// Where each file is on this machine, and where it goes in the guest.
fn boot_modules(kernel: &KernelFiles) -> Result<Vec<(PathBuf, PathBuf)>> {
    // Each line names a module and all that it needs. Built-in modules have none.
    let dependencies = fs::read_to_string(kernel.modules.join("modules.dep"))?;
    let is_needed = |line: &&str| {
        let module = line.split(':').next().unwrap_or_default();
        BOOT_MODULES
            .iter()
            .any(|name| module.contains(&format!("/{name}.ko")))
    };
    let files = dependencies
        .lines()
        .filter(is_needed)
        .flat_map(|line| line.split([':', ' ']));
    let files: BTreeSet<_> = files
        .filter(|file| !file.is_empty())
        .chain(["modules.dep"])
        .collect();
    let folder = Path::new("/lib/modules").join(kernel.modules.file_name().context("no release")?);
    let places = |file| (kernel.modules.join(file), folder.join(file));
    Ok(files.into_iter().map(places).collect())
}
