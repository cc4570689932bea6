//! `cargo xtask test`: every check that the project has.

use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use tools::requirements::{self, GIT, Need};
use tools::{Architecture, build, cargo, progress, run_visibly};

use crate::{deploy, go, lab_tests, plugin, probes, upkeep};

/// One test for each part that a change is likely to break, by the start of its name.
const SMOKE: [&str; 6] = [
    "publish::single_pods",
    "seal::a_forged_address",
    "socket::a_record_says",
    "lifecycle::after_a_sandbox_restart",
    "gate::chain::with_a_drop_in",
    "controllers::",
];

const UNIT_TESTS: &str = "test --locked --quiet --no-fail-fast";
/// The packages that a plain `cargo test` leaves out, but for the probes, which have no tests.
pub const TOOLING: &str = "-p=lab -p=machine -p=tools -p=xtask";

#[derive(Args)]
pub struct Arguments {
    /// Run only the lab tests whose name contains this
    filter: Option<String>,
    /// Also run the slow tests, among them those on every kernel
    #[arg(long)]
    kernels: bool,
    /// Run only a few lab tests, which take under five minutes
    #[arg(long, conflicts_with_all = ["filter", "kernels"])]
    smoke: bool,
    /// Run only the checks that need no root
    #[arg(long, conflicts_with_all = ["filter", "kernels", "smoke"])]
    no_lab: bool,
    /// How many lab tests run side by side
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    lanes: u8,
}

impl Arguments {
    fn wants(&self, lab_test: &str) -> bool {
        let is_named = self.filter.iter().all(|filter| lab_test.contains(filter));
        let is_slow = lab_tests::is_of_full_matrix(lab_test);
        let is_smoke = SMOKE.iter().any(|start| lab_test.starts_with(start));
        is_named && (self.kernels || !is_slow) && (!self.smoke || is_smoke)
    }
}

type Step<'a> = (&'static str, &'a (dyn Fn() -> Result<()> + Sync));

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

    let lanes = arguments.lanes.into();
    let lab = || lab_tests::run(|name| arguments.wants(name), lanes);
    let mut steps: Vec<Step> = Vec::new();
    if arguments.filter.is_none() && !arguments.smoke {
        steps.extend::<[Step; _]>([
            ("formatting", &|| cargo_run("fmt --all --check")),
            ("lints", &|| {
                cargo_run("clippy --locked --workspace --all-targets -- -Dwarnings")
            }),
            ("lints of the probes", &probes::clippy),
            ("lints of CI", &upkeep::lint_ci),
            ("the dependencies", &|| upkeep::check_dependencies(false)),
            ("the probe object", &probes::check),
            ("unit tests and the simulation", &|| cargo_run(UNIT_TESTS)),
            ("unit tests of the tooling", &|| {
                cargo_run(&format!("{UNIT_TESTS} {TOOLING}"))
            }),
            ("the Go module", &go::check),
            ("the chart and manifests", &deploy::check),
        ]);
    }
    if arguments.filter.is_none() && arguments.kernels {
        steps.push(("the plugin for other systems", &plugin::check));
    }
    if !arguments.no_lab {
        // Linking takes one core for minutes. The lab tests wait for this, and repeat it if it fails.
        thread::spawn(|| build::daemon().and(build::lab_helper(Architecture::HOST)));
    }
    // They take what CPU that build leaves, so that it ends before them.
    let mut outcomes = thread::scope(|scope| {
        let checks = scope.spawn(|| {
            let _ = rustix::process::nice(10);
            Vec::from_iter(steps.into_iter().map(run_step))
        });
        checks.join().map_err(|_| anyhow!("a check panicked"))
    })?;
    if !arguments.no_lab {
        outcomes.push(run_step(("lab tests", &lab)));
    }

    println!();
    for (name, has_passed, seconds) in &outcomes {
        let verdict = if *has_passed { "ok" } else { "FAILED" };
        println!("{verdict:6} {seconds:5} s  {name}");
    }
    let failures = outcomes
        .iter()
        .filter(|(_, has_passed, _)| !has_passed)
        .count();
    ensure!(
        failures == 0,
        "{failures} of {} steps failed",
        outcomes.len()
    );
    Ok(())
}

/// Returns its name, whether it passed, and how many seconds it took.
fn run_step((name, step): Step) -> (&'static str, bool, u64) {
    progress(name);
    let start = Instant::now();
    let result = step().inspect_err(|error| eprintln!("error: {error:#}"));
    (name, result.is_ok(), start.elapsed().as_secs())
}

fn cargo_run(arguments: &str) -> Result<()> {
    run_visibly(cargo().args(arguments.split(' ')))
}
