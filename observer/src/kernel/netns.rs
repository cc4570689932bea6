//! Network namespaces by path. A handle keeps its netns alive, so it is only held for one query.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags, fstat, fstatfs, open},
    io::Errno,
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

const NSFS_MAGIC: u64 = 0x6e73_6673;

pub struct Handle {
    pub fd: OwnedFd,
    pub inode: u32,
}

impl Handle {
    /// `None` if the path is gone or is a bare mount point. Other failures say nothing of the netns.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Option<Self>> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = match open(path.as_ref(), flags, Mode::empty()) {
            Ok(fd) => fd,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::SRCH) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        let is_namespace = fstatfs(&fd)?.f_type as u64 == NSFS_MAGIC;
        let inode = fstat(&fd)?.st_ino as u32;
        Ok(is_namespace.then_some(Self { fd, inode }))
    }

    /// The calling thread's netns.
    pub fn own() -> io::Result<Self> {
        Self::open("/proc/thread-self/ns/net")?
            .ok_or_else(|| io::Error::other("/proc is not mounted"))
    }

    /// Runs `job` with the calling thread inside the netns.
    pub fn within<T>(&self, job: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let own = Self::own()?;
        // Entering our own first proves that we are allowed to come back.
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

pub fn is_netns(path: &Path) -> io::Result<bool> {
    Ok(Handle::open(path)?.is_some())
}
