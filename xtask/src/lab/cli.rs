//! `cargo xtask lab`: a lab to explore by hand.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use super::machine::State;
use super::machine::supervisor::{Supervisor, take_down};
use super::{Containerd, Families, Guest, Kernel, Lab, Options};
use crate::tools;

#[derive(Args)]
pub struct Arguments {
    /// Lets several labs run side by side
    #[arg(long, global = true, env = "LAB_NAME", default_value = "default")]
    name: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Start a lab and leave it running
    Up {
        /// The node's IP families, the primary one first
        #[arg(long, value_enum, default_value_t)]
        families: Families,
        #[arg(long, value_enum, default_value_t)]
        containerd: Containerd,
        /// Put the node in a QEMU guest with this kernel
        #[arg(long, value_enum)]
        kernel: Option<Kernel>,
    },
    /// Run a command on the node, with kubectl and ctr at hand
    Exec {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Stop a lab and delete its state
    Down,
}

pub fn run(Arguments { name, action }: Arguments) -> Result<()> {
    tools::require_root()?;
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "a lab's name consists of letters, digits and inner dashes"
    );
    match action {
        Action::Up {
            families,
            containerd,
            kernel,
        } => {
            let guest = kernel.map(|kernel| Guest {
                kernel,
                ..Guest::default()
            });
            tools::progress("starting the lab");
            let options = Options {
                families,
                containerd,
                guest,
                ..Options::default()
            };
            let mut lab = Lab::start_named(&name, options)?;
            println!(
                "lab {name:?} is up; its logs are in {}",
                lab.path("logs").display()
            );
            lab.supervisor.take().map_or(Ok(()), Supervisor::detach)
        }
        Action::Exec { command } => Err(Lab::attach(&name)?
            .command(&command[0])
            .args(&command[1..])
            .exec()
            .into()),
        Action::Down => take_down(&State::named(&name)),
    }
}
