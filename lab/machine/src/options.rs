//! What a lab can be asked for, and the addresses that every lab uses.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tools::Architecture;

pub use crate::layout::{Layout, SNAP_LINK};

pub const NODE_NAME: &str = "lab";
pub const NODE_IPV4: &str = "10.240.0.1";
pub const NODE_IPV6: &str = "fd00:10:240::1";
pub const POD_CIDR_IPV4: &str = "10.244.0.0/22";
pub const POD_CIDR_IPV6: &str = "fd00:10:244::/64";
/// The `kubernetes` Service's address, served directly because there is no kube-proxy.
pub const APISERVER_IP: &str = "10.96.0.1";
/// The control plane's side of the link to a guest.
pub const GATEWAY_IP: &str = "10.240.0.254";
pub const CRI_SOCKET: &str = "/run/containerd/containerd.sock";
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:lab";
pub const PAUSE_IMAGE: &str = "localhost/pause:lab";

/// A node's name and addresses, IPv4 first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub name: &'static str,
    pub ips: [&'static str; 2],
    pub pod_cidrs: [&'static str; 2],
}

pub const FIRST_NODE: Identity = Identity {
    name: NODE_NAME,
    ips: [NODE_IPV4, NODE_IPV6],
    pod_cidrs: [POD_CIDR_IPV4, POD_CIDR_IPV6],
};

pub const SECOND_NODE: Identity = Identity {
    name: "lab-2",
    ips: ["10.240.0.102", "fd00:10:240::102"],
    pod_cidrs: ["10.245.0.0/22", "fd00:10:245::/64"],
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// 1 or 2; see `Lab::second_node`.
    pub nodes: u8,
    pub families: Families,
    pub kubernetes: Kubernetes,
    pub containerd: Containerd,
    /// With another than the usual one, `CRI_SOCKET` and `CONFLIST` do not apply.
    pub layout: Layout,
    /// containerd's `netns_mounts_under_state_dir`.
    pub netns_under_state_dir: bool,
    /// Merged into the KubeletConfiguration, such as `{"maxPods": 250}`.
    pub kubelet_config: Value,
    pub apiserver_flags: Vec<String>,
    /// Log writes to pods, for `Lab::pod_writes`.
    pub audit: bool,
    /// Without a CNI configuration the node stays NotReady.
    pub cni: bool,
    /// Put the node in a QEMU guest. The control plane stays outside.
    pub guest: Option<Guest>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            nodes: 1,
            families: Families::default(),
            kubernetes: Kubernetes::default(),
            containerd: Containerd::default(),
            layout: Layout::default(),
            netns_under_state_dir: false,
            kubelet_config: json!({}),
            apiserver_flags: Vec::new(),
            audit: true,
            cni: true,
            guest: None,
        }
    }
}

impl Options {
    /// The node's.
    pub fn architecture(&self) -> Architecture {
        (self.guest.as_ref()).map_or(Architecture::HOST, |guest| guest.architecture)
    }

    pub fn in_guest(guest: Guest) -> Self {
        Self {
            guest: Some(guest),
            ..Self::default()
        }
    }
}

/// The two kinds of cluster that everything about erasures is tested on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Setting {
    /// Kubernetes 1.37 and containerd 2.4. Its apiserver serves mutating policies.
    Current,
    /// Kubernetes 1.34, whose apiserver serves none, as on a cloud's clusters.
    #[default]
    Managed,
}

impl Setting {
    /// `options`, with this setting's versions.
    pub fn of(self, options: Options) -> Options {
        let (kubernetes, containerd) = match self {
            Self::Current => (Kubernetes::V1_37, Containerd::V2_4),
            Self::Managed => (Kubernetes::V1_34, Containerd::Host),
        };
        Options {
            kubernetes,
            containerd,
            ..options
        }
    }
}

/// The IP families of the node and its pods, the primary one first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Families {
    #[default]
    V4V6,
    V6V4,
    V4,
    V6,
}

impl Families {
    pub fn node_ips(self) -> Vec<&'static str> {
        self.pick(FIRST_NODE.ips)
    }

    pub fn pod_cidrs(self) -> Vec<&'static str> {
        self.pick(FIRST_NODE.pod_cidrs)
    }

    pub fn pick<T>(self, [v4, v6]: [T; 2]) -> Vec<T> {
        match self {
            Self::V4V6 => vec![v4, v6],
            Self::V6V4 => vec![v6, v4],
            Self::V4 => vec![v4],
            Self::V6 => vec![v6],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Kubernetes {
    #[value(name = "1.33")]
    V1_33,
    #[default]
    #[value(name = "1.34")]
    V1_34,
    /// Built from source, which takes minutes the first time.
    #[value(name = "1.37")]
    V1_37,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Containerd {
    /// The one in this machine's distribution.
    #[default]
    Host,
    #[value(name = "1.6")]
    V1_6,
    #[value(name = "1.7")]
    V1_7,
    #[value(name = "2")]
    V2,
    /// Built from source, which takes minutes the first time.
    #[value(name = "2.4")]
    V2_4,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Guest {
    pub kernel: Kernel,
    /// With another than this machine's, the node has containerd 1.7.
    pub architecture: Architecture,
    /// Modules to load at boot. Those that the kernel asks for by itself need no mention.
    pub modules: Vec<String>,
    /// Added to the kernel's command line, such as `preempt=full`.
    pub boot_args: Vec<String>,
}

/// A series of Debian's kernels. The lab takes its latest build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[default]
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "6.18")]
    V6_18,
    Newest,
}
