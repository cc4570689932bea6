//! Adds the gate to the CNI chain or removes it, for the installer, `check` and `cleanup`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use observer_core::{
    GateHistory,
    chain::{self, ChainEntry, Files, Joined, Obstacle, RuntimeTraits},
};

use super::binary::Binary;
use crate::{chain::ConfDir, host::CniDirs, runtime::Runtime};

/// The processes that maintain Multus's configuration: thick, thin, and thin before version 4.
const MULTUS_PROGRAMS: [&str; 3] = ["multus-daemon", "thin_entrypoint", "entrypoint.sh"];

/// Whether the gate can join, without changing anything.
pub async fn plan(entry: &ChainEntry, runtime: &Runtime) -> Result<Joined> {
    let dirs = runtime.cni_dirs().await?;
    let found = ConfDir::open(&dirs)?.read()?;
    let joined = join(&found, &dirs, entry, runtime, None)?.1?;
    if !Binary::exists(&dirs) {
        ensure_writable(&dirs, &dirs.bin)?;
    }
    Ok(joined)
}

/// Runs [`chain::join`] with this node's facts. Fails if the files must change but are not
/// writable.
pub(super) fn join(
    found: &Files,
    dirs: &CniDirs,
    entry: &ChainEntry,
    runtime: &Runtime,
    last_drop_in: Option<&String>,
) -> Result<(Files, Result<Joined, Obstacle>)> {
    let is_bin_dir = |it: &PathBuf| dirs.is_same_directory(it, &dirs.bin);
    let host = chain::Host {
        conf_dir: &dirs.conf.to_string_lossy(),
        bin_dir: &dirs.bin.to_string_lossy(),
        runtime: RuntimeTraits::of(&runtime.description),
        conf_dir_outlives_reboot: dirs.root.outlives_reboot(&dirs.conf),
        bin_dir_outlives_reboot: dirs.root.outlives_reboot(&dirs.bin),
        searches_bin_dir: dirs.searched.as_ref().map(|it| it.iter().any(is_bin_dir)),
        has_plugin: &|plugin| dirs.root.has(dirs.bin.join(plugin)),
        is_alive: &|plugin| is_alive(dirs, plugin),
        last_drop_in,
    };
    let (wanted, outcome) = chain::join(found, entry, &host);
    if wanted != *found {
        ensure_writable(dirs, &dirs.conf)?;
    }
    Ok((wanted, outcome))
}

fn ensure_writable(dirs: &CniDirs, directory: &Path) -> Result<(), Obstacle> {
    (dirs.root.may_write(directory)).map_err(|cause| Obstacle::Unwritable {
        directory: directory.display().to_string(),
        cause: cause.to_string(),
    })
}

/// Whether a plugin is still installed. Multus leaves its binary behind when it is uninstalled, so
/// one of its processes must be running too.
fn is_alive(dirs: &CniDirs, plugin: &str) -> bool {
    let mut directories = dirs.searched.iter().flatten().chain([&dirs.bin]);
    directories.any(|it| dirs.root.has(it.join(plugin)))
        && (!plugin.starts_with("multus") || multus_runs())
}

fn multus_runs() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut names = processes.flat_map(|it| fs::read_to_string(it.path().join("comm")));
    names.any(|name| MULTUS_PROGRAMS.contains(&name.trim_end()))
}

/// Whether the gate's binary or an entry is on this node. Both are checked, since either directory
/// may have been replaced.
pub fn was_installed(dirs: &CniDirs) -> bool {
    Binary::exists(dirs) || files_with_entries(dirs).is_ok_and(|files| !files.is_empty())
}

/// A gate that was turned off has left its marker. One that has merely lost its entry, to a reboot or
/// to the CNI's installer, has not.
pub(super) fn history(dirs: &CniDirs) -> GateHistory {
    match was_installed(dirs) && !Binary::is_marked_off(dirs) {
        true => GateHistory::WasOn,
        false => GateHistory::WasOff,
    }
}

/// Returns the files that it changed. On a node that never had the gate, it touches nothing.
pub fn leave_chain(dirs: &CniDirs) -> Result<Vec<PathBuf>> {
    // The marker comes first, as it also disables an entry that the CNI rewrites from its template.
    if Binary::exists(dirs) {
        Binary::mark_off(dirs)?;
    }
    remove_entries(dirs)
}

pub(super) fn remove_entries(dirs: &CniDirs) -> Result<Vec<PathBuf>> {
    with_removal_plan(dirs, |conf_dir, found, wanted| {
        conf_dir.change(found, wanted)
    })
}

/// The files that [`leave_chain`] would change.
pub fn files_with_entries(dirs: &CniDirs) -> Result<Vec<PathBuf>> {
    with_removal_plan(dirs, |_, found, wanted| {
        let changing = (found.iter()).filter(|(name, file)| wanted.get(*name) != Some(file));
        Ok(changing.map(|(name, _)| dirs.conf.join(name)).collect())
    })
}

/// Gives `job` the locked directory, its files as they are, and its files without the gate.
fn with_removal_plan(
    dirs: &CniDirs,
    job: impl FnOnce(&ConfDir, &Files, &Files) -> Result<Vec<PathBuf>>,
) -> Result<Vec<PathBuf>> {
    if (dirs.root.resolve(&dirs.conf)).is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    let conf_dir = ConfDir::open(dirs)?;
    let found = conf_dir.read()?;
    let wanted = chain::leave(&found, &|plugin| is_alive(dirs, plugin));
    job(&conf_dir, &found, &wanted)
}
