//! The command line.

mod args;
mod check;
mod cleanup;
mod client;
mod logging;
mod output;
mod trace;
mod values;

use std::{env, io, process::ExitCode};

use clap::{CommandFactory, FromArgMatches};

use self::args::{Cli, Command};
use crate::daemon;

const VARIABLE_PREFIX: &str = "PODIP_OBSERVER_";
/// Distinct from the 1 with which `lookup` says "no owner" and `check` says "cannot run".
const ERROR: u8 = 2;

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(execute(cli.command)))
    {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            logging::fatal(&error);
            ExitCode::from(ERROR)
        }
    }
}

/// The parser, with a variable for every flag. An empty variable, as templates leave them, is unset.
fn command() -> clap::Command {
    Cli::command().mut_subcommands(|subcommand| {
        subcommand.mut_args(|arg| {
            let variable = arg
                .get_long()
                .map(|flag| format!("{VARIABLE_PREFIX}{}", flag.to_uppercase().replace('-', "_")));
            match variable.filter(|name| env::var_os(name).is_none_or(|value| !value.is_empty())) {
                Some(name) => arg.env(name).hide_env_values(true),
                None => arg,
            }
        })
    })
}

/// False is an answer of "no".
async fn execute(command: Command) -> anyhow::Result<bool> {
    match command {
        Command::Run(args) => {
            logging::start(&args.log);
            daemon::run(args.settings().await?).await?;
        }
        Command::Watch(args) => client::watch(args).await?,
        Command::List(args) => client::list(args).await?,
        Command::Lookup(args) => return client::lookup(args).await,
        Command::Status(args) => client::status(args).await?,
        Command::Check(args) => return check::run(args).await,
        Command::Cleanup(args) => cleanup::run(args).await?,
        Command::Trace(args) => {
            logging::start(&args.log);
            trace::run(args).await?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "podip-observer", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end())?;
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests;
