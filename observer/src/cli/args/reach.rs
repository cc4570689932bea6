//! The flags of the commands that also work from outside the cluster, as a kubectl plugin.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;

use super::{Connect, Print};
use crate::{
    cli::{fleet::has_kubeconfig, values},
    feed::DEFAULT_SOCKET,
};

#[derive(Args)]
pub struct Kubectl {
    /// Credentials for the apiserver [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The pods' namespace, or for fleet the daemons'
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    pub namespace: Option<String>,
    /// The daemons' namespace, for those who may not list the pods of all
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub daemon_namespace: Option<String>,
    /// How long to wait for each node's answer
    #[arg(long, value_name = "DURATION", default_value = "4s", value_parser = values::interval)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Reach {
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    pub connect: Connect,
}

#[derive(Args)]
pub struct Explain {
    /// NAMESPACE/NAME, or just NAME
    #[arg(value_parser = values::pod, required_unless_present = "all")]
    pub pod: Option<(Option<String>, String)>,
    /// Print a line for every sandbox that is remembered, instead of one pod's story
    #[arg(long, conflicts_with = "pod", value_parser = clap::builder::BoolishValueParser::new())]
    all: bool,
    #[command(flatten)]
    pub reach: Reach,
}

#[derive(Args)]
pub struct Fleet {
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    pub print: Print,
}

impl Reach {
    /// Whether to ask this machine's daemon, rather than the cluster's.
    pub fn is_local(&self) -> bool {
        let program = PathBuf::from(env::args_os().next().unwrap_or_default());
        let is_plugin = (program.file_name())
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"kubectl-"));
        // In its pod, that variable holds the daemon's own credentials.
        let is_daemons_own = env::var_os("PODIP_OBSERVER_KUBECONFIG").is_some();
        let names_cluster = (self.cluster.kubeconfig.is_some() && !is_daemons_own)
            || self.cluster.context.is_some();
        let socket = &self.connect.socket;
        !is_plugin
            && !names_cluster
            && (socket != Path::new(DEFAULT_SOCKET) || socket.exists() || !has_kubeconfig())
    }
}
