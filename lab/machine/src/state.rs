//! A lab's folder, through which its processes find each other.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::options::{FIRST_NODE, Identity, Options, SECOND_NODE};
use crate::sys;

/// Not `TMPDIR`, which may lie below a folder that the node replaces with its own.
const PARENT: &str = "/tmp";
const PREFIX: &str = "podip-lab-";
/// Ends the name of a second node's folder. No lab's own name has a dot.
const SECOND: &str = ".2";

#[derive(Clone, Debug)]
pub struct State {
    pub name: String,
    pub dir: PathBuf,
}

impl State {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            dir: Path::new(PARENT).join(format!("{PREFIX}{name}")),
        }
    }

    /// The second node has namespaces and a folder of its own.
    pub fn of_second_node(&self) -> Self {
        Self::named(&format!("{}{SECOND}", self.name))
    }

    pub fn of_first_node(&self) -> Self {
        Self::named(self.name.trim_end_matches(SECOND))
    }

    pub fn identity(&self) -> Identity {
        if self.name.ends_with(SECOND) {
            SECOND_NODE
        } else {
            FIRST_NODE
        }
    }

    /// Every lab on this machine, alive or not.
    pub fn all() -> Result<Vec<Self>> {
        let names =
            fs::read_dir(PARENT)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(names
            .filter_map(|name| name.strip_prefix(PREFIX).map(Self::named))
            .filter(Self::exists)
            .collect())
    }

    /// Anybody can create the folder's name, but only root's holds a lab.
    pub fn exists(&self) -> bool {
        fs::symlink_metadata(&self.dir).is_ok_and(|folder| folder.is_dir() && folder.uid() == 0)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.path(format!("logs/{name}.log"))
    }

    pub fn options(&self) -> Result<Options> {
        Ok(serde_json::from_slice(&fs::read(
            self.path("options.json"),
        )?)?)
    }

    /// The lab's own copy of `lab-helper`, which no rebuild changes.
    pub fn helper_path(&self) -> PathBuf {
        self.path("lab-helper")
    }

    pub fn helper(&self, job: &str) -> Command {
        let mut command = Command::new(self.helper_path());
        command.arg(job);
        command
    }

    pub fn note_process(&self, role: &str, pid: i32) -> Result<()> {
        let started = start_time(pid).with_context(|| format!("the lab's {role} has ended"))?;
        tools::write(
            &self.path(format!("{role}.pid")),
            format!("{pid} {started}"),
        )
    }

    /// The machine's PID for the process noted as `role`, while that runs.
    pub fn process(&self, role: &str) -> Option<i32> {
        let noted = fs::read_to_string(self.path(format!("{role}.pid"))).ok()?;
        let (pid, started) = noted.split_once(' ')?;
        let pid = pid.parse().ok()?;
        (start_time(pid)? == started).then_some(pid)
    }

    pub fn init_pid(&self) -> Result<i32> {
        let pid = self.exists().then(|| self.process("init")).flatten();
        pid.with_context(|| {
            format!(
                "lab {:?} is not running: run `cargo xtask lab up`",
                self.name
            )
        })
    }

    pub fn init(&self) -> Result<OwnedFd> {
        Ok(sys::pidfd(self.init_pid()?)?)
    }
}

/// When a live process started, which tells it from a later one with the same PID.
fn start_time(pid: i32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    fields
        .get(19)
        .filter(|_| fields[0] != "Z")
        .map(|time| (*time).to_owned())
}
