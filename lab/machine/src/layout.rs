//! Where distributions keep the runtime's socket and the CNI's folders.

use serde::{Deserialize, Serialize};

use crate::options::CRI_SOCKET;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    #[default]
    Usual,
    K3s,
    K0s,
    MicroK8s,
    Gke,
}

/// MicroK8s reaches its folders through this link, which each refresh points at a new copy.
pub const SNAP_LINK: &str = "/var/snap/microk8s/current";

impl Layout {
    pub fn cri_socket(self) -> &'static str {
        match self {
            Self::Usual | Self::Gke => CRI_SOCKET,
            Self::K3s => "/run/k3s/containerd/containerd.sock",
            Self::K0s => "/run/k0s/containerd.sock",
            Self::MicroK8s => "/var/snap/microk8s/common/run/containerd.sock",
        }
    }

    pub fn cni_conf_dir(self) -> &'static str {
        match self {
            Self::Usual | Self::K0s | Self::Gke => "/etc/cni/net.d",
            Self::K3s => "/var/lib/rancher/k3s/agent/etc/cni/net.d",
            Self::MicroK8s => "/var/snap/microk8s/current/args/cni-network",
        }
    }

    pub fn cni_bin_dir(self) -> &'static str {
        match self {
            Self::Usual | Self::K0s => "/opt/cni/bin",
            Self::K3s => "/var/lib/rancher/k3s/data/cni",
            Self::MicroK8s => "/var/snap/microk8s/current/opt/cni/bin",
            Self::Gke => "/home/kubernetes/bin",
        }
    }
}
