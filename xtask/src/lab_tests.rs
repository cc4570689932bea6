//! Runs the tests on real components, several topics side by side.

use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use lab::{Lab, Options};
use serde_json::Value;
use tools::{build, cargo, run_visibly};

/// They go first, so that no lane is left with one at the end.
const SLOW_TOPICS: [&str; 10] = [
    "verify",
    "erasures",
    "lapses",
    "webhook",
    "bounds",
    "gate",
    "strict_chart",
    "explain",
    "survival",
    "engines",
];
/// These need the machine's full speed, so they run last and with no other test beside them.
const ALONE: [&str; 3] = ["kernels::", "explain::verdicts_agree", "gate::dataplanes"];

/// Topics go to whichever lane is free. Each lane has a lab for its tests to share.
pub fn run(is_wanted: impl Fn(&str) -> bool, lanes: u8) -> Result<()> {
    let daemon = build::daemon()?;
    let built = tools::run(
        cargo().args(
            "test --locked --workspace --test=lab --test=plugin --no-run --message-format=json-render-diagnostics"
                .split(' '),
        ),
    )?;
    let executables = Vec::from_iter(built.lines().filter_map(|line| {
        let message = serde_json::from_str::<Value>(line).ok()?;
        Some(message["executable"].as_str()?.to_owned())
    }));
    let executable = |name| {
        let found = executables.iter().find(|it| it.contains(name));
        found.with_context(|| format!("cargo built no {name}"))
    };
    let (binary, plugin) = (
        executable("/deps/lab-")?,
        executable("/kubectl-podip_observer")?,
    );
    let harness = || {
        let mut harness = Command::new(binary);
        harness.args(["--ignored", "--test-threads=1"]);
        harness
            .env("LAB_DAEMON", &daemon)
            .env("LAB_PLUGIN", plugin)
            .current_dir(tools::workspace().join("lab"));
        harness
    };
    let listed = tools::run(harness().arg("--list"))?;
    let mut names: Vec<_> = listed
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    names.retain(|name| is_wanted(name));
    let (alone, others): (Vec<&str>, Vec<&str>) =
        (names.iter()).partition(|name| ALONE.iter().any(|it| name.starts_with(it)));
    let mut topics: Vec<_> = others.chunk_by(|a, b| topic(a) == topic(b)).collect();
    ensure!(
        !names.is_empty(),
        "no lab test has that in its name (those of the full matrix need --kernels)"
    );
    if topics.len() <= 1 || lanes == 1 || env::var_os("LAB_NAME").is_some() {
        return run_visibly(harness().arg("--exact").args(names));
    }

    topics.sort_by_key(|tests| !SLOW_TOPICS.contains(&topic(tests[0])));
    let queue = Mutex::new(topics.into_iter());
    let next = || queue.lock().ok()?.next();
    let lane = || -> Result<Vec<&str>> {
        let lab = Lab::start(Options::default())?;
        let mut failed = Vec::new();
        while let Some(tests) = next() {
            let output = harness()
                .env("LAB_NAME", lab.name())
                .arg("--exact")
                .args(tests)
                .output()?;
            print!(
                "{}",
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            );
            failed.extend((!output.status.success()).then(|| topic(tests[0])));
        }
        Ok(failed)
    };
    let failed = thread::scope(|scope| {
        let lanes: Vec<_> = (0..lanes).map(|_| scope.spawn(lane)).collect();
        let ends = lanes
            .into_iter()
            .map(|lane| lane.join().map_err(|_| anyhow!("a lane panicked"))?);
        ends.collect::<Result<Vec<_>>>()
    })?;
    let mut failed = failed.concat();
    if !alone.is_empty() && run_visibly(harness().arg("--exact").args(alone)).is_err() {
        failed.push("the tests that run alone");
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

fn topic(test: &str) -> &str {
    test.split("::").next().unwrap_or(test)
}
