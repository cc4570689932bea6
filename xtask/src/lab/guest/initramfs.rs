//! The guest's first file system: xtask, and the modules that reach this machine's files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::KernelFiles;
use crate::lab::busybox;
use crate::tools;

pub const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

pub fn build(xtask: &Path, kernel: &KernelFiles) -> Result<Vec<u8>> {
    let mut archive = Cpio::default();
    archive.copy(xtask, "/xtask".as_ref())?;
    archive.copy(&busybox()?, "/sbin/modprobe".as_ref())?;
    let libraries = tools::run(Command::new("ldd").arg(xtask))?;
    for library in libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        archive.copy(library.as_ref(), library.as_ref())?;
    }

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
    for file in files {
        archive.copy(&kernel.modules.join(file), &folder.join(file))?;
    }
    archive.entry("TRAILER!!!".as_ref(), 0, &[]);
    Ok(archive.bytes)
}

/// An archive in the "newc" format.
#[derive(Default)]
struct Cpio {
    bytes: Vec<u8>,
    folders: BTreeSet<PathBuf>,
}

impl Cpio {
    fn copy(&mut self, from: &Path, to: &Path) -> Result<()> {
        let folders: Vec<_> = to.ancestors().skip(1).collect();
        for folder in folders.into_iter().rev().skip(1) {
            if self.folders.insert(folder.to_owned()) {
                self.entry(folder, libc::S_IFDIR | 0o755, &[]);
            }
        }
        let data = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        self.entry(to, libc::S_IFREG | 0o755, &data);
        Ok(())
    }

    fn entry(&mut self, path: &Path, mode: u32, data: &[u8]) {
        let name = format!("{}\0", path.display());
        // inode, mode, uid, gid, links, time, size, four device numbers, name size, checksum
        let fields = [
            0,
            mode as usize,
            0,
            0,
            1,
            0,
            data.len(),
            0,
            0,
            0,
            0,
            name.len(),
            0,
        ];
        let header = format!(
            "070701{}{name}",
            fields.map(|field| format!("{field:08x}")).concat()
        );
        for part in [header.as_bytes(), data] {
            self.bytes.extend_from_slice(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
