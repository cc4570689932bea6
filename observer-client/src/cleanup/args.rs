//! The flags of `cleanup`. The doc comments on fields are the help text.

use anyhow::Result;
use clap::{Args, builder::BoolishValueParser};

use crate::{
    args::{Kubectl, Print, with_longer_timeout},
    cluster::Cluster,
    kubeconfig::Target,
    values,
};

#[derive(Args)]
#[group(skip)]
#[command(mut_arg("timeout", with_longer_timeout))]
pub struct Cleanup {
    /// Print what would be removed, and change nothing
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// Clean the pods of every node, not just one
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub all_nodes: bool,
    /// Only take the gate out of the CNI chain; with --all-nodes, by asking each running daemon
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub only_gate: bool,
    /// With --only-gate, exit with 0 even if a node could not be reached, unless its gate is strict
    #[arg(long, requires = "only_gate", value_parser = BoolishValueParser::new())]
    pub(super) best_effort: bool,
    /// The node's name in the cluster [default: $NODE_NAME]
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    node_name: Option<String>,
    /// Another URL for the apiserver, for nodes without kube-proxy
    #[arg(long, value_name = "URL", value_parser = values::url)]
    apiserver: Option<http::Uri>,
    #[command(flatten)]
    cluster: Kubectl,
    #[command(flatten)]
    pub print: Print,
}

impl Cleanup {
    /// `None` means every node.
    pub fn node(&self) -> Result<Option<String>> {
        if self.all_nodes {
            return Ok(None);
        }
        let node = values::own_node(self.node_name.as_deref());
        Ok(Some(node.map_err(|error| {
            error.context("say whose pods to clean, or pass --all-nodes")
        })?))
    }

    pub(super) async fn connect(&self) -> Result<Cluster> {
        let target = Target {
            apiserver: self.apiserver.as_ref(),
            ..self.cluster.target()
        };
        Cluster::new(target, &self.cluster.access).await
    }
}
