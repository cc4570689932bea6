//! The kubectl plugin, for machines that cannot run the daemon's binary.

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use observer_client::{
    audit, cleanup, command_line, explain, fleet, lookup, on_node, output, verify, version,
};

/// Tries and inspects podip-observer on a cluster.
#[derive(Parser)]
#[command(name = "kubectl-podip_observer", bin_name = "kubectl podip-observer")]
#[command(version, max_term_width = 110)]
enum Command {
    #[command(about = verify::ABOUT)]
    Verify(verify::Verify),
    #[command(about = explain::ABOUT)]
    Explain(explain::Explain),
    #[command(about = fleet::ABOUT)]
    Fleet(fleet::Fleet),
    #[command(about = audit::ABOUT)]
    Audit(audit::Audit),
    /// Describe a node's daemon
    Status(on_node::Status),
    /// Print the records of a node's daemon
    List(on_node::List),
    #[command(about = lookup::ABOUT)]
    Lookup(lookup::Lookup),
    /// Check whether a node has all that its daemon needs; exits with 1 if not
    Check(on_node::Check),
    #[command(about = cleanup::ABOUT)]
    Cleanup(cleanup::Cleanup),
    #[command(about = version::ABOUT)]
    Version(version::Version),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    // SAFETY: there is no other thread yet.
    let command = unsafe { command_line::parse::<Command>() };
    command_line::run(execute(command), |error| {
        output::remark(format_args!("error: {error:#}"));
    })
}

async fn execute(command: Command) -> Result<bool> {
    match command {
        Command::Verify(args) => verify::run(&args).await,
        Command::Explain(args) => explain::run(&args).await,
        Command::Fleet(args) => fleet::run(args).await,
        Command::Audit(args) => audit::run(&args).await,
        Command::Status(args) => args.run().await,
        Command::List(args) => args.run().await,
        Command::Lookup(args) => lookup::run(&args).await,
        Command::Version(args) => version::run(&args).await,
        Command::Check(args) => args.run().await,
        Command::Cleanup(args) if args.only_gate => cleanup::gate_of_all_nodes(&args).await,
        Command::Cleanup(args) => cleanup::pods(&args, cleanup::LocalDaemon::Absent).await,
        Command::Completions { shell } => {
            command_line::print_completions(shell, Command::command())
        }
    }
}
