//! A root directory, below which paths and symlinks resolve as they would after a chroot.

use std::{
    fs::File,
    io,
    ops::Deref,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{Access, Mode, OFlags, ResolveFlags, access, open, openat2},
    io::Errno,
};

/// `openat2` fails with EAGAIN on a `..` if anything on the node is mounted or renamed at that
/// moment.
const TRIES: usize = 64;
/// The kernel's own limit on symlinks in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct Root(Arc<OwnedFd>);

/// A resolved file. It derefs to a path below `/proc/self/fd`, which is valid until this is
/// dropped.
pub struct Resolved {
    path: PathBuf,
    _handle: OwnedFd,
}

impl Root {
    pub fn at(directory: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(open(directory.as_ref(), flags, Mode::empty())?.into()))
    }

    pub fn resolve(&self, path: impl AsRef<Path>) -> io::Result<Resolved> {
        let handle = self.open_with(path.as_ref(), OFlags::PATH)?;
        Ok(Resolved {
            path: format!("/proc/self/fd/{}", handle.as_raw_fd()).into(),
            _handle: handle,
        })
    }

    /// Resolves only the parent directory, so that the file can be created, replaced or removed.
    /// The file need not exist.
    pub fn place(&self, path: &Path) -> io::Result<Resolved> {
        let mut place = self.resolve(path.with_file_name(""))?;
        place.path.extend(path.file_name());
        Ok(place)
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path).is_ok()
    }

    pub fn may_write(&self, path: &Path) -> io::Result<()> {
        Ok(access(&*self.resolve(path)?, Access::WRITE_OK)?)
    }

    /// Opens a file for reading, without blocking if it is a FIFO.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(self.open_with(path.as_ref(), flags)?.into())
    }

    /// A path that leads to the same file, and does not end in a link.
    pub fn behind_links(&self, path: &Path) -> io::Result<PathBuf> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            match self.place(&path)?.read_link() {
                Ok(target) => path = path.with_file_name("").join(target),
                Err(_) => return Ok(path),
            }
        }
        Err(Errno::LOOP.into())
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC;
        let attempt = |_| openat2(&self.0, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        let mut attempts = (0..TRIES).map(attempt);
        let outcome = attempts.find(|it| !matches!(it, Err(Errno::AGAIN)));
        Ok(outcome.unwrap_or(Err(Errno::AGAIN))?)
    }
}

impl Deref for Resolved {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn links_stay_inside_the_root_and_are_followed_afresh() {
        let node = tempfile::tempdir().unwrap();
        let at = |path| node.path().join(path);
        for (folder, text) in [("run", "old"), ("next", "new")] {
            fs::create_dir(at(folder)).unwrap();
            fs::write(at(folder).join("file"), text).unwrap();
        }
        let root = Root::at(node.path()).unwrap();
        let read = |path| io::read_to_string(root.open(path)?);

        for (target, text) in [("/run", "old"), ("../../../next", "new")] {
            let _ = fs::remove_file(at("link"));
            symlink(target, at("link")).unwrap();
            assert_eq!(read("/link/file").unwrap(), text);
            let folder = root.resolve("/link").unwrap();
            assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), text);
        }
        assert!(read("/../etc/passwd").is_err());

        symlink("../link/file", at("run/first")).unwrap();
        symlink("/run/first", at("second")).unwrap();
        let path = root.behind_links(Path::new("/second")).unwrap();
        assert_eq!(path, Path::new("/run/../link/file"));
        symlink("/loop", at("loop")).unwrap();
        assert!(root.behind_links(Path::new("/loop")).is_err());
    }
}
