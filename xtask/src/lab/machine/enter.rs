//! Runs a command in a lab's namespaces and cgroups, and stands in for it outside.

use std::env;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, exit};

use anyhow::{Context, Result};

use super::cgroups::Cgroups;
use super::init::NAMESPACES;
use super::{State, sys};

/// Signals and the exit code pass through. The command dies with this process or with its parent.
pub fn run(state: &State, mut command: Command) -> Result<()> {
    let parent = sys::pidfd(parent_id() as i32)?;
    let init = state.init()?;
    let folder = env::current_dir()?;
    Cgroups::of(state)?.join()?;
    sys::setns(&init, NAMESPACES | libc::CLONE_NEWPID).context("cannot enter the lab")?;
    // The node may have replaced the folder, in which case the command starts in `/`.
    let _ = env::set_current_dir(folder);

    // SAFETY: the closure makes one system call and does not allocate.
    let mut child = unsafe { command.pre_exec(sys::die_with_parent) }
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let pid = child.id() as i32;
    sys::forward_signals(pid);
    if sys::first_readable(&[&sys::pidfd(pid)?, &parent], -1)? == Some(1) {
        child.kill()?;
    }
    exit(sys::exit_code(child.wait()?))
}
