//! The flags that override where the daemon looks for the node's files.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::Args;

use crate::{
    cli::values,
    gate,
    host::{Host, Overrides},
    runtime::{self, Search},
};

#[derive(Args)]
pub struct NodePaths {
    /// The directory below which the node's files are [default: /proc/1/root]
    #[arg(long, value_name = "PATH")]
    host_root: Option<PathBuf>,
    /// The runtime's socket [default: $CONTAINER_RUNTIME_ENDPOINT, else found among the usual paths]
    #[arg(long, value_name = "PATH", value_parser = runtime::parse_endpoint)]
    pub cri_socket: Option<PathBuf>,
    /// The UID of the daemon's own pod, by which it knows the node's runtime from any other
    #[arg(long, value_name = "UID", value_parser = values::object_name)]
    pod_uid: Option<String>,
}

#[derive(Args)]
pub struct CniPaths {
    /// The runtime's directory of CNI configurations [default: the one that it names, else /etc/cni/net.d]
    #[arg(long, value_name = "PATH", value_parser = values::node_path)]
    cni_conf_dir: Option<PathBuf>,
    /// The runtime's directory of CNI plugins [default: the one that it names, else /opt/cni/bin]
    #[arg(long, value_name = "PATH", value_parser = values::node_path)]
    cni_bin_dir: Option<PathBuf>,
    /// The unix socket on which the gate's CNI plugin calls the daemon
    #[arg(long, value_name = "PATH", default_value = gate::DEFAULT_SOCKET, value_parser = values::node_path)]
    pub gate_socket: PathBuf,
}

impl NodePaths {
    pub fn host(&self, cni: Option<&CniPaths>) -> Result<Arc<Host>> {
        let overrides = Overrides {
            root: self.host_root.clone(),
            cni_conf_dir: cni.and_then(|it| it.cni_conf_dir.clone()),
            cni_bin_dir: cni.and_then(|it| it.cni_bin_dir.clone()),
        };
        Host::open(overrides).map(Arc::new)
    }

    pub fn search(&self, host: &Arc<Host>) -> Result<Search> {
        Search::new(host.clone(), self.cri_socket.clone(), self.pod_uid.clone())
    }
}
