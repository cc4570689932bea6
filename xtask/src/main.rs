use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::{bench, churn, demo, engines, go, lab, probes, test};

/// Builds, tests and demonstrates podip-observer. Each task fetches what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start pods on a real node without and with the daemon, and compare
    Demo {
        /// Show their first connections under a network-policy engine, on two nodes
        #[arg(long)]
        policy: bool,
    },
    /// Check formatting, lints, unit tests and the tests on real components
    Test(test::Arguments),
    /// Measure the daemon beside kubelet and the floor
    Bench(bench::Arguments),
    /// Count the first connections that pass under a stock network-policy engine
    Engines(engines::measure::Arguments),
    /// Churn pods while the daemon is killed and the runtime restarted, and look for a wrong IP
    Churn(churn::Task),
    /// Rebuild the committed eBPF object from observer-ebpf
    Probes {
        /// Only check that it matches its source
        #[arg(long)]
        check: bool,
    },
    /// A real cluster to explore by hand
    Lab(lab::cli::Arguments),
    /// Generate, check or build the Go client and its examples
    Go {
        #[command(subcommand)]
        task: go::Task,
    },
    /// Build the image as an OCI archive, with no container engine
    Image,
    /// Render the plain manifests in deploy/ from the chart
    Manifests {
        /// Write nothing; check the manifests, the chart and the alerts
        #[arg(long)]
        check: bool,
    },
    /// Count the requests that one daemon sends to the apiserver
    Load {
        #[arg(value_enum, default_value = "default")]
        setup: xtask::deploy::Setup,
    },
    #[command(hide = true, subcommand)]
    Helper(lab::machine::Helper),
    #[command(hide = true, subcommand)]
    StandIn(bench::StandIn),
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo { policy: false } => demo::run(),
        Task::Demo { policy: true } => demo::run_under_policy(),
        Task::Engines(arguments) => engines::measure::run(&arguments),
        Task::Test(arguments) => test::run(&arguments),
        Task::Probes { check: true } => probes::check(),
        Task::Probes { check: false } => probes::update(),
        Task::Lab(arguments) => lab::cli::run(arguments),
        Task::Go { task } => task.run(),
        Task::Image => xtask::image::build().map(drop),
        Task::Manifests { check: false } => xtask::deploy::render_manifests(),
        Task::Manifests { check: true } => xtask::deploy::check(),
        Task::Load { setup } => xtask::deploy::measure_load(setup),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Churn(task) => churn::run(&task),
        Task::StandIn(stand_in) => stand_in.run(),
        Task::Helper(helper) => helper.run(),
    }
}

fn main() -> ExitCode {
    match probes::wrap_rustc_if_asked().and_then(|()| run(Task::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
