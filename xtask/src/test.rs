//! `cargo xtask test`: every check that the project has.

use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use lab::{Lab, Options};
use serde_json::Value;
use tools::requirements::{self, GIT, Need};
use tools::{build, cargo, progress, run_visibly};

use crate::{deploy, go, probes};

/// They go first, so that no lane is left with one at the end.
const SLOW_TOPICS: [&str; 8] = [
    "erasures", "lapses", "webhook", "bounds", "gate", "explain", "survival", "engines",
];
/// These need the machine's full speed, so they run last and with no other test beside them.
const ALONE: [&str; 3] = ["kernels::", "explain::verdicts_agree", "gate::dataplanes"];

#[derive(Args)]
pub struct Arguments {
    /// Run only the lab tests whose name contains this
    filter: Option<String>,
    /// Also run the slow tests, among them those on every kernel
    #[arg(long)]
    kernels: bool,
    /// Run only the checks that need no root
    #[arg(long, conflicts_with_all = ["filter", "kernels"])]
    no_lab: bool,
    /// How many lab tests run side by side
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    lanes: u8,
}

type Step<'a> = (&'static str, &'a dyn Fn() -> Result<()>);

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut needs = vec![
        Need::Cargo("fmt", "rustfmt"),
        Need::Cargo("clippy", "clippy"),
    ];
    if arguments.no_lab {
        needs.extend([Need::Apt, Need::Conda]);
    } else {
        needs.extend(requirements::LAB.into_iter().chain([GIT]));
    }
    requirements::check(&needs)?;

    let lab = || lab_tests(arguments);
    let mut steps: Vec<Step> = Vec::new();
    if arguments.filter.is_none() {
        steps.extend::<[Step; _]>([
            ("formatting", &|| cargo_run("fmt --all --check")),
            ("lints", &|| {
                cargo_run("clippy --locked --workspace --all-targets -- -Dwarnings")
            }),
            ("lints of the probes", &probes::clippy),
            ("the probe object", &probes::check),
            ("unit tests", &|| {
                cargo_run("test --locked --workspace --quiet --no-fail-fast")
            }),
            ("the Go module", &go::check),
            ("the chart and manifests", &deploy::check),
        ]);
    }
    if !arguments.no_lab {
        steps.push(("lab tests", &lab));
    }

    let mut summary = Vec::new();
    let mut failures = 0;
    for (name, step) in steps {
        progress(name);
        let start = Instant::now();
        let passed = step()
            .inspect_err(|error| eprintln!("error: {error:#}"))
            .is_ok();
        failures += usize::from(!passed);
        let verdict = if passed { "ok" } else { "FAILED" };
        summary.push(format!(
            "{verdict:6} {:5} s  {name}",
            start.elapsed().as_secs()
        ));
    }
    println!("\n{}", summary.join("\n"));
    ensure!(
        failures == 0,
        "{failures} of {} steps failed",
        summary.len()
    );
    Ok(())
}

fn cargo_run(arguments: &str) -> Result<()> {
    run_visibly(cargo().args(arguments.split(' ')))
}

/// Topics go to whichever lane is free. Each lane has a lab for its tests to share.
fn lab_tests(arguments: &Arguments) -> Result<()> {
    let daemon = build::daemon()?;
    let built = tools::run(
        cargo()
            .args("test --locked --workspace --test=lab --no-run --message-format=json".split(' ')),
    )?;
    let executable = |line| {
        Some(
            serde_json::from_str::<Value>(line).ok()?["executable"]
                .as_str()?
                .to_owned(),
        )
    };
    let binary = (built
        .lines()
        .filter_map(executable)
        .find(|it| it.contains("/deps/lab-")))
    .context("cargo built no lab tests")?;
    let harness = || {
        let mut harness = Command::new(&binary);
        harness.args(["--ignored", "--test-threads=1"]);
        harness
            .env("LAB_DAEMON", &daemon)
            .current_dir(tools::workspace().join("lab"));
        harness
    };
    let listed = tools::run(harness().arg("--list").args(&arguments.filter))?;
    let mut names: Vec<_> = listed
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    names.retain(|name| arguments.kernels || !name.contains("full_matrix"));
    let (alone, others): (Vec<&str>, Vec<&str>) =
        (names.iter()).partition(|name| ALONE.iter().any(|it| name.starts_with(it)));
    let mut topics: Vec<_> = others.chunk_by(|a, b| topic(a) == topic(b)).collect();
    ensure!(
        !names.is_empty(),
        "no lab test has that in its name (those of the full matrix need --kernels)"
    );
    if topics.len() <= 1 || arguments.lanes == 1 || env::var_os("LAB_NAME").is_some() {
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
        let lanes: Vec<_> = (0..arguments.lanes).map(|_| scope.spawn(lane)).collect();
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
