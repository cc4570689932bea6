//! The plugin's file among the node's CNI plugins. It is never deleted, since a runtime tears a pod
//! down with the chain that set it up.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader, Read},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};
use observer_core::chain::PLUGIN;

use crate::host::CniDirs;

const OWN: &str = "/proc/self/exe";
/// A file beside the binary that says that the gate is off. The plugin obeys it while no daemon
/// answers.
pub const OFF_MARKER: &str = "podip-observer.off";

#[derive(Default)]
pub struct Binary {
    /// The file's identity and change time when it was last found to equal this program.
    verified: Option<Stamp>,
}

type Stamp = (u64, u64, i64, i64);

impl Binary {
    pub fn exists(dirs: &CniDirs) -> bool {
        dirs.root.has(dirs.bin.join(PLUGIN))
    }

    pub fn is_marked_off(dirs: &CniDirs) -> bool {
        dirs.root.has(dirs.bin.join(OFF_MARKER))
    }

    pub fn mark_off(dirs: &CniDirs) -> Result<()> {
        if Self::is_marked_off(dirs) {
            return Ok(());
        }
        change(dirs, OFF_MARKER, |path| fs::write(path, ""))
    }

    pub fn is_in_place(&self, dirs: &CniDirs) -> bool {
        self.verified.is_some() && self.verified == open(dirs).and_then(stamp).ok()
    }

    /// Writes only if the file differs, and atomically, since pods may be starting.
    pub fn install(&mut self, dirs: &CniDirs) -> Result<()> {
        if self.is_in_place(dirs) {
            return Ok(());
        }
        if Self::is_marked_off(dirs) {
            change(dirs, OFF_MARKER, |path| fs::remove_file(path))?;
        }
        change(dirs, PLUGIN, |path| {
            if !open(dirs).and_then(is_this_program).unwrap_or(false) {
                copy_this_program(path)?;
            }
            self.verified = Some(stamp(open(dirs)?)?);
            Ok(())
        })
    }
}

fn open(dirs: &CniDirs) -> io::Result<File> {
    dirs.root.open(dirs.bin.join(PLUGIN))
}

fn stamp(file: File) -> io::Result<Stamp> {
    let it = file.metadata()?;
    Ok((it.dev(), it.ino(), it.ctime(), it.ctime_nsec()))
}

/// Runs `job` on the path of the file `name` in the CNI's plugin directory.
pub fn change(dirs: &CniDirs, name: &str, job: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let path = dirs.bin.join(name);
    (dirs.root.place(&path).and_then(|place| job(&place)))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn copy_this_program(path: &Path) -> io::Result<()> {
    let draft = path.with_file_name(format!(".{PLUGIN}.new"));
    let mut file = File::create(&draft)?;
    io::copy(&mut File::open(OWN)?, &mut file)?;
    file.set_permissions(Permissions::from_mode(0o755))?;
    file.sync_all()?;
    // A file that is open for writing cannot be executed.
    drop(file);
    fs::rename(draft, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

fn is_this_program(installed: File) -> io::Result<bool> {
    let (own, metadata) = (File::open(OWN)?, installed.metadata()?);
    let bytes = |file| BufReader::new(file).bytes().map_while(Result::ok);
    Ok(metadata.len() == own.metadata()?.len()
        && metadata.mode() & 0o100 != 0
        && bytes(own).eq(bytes(installed)))
}
