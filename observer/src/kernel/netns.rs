//! Network namespaces by path. A handle keeps its netns alive, so it is only held for one query.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{fstat, fstatfs},
    io::Errno,
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::host::Host;

const NSFS_MAGIC: u64 = 0x6e73_6673;

pub struct Handle {
    pub fd: OwnedFd,
    pub inode: u32,
}

impl Handle {
    /// `None` if the path is gone or no netns is mounted on it. After any other error, the netns
    /// may still exist.
    pub fn open(host: &Host, path: &str) -> io::Result<Option<Self>> {
        Self::of(host.open_netns(Path::new(path)))
    }

    fn of(opened: io::Result<File>) -> io::Result<Option<Self>> {
        let is_gone = |error: &io::Error| {
            matches!(
                Errno::from_io_error(error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::SRCH)
            )
        };
        let fd = match opened {
            Err(error) if is_gone(&error) => return Ok(None),
            opened => OwnedFd::from(opened?),
        };
        let is_namespace = fstatfs(&fd)?.f_type as u64 == NSFS_MAGIC;
        let inode = fstat(&fd)?.st_ino as u32;
        Ok(is_namespace.then_some(Self { fd, inode }))
    }

    /// The calling thread's netns.
    pub fn own() -> io::Result<Self> {
        Self::of(File::open("/proc/thread-self/ns/net"))?
            .ok_or_else(|| io::Error::other("/proc is not mounted"))
    }

    /// Runs `job` with the calling thread inside the netns.
    pub fn within<T>(&self, job: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let own = Self::own()?;
        // Entering our own netns first proves that the thread will be allowed to come back.
        own.enter()?;
        self.enter()?;
        let result = job();
        own.enter().and(result)
    }

    fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(
            self.fd.as_fd(),
            Some(LinkNameSpaceType::Network),
        )?)
    }
}

pub fn is_netns(host: &Host, path: &str) -> io::Result<bool> {
    Ok(Handle::open(host, path)?.is_some())
}
