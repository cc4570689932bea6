//! The program that holds the lab tests, and what it needs to run one.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use lab::Lane;
use serde_json::Value;
use tools::{Architecture, build, cargo};

use crate::test::TOOLING;

/// The labs share a few processors, so Kubernetes, etcd and the runtime are told to spare them.
const THRIFT: [(&str, &str); 3] = [
    ("GOGC", "400"),
    // With more, idle threads spin while they look for work.
    ("GOMAXPROCS", "1"),
    // A lab's power cut leaves the kernel running, so it loses no unsynced write.
    ("ETCD_UNSAFE_NO_FSYNC", "true"),
];

pub struct Harness {
    program: PathBuf,
    daemon: PathBuf,
    helper: PathBuf,
    plugin: PathBuf,
}

impl Harness {
    /// It selects packages as the unit tests do, so that cargo compiles nothing twice.
    pub fn build() -> Result<Self> {
        Ok(Self {
            program: built(&format!("{TOOLING} --test=lab"), "lab")?,
            plugin: built("--test=plugin", "kubectl-podip_observer")?,
            daemon: build::daemon()?,
            helper: build::lab_helper(Architecture::HOST)?,
        })
    }

    pub fn list(&self) -> Result<Vec<String>> {
        let listed = tools::run(self.command().arg("--list"))?;
        let names = listed.lines().filter_map(|it| it.strip_suffix(": test"));
        Ok(names.map(str::to_owned).collect())
    }

    /// Runs one test. Returns its output if it fails.
    pub fn run(&self, test: &str, lane: &Lane) -> Result<Option<String>> {
        let mut command = self.command();
        lane.admit(command.args(["--exact", test]))?;
        let output = command.stderr(Stdio::inherit()).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        Ok((!output.status.success()).then(|| format!("{text}{}", output.status)))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .arg("--ignored")
            .env("LAB_DAEMON", &self.daemon)
            .env("LAB_HELPER", &self.helper)
            .env("LAB_PLUGIN", &self.plugin)
            .envs(THRIFT)
            .current_dir(tools::workspace().join("lab"));
        command
    }
}

/// Builds the tests that `selection` names, and returns the program `target` among what that takes.
fn built(selection: &str, target: &str) -> Result<PathBuf> {
    let build = "test --locked --no-run --message-format=json-render-diagnostics";
    let messages = tools::run(cargo().args(build.split(' ').chain(selection.split(' '))))?;
    let program = messages.lines().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let path = message["executable"].as_str()?;
        (message["target"]["name"] == target).then(|| path.into())
    });
    program.with_context(|| format!("cargo built no {target}"))
}
