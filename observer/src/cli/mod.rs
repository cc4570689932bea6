//! The command line. The commands that need only the apiserver come from `observer-client`.

mod args;
mod check;
mod cleanup;
mod explain;
mod logging;
mod output;
mod socket;
mod trace;
mod values;
mod verify_pod;

use std::{path::Path, process::ExitCode};

use clap::CommandFactory;
use observer_client::{command_line, fleet, lookup, verify, version};

use self::args::{Cli, Command};
use crate::{daemon, feed::DEFAULT_SOCKET, webhook};

pub fn main() -> ExitCode {
    // SAFETY: there is no other thread yet.
    let cli = unsafe { command_line::parse::<Cli>() };
    let code = command_line::run(execute(cli.command), logging::fatal);
    logging::finish();
    code
}

/// `Ok(false)` means that the command's answer is "no", which is exit code 1.
async fn execute(command: Command) -> anyhow::Result<bool> {
    match command {
        Command::Run(args) => {
            let log = logging::start(&args.log);
            daemon::run(args.settings().await?, log).await?;
        }
        Command::Webhook(args) => {
            logging::start(&args.log);
            webhook::run(args.settings().await?).await?;
        }
        Command::Watch(args) => tokio::select! {
            ended = socket::watch(args) => ended?,
            () = output::reader_gone() => {}
        },
        Command::List(args) if args.command.node.name.is_some() => return args.command.run().await,
        Command::List(args) => socket::list(args).await?,
        Command::Lookup(args) => {
            let is_local = explain::is_local(&args.command.cluster, &args.socket.path);
            return match is_local && args.command.node.name.is_none() {
                true => socket::lookup(args).await,
                false => lookup::run(&args.command).await,
            };
        }
        Command::Status(args) if args.command.node.name.is_some() => {
            return args.command.run().await;
        }
        Command::Status(args) => socket::status(args).await?,
        Command::Verify(args) => return verify::run(&args).await,
        Command::VerifyPod(program) => verify_pod::run(program).await?,
        Command::Explain(args) => return explain::explain(args).await,
        Command::Fleet(args) => return fleet::run(args).await,
        Command::Audit(args) => return explain::audit(args).await,
        Command::Check(args) if args.node.name.is_some() => return args.on_node().run().await,
        Command::Check(args) => return check::run(args).await,
        Command::Cleanup(args) => return cleanup::run(args).await,
        Command::Trace(args) => {
            logging::start(&args.log);
            trace::run(args).await?;
        }
        Command::Version(mut args) => {
            args.client |= explain::is_local(&args.cluster, Path::new(DEFAULT_SOCKET));
            return version::run(&args).await;
        }
        Command::Completions { shell } => {
            return command_line::print_completions(shell, Cli::command());
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests;
