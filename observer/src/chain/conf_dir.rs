//! The runtime's CNI configuration directory, which the CNI's installer may write at any moment.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use observer_core::chain::{self, DROP_IN, File, Files, Obstacle};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::host::{CniDirs, Root};

const MAX_FILE: u64 = 1 << 20;
/// The name of a file that is being written. Runtimes do not load a file with this extension.
const DRAFT: &str = ".podip-observer.new";

/// The directory, locked while this is open so that `cleanup` and the daemon take turns.
pub struct ConfDir<'a> {
    root: &'a Root,
    path: &'a Path,
    handle: fs::File,
}

impl<'a> ConfDir<'a> {
    pub fn open(CniDirs { root, conf, .. }: &'a CniDirs) -> Result<Self> {
        let handle = match root.open(conf).and_then(|it| it.lock().map(|()| it)) {
            // The directory is missing until the CNI's installer has run.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(Obstacle::NoList(conf.display().to_string()))
            }
            opened => opened.with_context(|| format!("cannot open {}", conf.display()))?,
        };
        Ok(Self {
            root,
            path: conf,
            handle,
        })
    }

    pub fn read(&self) -> Result<Files> {
        let mut files = Files::new();
        let directory = self.root.resolve(self.path)?;
        for entry in fs::read_dir(&*directory)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let is_directory =
                (self.root.resolve(self.path.join(&name))).is_ok_and(|it| it.is_dir());
            let name = match is_directory {
                true => format!("{name}/{DROP_IN}"),
                false if chain::is_relevant(&name) => name,
                false => continue,
            };
            let path = self.path.join(&name);
            let is_link = || directory.join(&name).is_symlink();
            match read_file(self.root, &path) {
                Ok(file) => files.extend([(name, file)]),
                Err(error) if error.kind() == ErrorKind::NotFound && !is_link() => {}
                Err(error) if name.ends_with(DROP_IN) => {
                    return Err(error).context(format!("cannot read {}", path.display()));
                }
                Err(error) => {
                    let fault = Some(error.to_string());
                    files.insert(
                        name,
                        File {
                            fault,
                            ..File::default()
                        },
                    );
                }
            }
        }
        Ok(files)
    }

    /// Returns the paths that changed. Removals come last, so the runtime always finds a plugin
    /// list.
    pub fn change(&self, found: &Files, wanted: &Files) -> Result<Vec<PathBuf>> {
        let mut changed = Vec::new();
        let failed = |path: &Path| format!("cannot change {}", path.display());
        for (name, file) in wanted
            .iter()
            .filter(|(name, file)| found.get(*name) != Some(file))
        {
            let path = self.path.join(name);
            write_file(self.root, &path, found.get(name), file).with_context(|| failed(&path))?;
            changed.push(path);
        }
        for (name, file) in found.iter().filter(|(name, _)| !wanted.contains_key(*name)) {
            let path = self.path.join(name);
            remove_file(self.root, &path, file).with_context(|| failed(&path))?;
            changed.push(path);
        }
        if !changed.is_empty() {
            self.handle.sync_all()?;
            self.prompt_reload()?;
        }
        Ok(changed)
    }

    /// Makes the runtime reload, since it does not watch subdirectories. CRI-O reloads when a file
    /// appears and containerd when one is removed, so this does both.
    fn prompt_reload(&self) -> io::Result<()> {
        let directory = self.root.resolve(self.path)?;
        let path = directory.join(DRAFT);
        fs::File::options().create(true).append(true).open(&path)?;
        fs::remove_file(path)
    }
}

pub fn read_file(root: &Root, path: &Path) -> io::Result<File> {
    let file = root.open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE {
        return Err(io::Error::other("it is no regular file of at most 1 MiB"));
    }
    Ok(File {
        text: io::read_to_string(file.take(MAX_FILE))?,
        mode: metadata.mode() & 0o777,
        fault: None,
    })
}

fn changed_meanwhile() -> io::Error {
    io::Error::other("its owner changed it meanwhile")
}

/// Swaps the new file in atomically. If somebody has changed the old file since it was read, the
/// swap is undone.
fn write_file(root: &Root, path: &Path, old: Option<&File>, new: &File) -> io::Result<()> {
    // If the file is a symlink, replace its target and keep the link.
    let on_node = old.map_or(Ok(path.to_owned()), |_| root.behind_links(path))?;
    let parent = on_node.parent().unwrap_or(path);
    if !root.has(parent) {
        fs::create_dir(&*root.place(parent)?)?;
    }
    let path = &*root.place(&on_node)?;
    let (directory, draft) = (path.with_file_name("."), path.with_file_name(DRAFT));
    let mut file = fs::File::create(&draft)?;
    file.set_permissions(Permissions::from_mode(new.mode))?;
    if let Ok(owner) = path.metadata() {
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    file.write_all(new.text.as_bytes())?;
    file.sync_all()?;

    let rename = |flags| renameat_with(CWD, &draft, CWD, path, flags);
    let Some(old) = old else {
        rename(RenameFlags::NOREPLACE)?;
        return fs::File::open(directory)?.sync_all();
    };
    rename(RenameFlags::EXCHANGE)?;
    let is_unchanged = read_file(root, &on_node.with_file_name(DRAFT))
        .is_ok_and(|swapped_out| swapped_out == *old);
    if !is_unchanged {
        rename(RenameFlags::EXCHANGE)?;
    }
    fs::remove_file(&draft)?;
    is_unchanged.then_some(()).ok_or_else(changed_meanwhile)
}

fn remove_file(root: &Root, path: &Path, old: &File) -> io::Result<()> {
    if read_file(root, path)? != *old {
        return Err(changed_meanwhile());
    }
    fs::remove_file(&*root.place(path)?)?;
    if let Some(directory) = path.parent().filter(|_| path.ends_with(DROP_IN)) {
        // This fails, as it should, if the directory holds other drop-ins.
        let _ = fs::remove_dir(&*root.place(directory)?);
    }
    Ok(())
}
