//! Reaching into a pod's network from outside, even before the pod runs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Lab, patience};

pub struct PodNetns(File);

impl PodNetns {
    /// The netns of the pod that `create` makes. No other pod may be starting on the node.
    pub fn of_next_pod(node: &Lab, create: impl FnOnce() -> Result<()>) -> Result<Self> {
        let folder = format!("/proc/{}/root/run/netns", node.state.init_pid()?);
        let list = || -> BTreeSet<PathBuf> {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            entries.map(|it| it.path()).collect()
        };
        let (before, deadline) = (list(), Instant::now() + patience());
        create()?;
        loop {
            // The runtime makes the file first, and then mounts the netns on it.
            for path in list().difference(&before) {
                let netns = Self(File::open(path)?);
                if netns.run(|| Ok(())).is_ok() {
                    return Ok(netns);
                }
            }
            ensure!(Instant::now() < deadline, "no new netns in {folder}");
            sleep(Duration::from_millis(2));
        }
    }

    /// Runs `job` on a thread inside the namespace. Sockets that it opens stay there.
    pub fn run<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let inside = || {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            job()
        };
        let joined = thread::scope(|scope| scope.spawn(inside).join());
        joined.map_err(|_| anyhow!("a job in a pod's netns panicked"))?
    }
}
