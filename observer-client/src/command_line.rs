//! What the daemon's binary and the plugin share around a command: environment variables for flags,
//! the async runtime, and the exit code.

use std::{
    env,
    ffi::{OsStr, OsString},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{Command, Parser};
pub use clap_complete::Shell;

use crate::output;

const VARIABLE_PREFIX: &str = "PODIP_OBSERVER_";
const OTHER_VARIABLES: [&str; 3] = ["KUBECONFIG", "NODE_NAME", "CONTAINER_RUNTIME_ENDPOINT"];
/// Distinct from the 1 with which a command answers "no".
const ERROR: u8 = 2;

/// Reads the arguments and the variables, or exits with the usage.
///
/// # Safety
///
/// It changes the environment, so there must be no other thread.
pub unsafe fn parse<T: Parser>() -> T {
    let is_read = |name: &str| name.starts_with(VARIABLE_PREFIX) || OTHER_VARIABLES.contains(&name);
    for (name, value) in env::vars_os() {
        if name.to_str().is_some_and(is_read) {
            // SAFETY: the caller has no other thread.
            unsafe { env::set_var(name, trimmed(&value)) };
        }
    }
    let command = with_variables(T::command());
    let mut words = Vec::from_iter(env::args_os().map(|word| trimmed(&word)));
    // kubectl takes flags before the subcommand too, as in `kubectl -n shop get pods`.
    if let Some(index) = subcommand_index(&command, &words) {
        words[1..=index].rotate_right(1);
    }
    let matches = command.get_matches_from(words);
    T::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Finds the subcommand behind any of the subcommands' flags, whose values may look like one.
fn subcommand_index(command: &Command, words: &[OsString]) -> Option<usize> {
    let mut index = 1;
    loop {
        let word = words.get(index)?.to_str()?;
        if command.find_subcommand(word).is_some() {
            return Some(index);
        }
        let mut flags = command.get_subcommands().flat_map(Command::get_arguments);
        let (flag, has_value) = match word.strip_prefix("--") {
            Some(long) => {
                let name = long.split('=').next();
                (flags.find(|it| it.get_long() == name)?, long.contains('='))
            }
            None => {
                let mut letters = word.strip_prefix('-')?.chars();
                let letter = Some(letters.next()?);
                let flag = flags.find(|it| it.get_short() == letter)?;
                (flag, letters.next().is_some())
            }
        };
        index += 1 + usize::from(flag.get_action().takes_values() && !has_value);
    }
}

/// Trims white space, since a value from a file or a YAML block often ends in a line break.
fn trimmed(value: &OsStr) -> OsString {
    let text = value.to_str();
    text.map_or(value, |text| text.trim_ascii().as_ref())
        .to_owned()
}

/// Gives every flag an environment variable. An empty variable counts as unset, since templates
/// often leave one.
fn with_variables(command: Command) -> Command {
    command.mut_subcommands(|subcommand| {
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

/// Runs a command. `Ok(false)` means that its answer is "no", which is exit code 1.
pub fn run(
    command: impl Future<Output = Result<bool>>,
    report: impl FnOnce(&anyhow::Error),
) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // The daemon starts its blocking thread early and keeps it, since the node may run out of
        // PIDs later.
        .thread_keep_alive(Duration::MAX)
        .build();
    let answer = (runtime.map_err(Into::into)).and_then(|runtime| runtime.block_on(command));
    match answer {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            report(&error);
            ExitCode::from(ERROR)
        }
    }
}

pub fn print_completions(shell: Shell, mut command: Command) -> Result<bool> {
    let mut script = Vec::new();
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())?;
    Ok(true)
}
