//! `cargo xtask test`: every check that the project has.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;

use crate::tools::{self, cargo, progress, run_visibly};
use crate::{build, deploy, go, probes};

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
}

type Step<'a> = (&'static str, &'a dyn Fn() -> Result<()>);

pub fn run(arguments: &Arguments) -> Result<()> {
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
        tools::require_root()?;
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

fn lab_tests(arguments: &Arguments) -> Result<()> {
    let daemon = build::daemon()?;
    let harness = || {
        let mut harness = cargo();
        harness.args(
            "test --locked --package=xtask --test=lab -- --ignored --test-threads=1".split(' '),
        );
        harness.args(&arguments.filter).env("LAB_DAEMON", &daemon);
        if !arguments.kernels {
            harness.args(["--skip", "full_matrix"]);
        }
        harness
    };
    ensure!(
        tools::run(harness().arg("--list"))?.contains(": test"),
        "no lab test has that in its name (those of the full matrix need --kernels)"
    );
    run_visibly(&mut harness())
}
