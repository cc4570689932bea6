mod deploy;
mod go;
mod lab_tests;
mod plugin;
mod probes;
mod release;
mod test;
mod upkeep;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use lab::{bench, churn, conformance, demo, engines, load};
use tools::Architecture;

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
    /// Run Kubernetes' own tests about pods beside the chart
    Conformance(conformance::Arguments),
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
    /// Check the dependencies' licences and sources, and that none is banned
    Deny {
        /// Also look for known vulnerabilities, which downloads the RustSec database
        #[arg(long)]
        advisories: bool,
    },
    /// Type-check the kubectl plugin for macOS and Windows
    Plugin,
    /// A real cluster to explore by hand
    Lab(lab::cli::Arguments),
    /// Generate, check or build the Go client and its examples
    Go {
        #[command(subcommand)]
        task: go::Task,
    },
    /// Build the image as an OCI archive, with no container engine
    Image {
        /// With several, the archive holds an index, and each node takes its own
        #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, default_values_t = [Architecture::HOST])]
        platforms: Vec<Architecture>,
    },
    /// Build every file of a release: binaries, image, chart, manifests, SBOM and checksums
    Release(release::Arguments),
    /// Render the plain manifest in deploy/ from the chart
    Manifests {
        /// Write nothing; check the manifests, the chart and the alerts
        #[arg(long)]
        check: bool,
    },
    /// Count the requests that one daemon sends to the apiserver
    Load {
        #[arg(value_enum, default_value = "default")]
        setup: load::Setup,
    },
    #[command(hide = true, subcommand)]
    StandIn(bench::StandIn),
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo { policy: false } => demo::run(),
        Task::Demo { policy: true } => demo::run_under_policy(),
        Task::Engines(arguments) => engines::measure::run(&arguments),
        Task::Test(arguments) => test::run(&arguments),
        Task::Conformance(arguments) => conformance::run(&arguments),
        Task::Probes { check: true } => probes::check(),
        Task::Probes { check: false } => probes::update(),
        Task::Deny { advisories } => upkeep::check_dependencies(advisories),
        Task::Plugin => plugin::check(),
        Task::Lab(arguments) => lab::cli::run(arguments),
        Task::Go { task } => task.run(),
        Task::Image { platforms } => {
            let archive = tools::target_dir().join("image/podip-observer.tar");
            tools::image::build(&platforms.into_iter().collect(), &archive)
        }
        Task::Release(arguments) => release::run(arguments),
        Task::Manifests { check: false } => deploy::render_manifests(),
        Task::Manifests { check: true } => deploy::check(),
        Task::Load { setup } => load::measure_load(setup),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Churn(task) => churn::run(&task),
        Task::StandIn(stand_in) => stand_in.run(),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
