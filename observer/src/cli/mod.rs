//! The command line.

mod args;
mod audit;
mod check;
mod cleanup;
mod client;
mod explain;
mod fleet;
mod logging;
mod output;
mod trace;
mod values;

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches};

use self::args::{Cli, Command};
use crate::{daemon, webhook};

const VARIABLE_PREFIX: &str = "PODIP_OBSERVER_";
const OTHER_VARIABLES: [&str; 3] = ["KUBECONFIG", "NODE_NAME", "CONTAINER_RUNTIME_ENDPOINT"];
/// Distinct from the 1 with which `lookup` says "no owner" and `check` says "cannot run".
const ERROR: u8 = 2;

pub fn main() -> ExitCode {
    trim_variables();
    let matches = command().get_matches_from(env::args_os().map(|word| trimmed(&word)));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let code = match runtime
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(execute(cli.command)))
    {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            logging::fatal(&error);
            ExitCode::from(ERROR)
        }
    };
    logging::finish();
    code
}

/// A value from a file, a YAML block or a Windows editor brings its line ending along.
fn trimmed(value: &OsStr) -> OsString {
    OsStr::from_bytes(value.as_bytes().trim_ascii()).to_owned()
}

fn trim_variables() {
    for (name, value) in env::vars_os() {
        let is_read =
            |name: &str| name.starts_with(VARIABLE_PREFIX) || OTHER_VARIABLES.contains(&name);
        if name.to_str().is_some_and(is_read) {
            // SAFETY: there is no other thread yet.
            unsafe { env::set_var(name, trimmed(&value)) };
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
            let dropped_log_lines = logging::start(&args.log);
            daemon::run(args.settings().await?, dropped_log_lines).await?;
        }
        Command::Webhook(args) => {
            logging::start(&args.log);
            webhook::run(args.settings().await?).await?;
        }
        Command::Watch(args) => tokio::select! {
            ended = client::watch(args) => ended?,
            () = output::reader_gone() => {}
        },
        Command::List(args) => client::list(args).await?,
        Command::Lookup(args) => return client::lookup(args).await,
        Command::Status(args) => client::status(args).await?,
        Command::Explain(args) => return explain::run(args).await,
        Command::Fleet(args) => return fleet::run(args).await,
        Command::Audit(args) => return audit::run(args).await,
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
