//! Runs the very commands that docs/record.md shows.

use std::{env, fs, path::PathBuf, process::Command, time::SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;
use lab::Lab;
use serde_json::Value;

pub const PAGE: &str = include_str!("../../../../docs/record.md");

/// A folder in which the page's first commands have been run.
pub struct Manual {
    folder: PathBuf,
    programs: PathBuf,
}

impl Manual {
    /// `logs` is what `kubectl logs` prints.
    pub fn gather(lab: &Lab, logs: &str) -> Result<Self> {
        let this = Self {
            folder: lab.path("record"),
            programs: tools::conda("jq", &["jq=1.7.1"])?.join("bin"),
        };
        tools::write(&this.folder.join("logs"), logs)?;
        this.run("## Asking it", &[])?;
        Ok(this)
    }

    pub fn read(&self, file: &str) -> Result<Vec<Value>> {
        json_lines(&fs::read_to_string(self.folder.join(file))?)
    }

    pub fn unpoliced_on(&self, day: &str) -> Result<Vec<Value>> {
        self.run("### Which pods ran unpoliced", &[("day", day)])
    }

    pub fn owners(&self, ip: &str, at: SystemTime) -> Result<Vec<Value>> {
        let at = format!("{:.6}", Timestamp::try_from(at)?);
        let variables = [("ip", ip), ("at", at.trim_end_matches('Z'))];
        self.run("### Who had this IP", &variables)
    }

    pub fn gaps(&self) -> Result<Vec<Value>> {
        self.run("### What did the daemons not see", &[])
    }

    /// Runs the first block below the heading, with `variables` in place of its line of examples.
    fn run(&self, heading: &str, variables: &[(&str, &str)]) -> Result<Vec<Value>> {
        let block = (PAGE.split_once(heading)).and_then(|(_, rest)| rest.split("```").nth(1));
        let block = block.with_context(|| format!("no commands below {heading}"))?;
        let commands = block.lines().skip(if variables.is_empty() { 1 } else { 2 });
        let commands = Vec::from_iter(commands).join("\n");
        let path = format!("{}:{}", self.programs.display(), env::var("PATH")?);
        json_lines(&tools::run(
            Command::new("bash")
                .args(["-euo", "pipefail", "-c"])
                .arg(format!("kubectl() {{ cat logs; }}\n{commands}"))
                .current_dir(&self.folder)
                .env("PATH", path)
                .envs(variables.iter().copied()),
        )?)
    }
}

fn json_lines(text: &str) -> Result<Vec<Value>> {
    text.lines()
        .map(|it| Ok(serde_json::from_str(it)?))
        .collect()
}
