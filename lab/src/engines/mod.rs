//! Stock network-policy engines on the lab, and what a pod's first connections meet under them.

mod database;
mod dial;
pub mod measure;
mod slow_link;
mod trial;

use std::env;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

pub use database::Database;
pub use dial::{Dial, retransmissions};
pub use slow_link::SlowLink;
pub use trial::{Outcome, STREAM_PORT, Trial};

use crate::cluster::{Families, Guest, Lab, Options, Process};
use tools::go;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    /// An old one, which cannot load the IPv6 rules of a policy.
    #[default]
    KubeRouter,
    NewestKubeRouter,
    /// The newest, with `--use-nftables-for-netpol`.
    KubeRouterOnNftables,
    KubeNetworkPolicies,
}

impl Engine {
    /// These are test fixtures, not recommended versions.
    fn program(self) -> Result<PathBuf> {
        const KUBE_ROUTER: &str = "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router";
        match self {
            Self::KubeRouter => go::install("kube-router", &format!("{KUBE_ROUTER}@v2.1.0")),
            Self::NewestKubeRouter | Self::KubeRouterOnNftables => {
                let package = format!("{KUBE_ROUTER}@v2.12.1");
                go::install_with("kube-router-2.12", &package, "go1.27.4")
            }
            Self::KubeNetworkPolicies => go::install(
                "kube-network-policies",
                "sigs.k8s.io/kube-network-policies/cmd/kube-network-policies/standard@v1.1.1",
            ),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KubeNetworkPolicies => "kube-network-policies",
            _ => "kube-router",
        }
    }

    /// A lab that it can run on.
    pub fn lab_options(self) -> Options {
        let options = match self {
            // Not every kernel has the nftables queue expression.
            Self::KubeNetworkPolicies => Options::in_guest(Guest {
                modules: ["br_netfilter", "nfnetlink_queue", "nft_queue", "nft_ct"]
                    .map(String::from)
                    .into(),
                ..Guest::default()
            }),
            _ => Options {
                nodes: 2,
                ..Options::default()
            },
        };
        Options {
            families: Families::V4,
            ..options
        }
    }

    /// Starts it on every node. Its rules outlast it, so do not use the shared lab.
    pub fn start(self, lab: &Lab) -> Result<Vec<Process<'_>>> {
        self.start_with(lab, Iptables::Nft)
    }

    pub fn start_with(self, lab: &Lab, iptables: Iptables) -> Result<Vec<Process<'_>>> {
        let mut variables = iptables.variables()?;
        if self == Self::KubeRouterOnNftables {
            let nftables = tools::debian_with_dependencies("nftables", &["nftables"])?;
            let nft = nftables.program("nft")?;
            let libraries = PathBuf::from(nftables.library_path());
            let script = format!(
                "#!/bin/sh\nLD_LIBRARY_PATH={} exec {} \"$@\"",
                libraries.display(),
                nft.display()
            );
            put_first_in_path(lab, &mut variables, "nft", &script)?;
        }
        self.launch(lab, lab.options().families, variables, &[])
    }

    /// kube-router then polices these families, whichever the lab has.
    pub fn start_for(self, lab: &Lab, families: Families) -> Result<Vec<Process<'_>>> {
        self.launch(lab, families, Iptables::Legacy.variables()?, &[])
    }

    pub fn start_behind<'a>(self, lab: &'a Lab, link: &SlowLink) -> Result<Vec<Process<'a>>> {
        let (families, iptables) = (lab.options().families, Iptables::Nft.variables()?);
        self.launch(lab, families, iptables, &[Some(link); 2])
    }

    /// Only the second node's engine goes through the link.
    pub fn start_with_late_node<'a>(
        self,
        lab: &'a Lab,
        link: &SlowLink,
    ) -> Result<Vec<Process<'a>>> {
        let (families, iptables) = (lab.options().families, Iptables::Nft.variables()?);
        self.launch(lab, families, iptables, &[None, Some(link)])
    }

    /// Each sync of kube-router then takes so much longer, as on a node with very many rules.
    pub fn start_slowed(self, lab: &Lab, seconds: u8) -> Result<Vec<Process<'_>>> {
        let mut variables = Iptables::Nft.variables()?;
        let (_, programs) = &variables[0];
        let real = programs.join("iptables-restore");
        let script = format!(
            "#!/bin/sh\n/bin/sleep {seconds}\nexec {} \"$@\"",
            real.display()
        );
        put_first_in_path(lab, &mut variables, "iptables-restore", &script)?;
        self.launch(lab, lab.options().families, variables, &[])
    }

    /// `links` has the way to the apiserver for each node. By default that is the direct one.
    fn launch<'a>(
        self,
        lab: &'a Lab,
        families: Families,
        iptables: Vec<(&'static str, PathBuf)>,
        links: &[Option<&SlowLink>],
    ) -> Result<Vec<Process<'a>>> {
        let program = self.program()?;
        let (flags, variables) = match self {
            // Without NRI it knows pods by their status alone, as it does those of other nodes.
            Self::KubeNetworkPolicies => ("--disable-nri", Vec::new()),
            // The last flag keeps it from looking for a cloud.
            _ => (
                "--run-firewall --run-router=false --run-service-proxy=false --enable-cni=false \
                 --disable-source-dest-check=false",
                iptables,
            ),
        };
        let mut flags = Vec::from_iter(flags.split_whitespace());
        if self != Self::KubeNetworkPolicies {
            let for_families = match families {
                Families::V4 => "",
                Families::V6 => {
                    "--enable-ipv6 --enable-ipv4=false --service-cluster-ip-range=fd00:10:96::/112"
                }
                Families::V4V6 | Families::V6V4 => "--enable-ipv6",
            };
            flags.extend(for_families.split_whitespace());
        }
        flags.extend((self == Self::KubeRouterOnNftables).then_some("--use-nftables-for-netpol"));
        let direct = lab.path("pki/admin.kubeconfig");
        (lab.nodes().enumerate())
            .map(|(index, node)| {
                let link = links.get(index).copied().flatten();
                let kubeconfig = link.map_or(&direct, |it| &it.kubeconfig);
                // Pods of one node talk across a bridge, which otherwise bypasses the firewall.
                let setting =
                    "for it in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do echo 1 >$it; done";
                node.run(&["sh", "-c", setting])?;
                node.spawn(&program, |command| {
                    command.args(&flags);
                    command.arg("--kubeconfig").arg(kubeconfig);
                    command.envs(variables.clone())
                })
            })
            .collect()
    }
}

/// `variables` are those of [`Iptables::variables`].
fn put_first_in_path(
    lab: &Lab,
    variables: &mut [(&'static str, PathBuf)],
    program: &str,
    script: &str,
) -> Result<()> {
    let folder = PathBuf::from(format!("/opt/engine/{program}"));
    lab.write_file(folder.join(program), 0o755, script)?;
    let (_, path) = &mut variables[0];
    *path = env::join_paths([folder, path.clone()])?.into();
    Ok(())
}

/// Which of the kernel's two firewalls the `iptables` command writes to.
#[derive(Clone, Copy, Debug)]
pub enum Iptables {
    Nft,
    Legacy,
}

impl Iptables {
    /// Runs a script on the node, in which `iptables` and its tools are of this kind.
    pub fn run(self, lab: &Lab, script: &str) -> Result<()> {
        let mut shell = lab.command("/bin/sh");
        shell.args(["-c", script]);
        tools::run(shell.envs(self.variables()?)).map(drop)
    }

    /// The variables under which a program finds it, and ipset.
    fn variables(self) -> Result<Vec<(&'static str, PathBuf)>> {
        let unpacked = tools::debian_with_dependencies("iptables", &["iptables", "ipset"])?;
        let name = match self {
            Self::Nft => "xtables-nft-multi",
            Self::Legacy => "xtables-legacy-multi",
        };
        let (backend, ipset) = (unpacked.program(name)?, unpacked.program("ipset")?);
        // Debian makes the usual names only when it installs the package.
        let programs = tools::cached(name, &format!("{backend:?}"), |dir| {
            for command in ["iptables", "ip6tables"] {
                for suffix in ["", "-save", "-restore"] {
                    symlink(&backend, dir.join(format!("{command}{suffix}")))?;
                }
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
}
