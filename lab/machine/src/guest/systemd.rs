//! The PID 1 of a guest that stands for a newcomer's machine: cgroup v2, run by systemd.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::boot::switch_root;
use crate::sys::{bind, mount};

/// Without default dependencies, none of the services that this machine has enabled starts.
const UNIT: &str = "[Unit]
DefaultDependencies=no
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Slice=user.slice
ExecStart=/bin/sh /run/job.sh
StandardOutput=file:/dev/console
";

/// What the guest does before it powers off.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// Its output goes to the console.
    pub script: String,
    /// The machine's folders that stay visible even if they are in `/tmp`, which is made empty.
    pub folders: Vec<PathBuf>,
}

impl Job {
    pub const FILE: &str = "/job.json";
}

pub fn init() -> Result<()> {
    let job: Job = serde_json::from_slice(&fs::read(Job::FILE)?)?;
    switch_root()?;
    // A lab keeps the upper layers of its overlays in /tmp, which cannot be an overlay itself.
    let folders: Result<Vec<_>, _> = job.folders.iter().map(File::open).collect();
    mount("tmpfs", "/tmp", "tmpfs", "size=75%")?;
    for (folder, path) in folders?.iter().zip(&job.folders) {
        bind(format!("/proc/self/fd/{}", folder.as_raw_fd()), path)?;
    }
    tools::write(Path::new("/run/job.sh"), job.script)?;
    tools::write(Path::new("/run/systemd/system/job.service"), UNIT)?;
    let mut systemd = Command::new("/lib/systemd/systemd");
    Err(systemd
        .args(["--unit=job.service", "--show-status=no"])
        .exec()
        .into())
}
