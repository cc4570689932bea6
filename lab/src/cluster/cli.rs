//! `cargo xtask lab`: a lab to explore by hand.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use machine::state::State;
use machine::supervisor::{Owner, Supervisor, take_down};
use tools::{Architecture, requirements};

use super::{Containerd, Families, Guest, Kernel, Kubernetes, Lab, Options};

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
        /// Each node has a kubelet, a runtime and a pod network of its own
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
        nodes: u8,
        /// The node's IP families, the primary one first
        #[arg(long, value_enum, default_value_t)]
        families: Families,
        #[arg(long, value_enum, default_value_t)]
        kubernetes: Kubernetes,
        #[arg(long, value_enum, default_value_t)]
        containerd: Containerd,
        /// Put the node in a QEMU guest with this kernel
        #[arg(long, value_enum)]
        kernel: Option<Kernel>,
        /// The guest's processor
        #[arg(long, value_enum, default_value_t, requires = "kernel")]
        architecture: Architecture,
    },
    /// Run a command on the node, with kubectl and ctr at hand
    Exec {
        /// Which node to run it on
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
        node: u8,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Stop a lab and delete its state
    Down,
}

pub fn run(Arguments { name, action }: Arguments) -> Result<()> {
    requirements::check(&requirements::LAB)?;
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "a lab's name consists of letters, digits and inner dashes"
    );
    match action {
        Action::Up {
            nodes,
            families,
            kubernetes,
            containerd,
            kernel,
            architecture,
        } => {
            let guest = kernel.map(|kernel| Guest {
                kernel,
                architecture,
                ..Guest::default()
            });
            tools::progress("starting the lab");
            let options = Options {
                nodes,
                families,
                kubernetes,
                containerd,
                guest,
                ..Options::default()
            };
            let mut lab = Lab::start_named(&name, options, Owner::ThisProcess)?;
            println!(
                "lab {name:?} is up; its logs are in {}",
                lab.path("logs").display()
            );
            let second = lab.second.as_mut().and_then(|node| node.supervisor.take());
            second
                .into_iter()
                .chain(lab.supervisor.take())
                .try_for_each(Supervisor::detach)
        }
        Action::Exec { node, command } => {
            let lab = Lab::attach(&name)?;
            let node = if node == 1 { &lab } else { lab.second_node()? };
            Err(node.command(&command[0]).args(&command[1..]).exec().into())
        }
        Action::Down => {
            let state = State::named(&name);
            take_down(&state.of_second_node()).and(take_down(&state))
        }
    }
}
