//! Subcommands and flags. The doc comments are the help text.

mod gate;
mod reach;
mod webhook;

use std::{env, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser, value_parser};
use observer_core::{Family, Targets, Tier, parse_ip};
use tracing::level_filters::LevelFilter;

pub use self::{
    gate::{Gate, Switch},
    reach::{Explain, Fleet, Kubectl, Reach},
    webhook::Webhook,
};
use super::values::{self, Listen};
use crate::{
    cluster::{self, ConfigError},
    daemon::Settings,
    feed, kernel, runtime,
};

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
    List(Select),
    /// Print the pod that has an IP; exits with 1 if none has
    Lookup(Lookup),
    /// Describe the daemon
    Status(Connect),
    /// Tell whether a pod's IP was early, and why not; exits with 1 if the pod is unknown
    Explain(Explain),
    /// Print a line for each node's daemon; exits with 1 if any is unhealthy
    Fleet(Fleet),
    /// Count the pods that started before their IP was published, by workload
    Audit(Reach),
    /// Check whether the daemon can run here with these flags; exits with 1 if not
    Check(Check),
    /// Remove the daemon's annotations and condition, and IPs that kubelet has not confirmed
    Cleanup(Cleanup),
    /// Print netns, CNI and address events as they happen; needs no daemon
    Trace(Trace),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub kernel: Kernel,
    /// Where to write IPs: any of auto, status, annotation, calico and aws, or none
    #[arg(long, value_name = "LIST", default_value = "auto")]
    pub publish: Targets,
    /// When to write a pod's IPs: once they are assigned, or once the whole CNI chain has succeeded
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    write_after: WriteAfter,
    /// The family that comes first in a dual-stack pod's IPs
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    primary_family: PrimaryFamily,
    /// Whether hostNetwork pods follow the node's IPs; follow needs its admission rule
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub host_network: HostNetwork,
    /// Namespaces whose pods are never written to
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::object_name)]
    exclude_namespaces: Vec<String>,
    /// Writes per second, once the burst is spent
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    write_qps: u32,
    /// Writes that may go out at once
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    write_burst: u32,
    /// Whether to create Kubernetes Events for late pods, gate timeouts and IP conflicts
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
    /// The runtime's socket [default: $CONTAINER_RUNTIME_ENDPOINT, else the usual paths]
    #[arg(long, value_name = "PATH", value_parser = runtime::parse_endpoint)]
    pub cri_socket: Option<PathBuf>,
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

#[derive(Args)]
pub struct Log {
    /// The format of the log, which goes to standard error
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub log_format: LogFormat,
    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

#[derive(Args)]
pub struct Print {
    /// How to print
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    pub output: Format,
}

#[derive(Args)]
pub struct Connect {
    /// The daemon's socket
    #[arg(long, value_name = "PATH", default_value = feed::DEFAULT_SOCKET, value_parser = runtime::parse_endpoint)]
    pub socket: PathBuf,
    #[command(flatten)]
    pub print: Print,
}

#[derive(Args)]
pub struct Select {
    /// Only pods in these namespaces
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = values::object_name)]
    pub namespace: Vec<String>,
    #[command(flatten)]
    pub connect: Connect,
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
pub struct Lookup {
    /// An IPv4 or IPv6 address; a prefix length is ignored
    #[arg(value_parser = parse_ip)]
    pub ip: IpAddr,
    /// How long to wait for the IP to get an owner, up to 60s
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    pub wait: Duration,
    #[command(flatten)]
    pub select: Select,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub print: Print,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Cleanup {
    /// Print what would be removed, and change nothing
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// Clean the pods of every node, not just one
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub all_nodes: bool,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub print: Print,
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

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum HostNetwork {
    #[default]
    Off,
    Follow,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum WriteAfter {
    #[default]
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
        let node_name = self.cluster.node_name()?;
        let cri_socket = runtime::locate(self.kernel.cri_socket.as_deref())?;
        let cluster = self.cluster_config().await?;
        let (has_apiserver, sends_events) = (cluster.is_some(), self.sends_events());
        Ok(Settings {
            node_name,
            cri_socket,
            cluster,
            socket: self.socket,
            socket_group: self.socket_group,
            max_subscribers: self.max_subscribers,
            listen: self.listen.0,
            kernel: self.kernel.options(),
            core: observer_core::Settings {
                tier: Tier::default(),
                resync_interval: self.resync_interval,
                targets: self.publish,
                writes_after_set_up: self.write_after == WriteAfter::SetUp,
                primary_family: match self.primary_family {
                    PrimaryFamily::Auto => None,
                    PrimaryFamily::Ipv4 => Some(Family::V4),
                    PrimaryFamily::Ipv6 => Some(Family::V6),
                },
                excluded_namespaces: self.exclude_namespaces,
                writes_per_second: self.write_qps,
                write_burst: self.write_burst,
                has_apiserver,
                expects_confinement: self.expect_confinement == Switch::On,
                sends_events,
                gate: self.gate.settings(self.publish)?,
            },
            follow_node: self.host_network == HostNetwork::Follow,
            nri_socket: self.gate.nri_socket,
            startup_taint: self.startup_taint,
            nice: self.nice,
        })
    }

    /// A daemon that only observes writes nothing at all.
    pub fn sends_events(&self) -> bool {
        self.events == Switch::On && self.publish.annotation
    }

    /// `None` if there are no credentials and none are needed.
    pub async fn cluster_config(&self) -> anyhow::Result<Option<kube::Config>> {
        let writes = self.publish.annotation;
        anyhow::ensure!(
            writes || self.host_network == HostNetwork::Off,
            "--host-network follow writes to pods, which --publish none forbids; change one of them"
        );
        match self.cluster.config().await {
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
        let variable = || {
            values::object_name(&env::var("NODE_NAME").unwrap_or_default()).context("bad NODE_NAME")
        };
        let name =
            Some(self.node_name.clone().map_or_else(variable, Ok)?).filter(|name| !name.is_empty());
        name.context("no node name; pass --node-name, or set NODE_NAME from spec.nodeName")
    }

    pub async fn config(&self) -> Result<kube::Config, ConfigError> {
        cluster::load_config(self.kubeconfig.as_deref(), self.apiserver.as_ref()).await
    }
}

impl Kernel {
    pub fn options(&self) -> kernel::Options {
        let tier = match self.probes {
            Probes::Auto => None,
            Probes::Fentry => Some(Tier::Fentry),
            Probes::Kprobe => Some(Tier::Kprobe),
            Probes::Netlink => Some(Tier::Netlink),
        };
        kernel::Options {
            tier,
            btf: self.btf.clone(),
            ring_bytes: self.ring_size,
        }
    }
}
