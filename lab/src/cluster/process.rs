//! Programs that a test keeps running on the node.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Lab, Place, under_test, unpoisoned, wait_for};

/// A line of a program's standard output.
#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    /// Null unless the line is JSON.
    pub json: Value,
}

/// A running program. Its output is recorded, its errors are logged, and it is killed on drop.
pub struct Process<'a> {
    lab: &'a Lab,
    name: String,
    stand_in: Child,
    lines: Arc<Mutex<Vec<Line>>>,
    reader: Option<JoinHandle<()>>,
}

impl Lab {
    /// Starts `program` on the node, after `configure` has given it arguments and variables.
    pub fn spawn(
        &self,
        program: impl AsRef<OsStr>,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Process<'_>> {
        let name = Path::new(program.as_ref()).file_name().unwrap_or_default();
        self.spawn_as(&name.to_string_lossy(), &program, configure)
    }

    /// Like `spawn`, with another name for its log.
    pub(super) fn spawn_as(
        &self,
        name: &str,
        program: impl AsRef<OsStr>,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Process<'_>> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("{name}-{}-{count}", std::process::id());
        let mut command = self.helper(Place::Node, "exec");
        command
            .arg(self.path(format!("processes/{name}.pid")))
            .arg("--")
            .arg(program);
        command
            .stdin(Stdio::null())
            .stderr(File::create(self.state.log(&name))?);
        let mut stand_in = configure(&mut command).stdout(Stdio::piped()).spawn()?;

        let output = BufReader::new(stand_in.stdout.take().context("no pipe")?);
        let lines = Arc::<Mutex<Vec<Line>>>::default();
        let recorded = lines.clone();
        let reader = thread::spawn(move || {
            for text in output.lines().map_while(Result::ok) {
                let json = serde_json::from_str(&text).unwrap_or_default();
                unpoisoned(&recorded).push(Line { text, json });
            }
        });
        Ok(Process {
            lab: self,
            name,
            stand_in,
            lines,
            reader: Some(reader),
        })
    }
}

impl Process<'_> {
    /// Its PID as the node sees it.
    pub fn pid(&self) -> Result<i32> {
        let file = self.lab.path(format!("processes/{}.pid", self.name));
        wait_for("the program to start", || {
            Ok(fs::read_to_string(&file)?.parse().ok())
        })
    }

    /// Its standard output so far.
    pub fn lines(&self) -> Vec<Line> {
        unpoisoned(&self.lines).clone()
    }

    /// Waits for the first line, past or future, whose JSON satisfies `wanted`.
    pub fn wait_line(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Line> {
        let mut ended = false;
        let line = wait_for(what, || {
            ended = self.reader.as_ref().is_none_or(JoinHandle::is_finished);
            let line = unpoisoned(&self.lines)
                .iter()
                .find(|line| wanted(&line.json))
                .cloned();
            Ok((ended || line.is_some()).then_some(line))
        })?;
        line.with_context(|| format!("{} ended before {what}:\n{}", self.name, self.log()))
    }

    /// Its standard error so far, then its standard output.
    pub fn log(&self) -> String {
        let errors = fs::read(self.lab.state.log(&self.name)).unwrap_or_default();
        let mut log = String::from_utf8_lossy(&errors).into_owned();
        log.extend(
            unpoisoned(&self.lines)
                .iter()
                .flat_map(|line| [line.text.as_str(), "\n"]),
        );
        log
    }

    pub fn signal(&self, signal: i32) -> Result<()> {
        self.lab.signal(Place::Node, self.pid()?, signal)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.stand_in.try_wait(), Ok(None))
    }

    /// Waits for it to end. Death by a signal shows as the code 128 + signal.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let status = wait_for("the program to end", || Ok(self.stand_in.try_wait()?))?;
        if let Some(reader) = self.reader.take() {
            // A child of the program may hold the pipe open for longer.
            let _ = super::wait_within(std::time::Duration::from_secs(2), "output", || {
                Ok(reader.is_finished().then_some(()))
            });
        }
        Ok(status)
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(libc::SIGTERM)?;
        self.wait()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.signal(libc::SIGKILL)?;
        self.wait()
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        if self.is_running() && self.kill().is_err() {
            let _ = self.stand_in.kill();
            let _ = self.stand_in.wait();
        }
        // The test harness shows this only for a test that failed.
        if under_test() {
            eprintln!("--- {}\n{}", self.name, super::tail(&self.log(), 40));
        }
    }
}
