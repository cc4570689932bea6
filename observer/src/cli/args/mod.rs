//! Subcommands and flags. The doc comments are the help text.

mod gate;
mod node;
mod run;
mod shared;
mod webhook;

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, value_parser};
pub use observer_client::args::{Format, Print};
use observer_client::{
    args::{Access, Kubectl, with_longer_timeout},
    audit, cleanup,
    command_line::Shell,
    explain, fleet, lookup, on_node, verify, version,
};

pub use self::{
    gate::Gate,
    node::{CniPaths, NodePaths},
    run::{HostNetwork, Kernel, Run, WriteAfter},
    shared::{Log, LogFormat, Switch},
    webhook::Webhook,
};
use super::{values, verify_pod};
use crate::{feed, runtime};

/// Publishes a Kubernetes pod's IP the moment its CNI plugin assigns it.
#[derive(Parser)]
#[command(name = "podip-observer", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon
    Run(Run),
    /// Run the admission webhook, for clusters that serve no mutating policies
    Webhook(Webhook),
    /// Print the daemon's records, then every change
    Watch(Watch),
    /// Print the daemon's records
    List(OnSocket<on_node::List>),
    #[command(about = lookup::ABOUT)]
    Lookup(OnSocket<lookup::Lookup>),
    /// Describe the daemon
    Status(OnSocket<on_node::Status>),
    #[command(about = verify::ABOUT)]
    Verify(verify::Verify),
    #[command(subcommand, hide = true)]
    VerifyPod(verify_pod::Program),
    #[command(about = explain::ABOUT)]
    Explain(OnSocket<explain::Explain>),
    #[command(about = fleet::ABOUT)]
    Fleet(fleet::Fleet),
    #[command(about = audit::ABOUT)]
    Audit(OnSocket<audit::Audit>),
    /// Check whether the daemon can run here with these flags; exits with 1 if not
    Check(Check),
    #[command(about = cleanup::ABOUT)]
    Cleanup(Cleanup),
    /// Print netns, CNI and address events as they happen; needs no daemon
    Trace(Trace),
    #[command(about = version::ABOUT)]
    Version(version::Version),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Args)]
pub struct Socket {
    /// The daemon's socket
    #[arg(long = "socket", value_name = "PATH", default_value = feed::DEFAULT_SOCKET, value_parser = runtime::parse_endpoint)]
    pub path: PathBuf,
}

// A command of the kubectl plugin, which on a node can ask the daemon directly.
#[derive(Args)]
pub struct OnSocket<T: Args> {
    #[command(flatten)]
    pub command: T,
    #[command(flatten)]
    pub socket: Socket,
}

#[derive(Args)]
pub struct Select {
    #[command(flatten)]
    pub namespaces: on_node::Namespaces,
    #[command(flatten)]
    pub socket: Socket,
    #[command(flatten)]
    pub print: Print,
}

#[derive(Args)]
pub struct Watch {
    /// Subscribe under this name, and acknowledge each event once it is printed
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub ack: Option<String>,
    #[command(flatten)]
    pub select: Select,
}

#[derive(Args)]
#[command(mut_arg("timeout", with_longer_timeout))]
pub struct Check {
    #[command(flatten)]
    pub node: on_node::Node,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    pub print: Print,
    #[command(flatten)]
    pub run: Run,
}

impl Check {
    pub fn on_node(self) -> on_node::Check {
        on_node::Check {
            node: self.node,
            cluster: Kubectl {
                kubeconfig: self.run.cluster.kubeconfig,
                access: self.access,
            },
            print: self.print,
        }
    }
}

#[derive(Args)]
pub struct Cleanup {
    #[command(flatten)]
    pub args: cleanup::Cleanup,
    #[command(flatten)]
    pub node: NodePaths,
    #[command(flatten)]
    pub gate: CniPaths,
}

#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    pub kernel: Kernel,
    /// Show the CNI calls of this process's children, not those of the CRI socket's peer
    #[arg(long, value_name = "PID", value_parser = value_parser!(u32).range(2..))]
    pub runtime_pid: Option<u32>,
    /// How long to trace; 0 is no limit [default: 1m in the daemon's pod without a terminal, else 0]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub print: Print,
    #[command(flatten)]
    pub log: Log,
}
