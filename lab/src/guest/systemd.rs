//! A guest that stands for a newcomer's machine.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use machine::guest::systemd::Job;
use machine::options::Guest;
use machine::sys;

use super::qemu::Hardware;

/// Boots this machine's files with cgroup v2 and systemd, runs `script` as root, and returns the
/// console's output, which also goes to `console.log` in `folder`. The guest has no network.
pub fn run_under_systemd(folder: &Path, script: String) -> Result<String> {
    let mut hardware = Hardware::fetch(&Guest::default())?;
    // Older packages have a /lib folder, which would hide the machine's link of that name.
    let suite = tools::Suite::Named("trixie");
    hardware.layer = Some(tools::debian_self_contained(
        "systemd",
        suite,
        &["systemd"],
    )?);
    let job = Job {
        script,
        folders: vec![
            tools::workspace().into(),
            tools::target_dir(),
            tools::cache_dir(),
        ],
    };
    let console = folder.join("console.log");
    tools::write(&console, "")?;
    let files = vec![(Job::FILE.into(), serde_json::to_vec(&job)?)];
    let line = hardware.prepare(folder, &console, None, "systemd-guest-init", files)?;
    let mut qemu = Command::new(&line[0]);
    // SAFETY: the closure makes one system call and does not allocate.
    tools::run(unsafe { qemu.args(&line[1..]).pre_exec(sys::die_with_parent) })?;
    Ok(String::from_utf8_lossy(&std::fs::read(console)?).into_owned())
}
