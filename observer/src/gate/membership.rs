//! One step into the CNI chain or out of it, for the installer, `check` and `cleanup`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use observer_core::chain::{self, ChainEntry, Files, Obstacle};
use rustix::fs::statfs;

use super::binary::Binary;
use crate::{
    chain::ConfDir,
    host::CniDirs,
    runtime::{CniStatus, Runtime},
};

const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// Whether the gate can join, without changing anything.
pub async fn plan(entry: &ChainEntry, runtime: &Runtime) -> Result<()> {
    let (dirs, status) = (runtime.cni_dirs().await?, runtime.cni_status().await?);
    let found = ConfDir::open(&dirs)?.read()?;
    Ok(join(&found, &dirs, entry, runtime, status.as_ref()).1?)
}

pub(super) fn join(
    found: &Files,
    dirs: &CniDirs,
    entry: &ChainEntry,
    runtime: &Runtime,
    status: Option<&CniStatus>,
) -> (Files, Result<(), Obstacle>) {
    let finds_plugin_beside = |first: &str| match status {
        Some(status) => (status.dirs.bins.iter()).any(|it| dirs.is_same_directory(it, &dirs.bin)),
        None => dirs.root.has(dirs.bin.join(first)),
    };
    let outlives_reboot = |directory: &Path| {
        let in_memory = [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC];
        let kind = (dirs.root.resolve(directory)).and_then(|it| Ok(statfs(&*it)?.f_type));
        kind.is_ok_and(|kind| !in_memory.contains(&(kind as u32)))
    };
    let host = chain::Host {
        conf_dir: &dirs.conf.to_string_lossy(),
        bin_dir: &dirs.bin.to_string_lossy(),
        loads_drop_ins: chain::loads_drop_ins(&runtime.description),
        conf_dir_outlives_reboot: outlives_reboot(&dirs.conf),
        bin_dir_outlives_reboot: outlives_reboot(&dirs.bin),
        finds_plugin_beside: &finds_plugin_beside,
    };
    chain::join(found, entry, &host)
}

/// Whether the gate has left its binary or an entry on this node. A swap can take either away.
pub fn was_installed(dirs: &CniDirs) -> bool {
    Binary::exists(dirs) || remove_entries(dirs, true).is_ok_and(|files| !files.is_empty())
}

/// Returns the files that change. On a node that never had the gate, it touches nothing.
pub fn leave_chain(dirs: &CniDirs, dry_run: bool) -> Result<Vec<PathBuf>> {
    // First the marker: it also disarms an entry that the CNI writes again from its template.
    if Binary::exists(dirs) && !dry_run {
        Binary::mark_off(dirs)?;
    }
    remove_entries(dirs, dry_run)
}

pub(super) fn remove_entries(dirs: &CniDirs, dry_run: bool) -> Result<Vec<PathBuf>> {
    if (dirs.root.resolve(&dirs.conf)).is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    let conf_dir = ConfDir::open(dirs)?;
    let found = conf_dir.read()?;
    let wanted = chain::leave(&found);
    if !dry_run {
        return conf_dir.change(&found, &wanted);
    }
    let changing = (found.iter()).filter(|(name, file)| wanted.get(*name) != Some(file));
    Ok(changing.map(|(name, _)| dirs.conf.join(name)).collect())
}
