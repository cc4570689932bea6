//! The daemon's flags.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use observer_client::kubeconfig::{ConfigError, Target};
use observer_core::{Family, GateSettings, Namespaces, Targets, Tier};

use super::{Gate, Log, NodePaths, Switch};
use crate::{
    chain::write_after,
    cli::values::{self, Listen},
    daemon::Settings,
    feed,
    host::Host,
    kernel, runtime,
};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub kernel: Kernel,
    /// Where to write IPs: any of auto, status, annotation, calico and aws, or none
    #[arg(long, value_name = "LIST", default_value = "auto")]
    pub publish: Targets,
    /// When to write a pod's IPs: once they are assigned, or once the whole CNI chain has succeeded; auto waits for a chain that has Istio's plugin
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub write_after: WriteAfter,
    /// The family that comes first in a dual-stack pod's IPs
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    primary_family: PrimaryFamily,
    /// Whether hostNetwork pods follow the node's IPs; follow needs its admission rule
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub host_network: HostNetwork,
    /// The only namespaces whose pods are written to and held; * matches any characters [default: all]
    #[arg(long, value_name = "LIST", value_parser = values::namespaces)]
    include_namespaces: Vec<Namespaces>,
    /// Namespaces whose pods are never written to or held; * matches any characters
    #[arg(long, value_name = "LIST", value_parser = values::namespaces)]
    exclude_namespaces: Vec<Namespaces>,
    /// Writes per second, once the burst is spent
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    write_qps: u32,
    /// Writes that may go out at once
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    write_burst: u32,
    /// Whether to create Kubernetes Events for late, ungated and refused pods, and for IP conflicts
    #[arg(long, value_enum, ignore_case = true, default_value = "on")]
    events: Switch,
    /// Whether to be ready only while a dry run shows that the confining policy holds
    #[arg(long, value_enum, ignore_case = true, default_value = "off")]
    pub expect_confinement: Switch,
    /// A taint to remove from this node whenever the daemon is ready for pods
    #[arg(long, value_name = "KEY", value_parser = values::taint_key)]
    pub startup_taint: Option<String>,
    #[command(flatten)]
    pub gate: Gate,
    /// The unix socket to serve
    #[arg(long, value_name = "PATH", default_value = feed::DEFAULT_SOCKET, value_parser = runtime::parse_endpoint)]
    socket: PathBuf,
    /// A group, by name or number, that may use the socket besides root
    #[arg(long, value_name = "GROUP", value_parser = feed::parse_group)]
    socket_group: Option<u32>,
    /// The most watches open on the socket at once
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=65536))]
    max_subscribers: u32,
    /// Where to serve /healthz, /readyz and /metrics, or off
    #[arg(long, value_name = "ADDRESS", default_value = ":9784", value_parser = values::listen)]
    listen: Listen,
    /// How often to rebuild from the runtime when nothing was lost
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::interval)]
    resync_interval: Duration,
    /// The daemon's priority within its cgroup, if it is allowed to set it
    #[arg(long, value_name = "N", default_value_t = -10, allow_negative_numbers = true, value_parser = value_parser!(i32).range(-20..=19))]
    nice: i32,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Args)]
pub struct Cluster {
    /// The node's name in the cluster [default: $NODE_NAME]
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    node_name: Option<String>,
    /// Credentials for the apiserver [default: $KUBECONFIG, else the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Another URL for the apiserver, for nodes without kube-proxy
    #[arg(long, value_name = "URL", value_parser = values::url)]
    apiserver: Option<http::Uri>,
}

#[derive(Args)]
pub struct Kernel {
    #[command(flatten)]
    pub node: NodePaths,
    /// Where netns and address events come from; auto takes the first that attaches
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    probes: Probes,
    /// Raw BTF for a kernel that has none of its own
    #[arg(long, value_name = "FILE")]
    pub btf: Option<PathBuf>,
    /// The size of the ring buffer, and of the netlink socket's buffer
    #[arg(long, value_name = "KIB", default_value = "1024", value_parser = values::ring_size)]
    ring_size: u32,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum HostNetwork {
    #[default]
    Off,
    Follow,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum WriteAfter {
    #[default]
    Auto,
    Address,
    #[value(alias = "setup")]
    SetUp,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Probes {
    #[default]
    Auto,
    Fentry,
    Kprobe,
    Netlink,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum PrimaryFamily {
    #[default]
    Auto,
    Ipv4,
    Ipv6,
}

impl Run {
    pub async fn settings(self) -> anyhow::Result<Settings> {
        // Mistakes in the flags are reported before any problem with the machine.
        let gate = self.gate_settings()?;
        self.ensure_may_follow()?;
        let node_name = self.cluster.node_name()?;
        let host = self.host()?;
        let runtime = self.kernel.node.search(&host)?;
        let cluster = self.cluster_config().await?;
        let (has_apiserver, sends_events) = (cluster.is_some(), self.sends_events());
        Ok(Settings {
            node_name,
            runtime,
            cluster,
            socket: self.socket,
            socket_group: self.socket_group,
            max_subscribers: self.max_subscribers,
            listen: self.listen.0,
            kernel: self.kernel.options(host),
            core: observer_core::Settings {
                tier: Tier::default(),
                resync_interval: self.resync_interval,
                targets: self.publish,
                writes_after_set_up: self.write_after != WriteAfter::Address,
                primary_family: match self.primary_family {
                    PrimaryFamily::Auto => None,
                    PrimaryFamily::Ipv4 => Some(Family::V4),
                    PrimaryFamily::Ipv6 => Some(Family::V6),
                },
                included_namespaces: values::joined(&self.include_namespaces),
                excluded_namespaces: values::joined(&self.exclude_namespaces),
                writes_per_second: self.write_qps,
                write_burst: self.write_burst,
                has_apiserver,
                expects_confinement: self.expect_confinement == Switch::On,
                sends_events,
                gate,
            },
            follow_node: self.host_network == HostNetwork::Follow,
            finds_write_after: self.write_after == WriteAfter::Auto,
            gate_socket: self.gate.paths.gate_socket,
            gate_config_map: self.gate.gate_config_map,
            gate_orphan_timeout: self.gate.gate_orphan_timeout.0,
            startup_taint: self.startup_taint,
            nice: self.nice,
        })
    }

    pub fn host(&self) -> anyhow::Result<Arc<Host>> {
        let host = self.kernel.node.host(Some(&self.gate.paths))?;
        let reason = match self.write_after {
            WriteAfter::Auto => "the CNI chain is not known yet",
            _ => "a setting says so",
        };
        write_after::note(&host, self.write_after != WriteAfter::Address, reason);
        Ok(host)
    }

    pub fn gate_settings(&self) -> anyhow::Result<Option<GateSettings>> {
        let included = values::joined(&self.include_namespaces);
        (self.gate).settings(
            self.publish,
            &included,
            &values::joined(&self.exclude_namespaces),
        )
    }

    /// With `--publish none` the daemon writes nothing, not even Events.
    pub fn sends_events(&self) -> bool {
        self.events == Switch::On && self.publish.writes()
    }

    pub fn ensure_may_follow(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.publish.writes() || self.host_network == HostNetwork::Off,
            "--host-network follow writes to pods, which --publish none forbids; change one of them"
        );
        Ok(())
    }

    /// `None` if there are no credentials and none are needed.
    pub async fn cluster_config(&self) -> anyhow::Result<Option<kube::Config>> {
        let writes = self.publish.writes();
        match self.cluster.target().load().await {
            Err(ConfigError::None) if !writes && self.startup_taint.is_none() => Ok(None),
            Err(error @ ConfigError::None) => {
                anyhow::bail!("{error}; to serve only the socket, pass --publish none")
            }
            config => Ok(Some(config?)),
        }
    }
}

impl Cluster {
    pub fn node_name(&self) -> anyhow::Result<String> {
        observer_client::values::own_node(self.node_name.as_deref())
    }

    fn target(&self) -> Target<'_> {
        Target {
            kubeconfig: self.kubeconfig.as_deref(),
            apiserver: self.apiserver.as_ref(),
            ..Target::default()
        }
    }
}

impl Kernel {
    pub fn options(&self, host: Arc<Host>) -> kernel::Options {
        let tier = match self.probes {
            Probes::Auto => None,
            Probes::Fentry => Some(Tier::Fentry),
            Probes::Kprobe => Some(Tier::Kprobe),
            Probes::Netlink => Some(Tier::Netlink),
        };
        kernel::Options {
            tier,
            host,
            btf: self.btf.clone(),
            ring_bytes: self.ring_size,
        }
    }
}
