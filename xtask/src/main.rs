use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::{go, lab};

/// Builds, tests and demonstrates podip-observer. Each task fetches what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// A real one-node cluster to explore by hand
    Lab(lab::cli::Arguments),
    /// Generate, check or build the Go client and its examples
    Go {
        #[command(subcommand)]
        task: go::Task,
    },
    #[command(hide = true, subcommand)]
    Helper(lab::machine::Helper),
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Lab(arguments) => lab::cli::run(arguments),
        Task::Go { task } => task.run(),
        Task::Helper(helper) => helper.run(),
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
