//! Network namespaces by path. A handle keeps its netns alive, so it is only held for one query.

use std::{
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags, fstat, fstatfs, open},
    io::Errno,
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
}

pub fn is_netns(path: &Path) -> io::Result<bool> {
    Ok(Handle::open(path)?.is_some())
}

/// The inode of one of this process's namespaces: `net` or `pid`.
pub fn own_inode(kind: &str) -> io::Result<u32> {
    Ok(std::fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() as u32)
}
