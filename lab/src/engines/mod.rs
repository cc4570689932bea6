//! Stock network-policy engines on the lab, and what a pod's first connections meet under them.

mod dial;
pub mod measure;
mod trial;

use std::env;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

pub use dial::{Dial, retransmissions};
pub use trial::{Outcome, STREAM_PORT, Trial};

use crate::cluster::{Families, Guest, Lab, Options, Process};
use tools::go;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    #[default]
    KubeRouter,
    KubeNetworkPolicies,
}

impl Engine {
    /// The Go package of its program. These are test fixtures, not recommended versions.
    fn package(self) -> &'static str {
        match self {
            Self::KubeRouter => "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0",
            Self::KubeNetworkPolicies => {
                "sigs.k8s.io/kube-network-policies/cmd/kube-network-policies/standard@v1.1.1"
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KubeRouter => "kube-router",
            Self::KubeNetworkPolicies => "kube-network-policies",
        }
    }

    /// A lab that it can run on.
    pub fn lab_options(self) -> Options {
        let options = match self {
            Self::KubeRouter => Options {
                nodes: 2,
                ..Options::default()
            },
            // Not every kernel has the nftables queue expression.
            Self::KubeNetworkPolicies => Options::in_guest(Guest {
                modules: ["br_netfilter", "nfnetlink_queue", "nft_queue", "nft_ct"]
                    .map(String::from)
                    .into(),
                ..Guest::default()
            }),
        };
        Options {
            families: Families::V4,
            ..options
        }
    }

    /// Starts it on every node. Its rules outlast it, so do not use the shared lab.
    pub fn start(self, lab: &Lab) -> Result<Vec<Process<'_>>> {
        let program = go::install(self.name(), self.package())?;
        let (flags, variables) = match self {
            // The last flag keeps it from looking for a cloud.
            Self::KubeRouter => (
                "--run-firewall --run-router=false --run-service-proxy=false --enable-cni=false \
                 --disable-source-dest-check=false",
                iptables_and_ipset()?,
            ),
            // Without NRI it knows pods by their status alone, as it does those of other nodes.
            Self::KubeNetworkPolicies => ("--disable-nri", Vec::new()),
        };
        let kubeconfig = lab.path("pki/admin.kubeconfig");
        lab.nodes()
            .map(|node| {
                // Pods of one node talk across a bridge, which otherwise bypasses the firewall.
                let setting = "echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables";
                node.run(&["sh", "-c", setting])?;
                node.spawn(&program, |command| {
                    command.args(flags.split_whitespace());
                    command.arg("--kubeconfig").arg(&kubeconfig);
                    command.envs(variables.clone())
                })
            })
            .collect()
    }
}

/// The variables under which a program finds these two.
fn iptables_and_ipset() -> Result<Vec<(&'static str, PathBuf)>> {
    let unpacked = tools::debian_with_dependencies("iptables", &["iptables", "ipset"])?;
    let backend = unpacked.program("xtables-nft-multi")?;
    let ipset = unpacked.program("ipset")?;
    // Debian makes the usual names only when it installs the package.
    let programs = tools::cached("iptables-names", &format!("{backend:?}"), |dir| {
        for name in ["iptables", "iptables-save", "iptables-restore"] {
            symlink(&backend, dir.join(name))?;
        }
        Ok(symlink(&ipset, dir.join("ipset"))?)
    })?;
    let extensions = format!("usr/lib/{}-linux-gnu/xtables", env::consts::ARCH);
    Ok(vec![
        ("PATH", programs),
        ("LD_LIBRARY_PATH", unpacked.library_path().into()),
        ("XTABLES_LIBDIR", unpacked.root.join(extensions)),
    ])
}
