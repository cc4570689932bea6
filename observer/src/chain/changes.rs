//! Tells when to look at the CNI's configuration directory again.

use std::{future::pending, os::fd::OwnedFd, time::Duration};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::timeout,
};
use tracing::warn;

use crate::host::CniDirs;

/// The directory is read at least this often, since inotify misses a swapped directory and a change
/// to a link's target.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Changes(Option<AsyncFd<OwnedFd>>);

impl Changes {
    /// Falls back to polling if other programs have used up the node's inotify instances.
    pub fn new() -> Self {
        let open = || {
            let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
            // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
            Ok(unsafe { AsyncFd::register(inotify) }?)
        };
        let complain = |error: &std::io::Error| {
            warn!(%error, "no inotify, so a change of the CNI configuration is seen up to {LONGEST_PAUSE:?} late");
        };
        Self(open().inspect_err(complain).ok())
    }

    /// Call this before each read of the directory, since its path may now lead to another one.
    pub fn watch(&self, dirs: &CniDirs) {
        let events = WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE;
        if let (Some(inotify), Ok(directory)) = (&self.0, dirs.root.resolve(&dirs.conf)) {
            // If the directory cannot be watched, polling still finds its changes.
            let _ = inotify::add_watch(inotify, &*directory, events);
        }
    }

    pub async fn next(&self) {
        let read = |fd: &_| Ok(rustix::io::read(fd, &mut [0; 4096])?);
        let event = async {
            match &self.0 {
                Some(inotify) => inotify.async_io(Interest::READABLE, read).await,
                None => pending().await,
            }
        };
        let _ = timeout(LONGEST_PAUSE, event).await;
    }
}
