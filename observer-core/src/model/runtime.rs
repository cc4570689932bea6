//! What the runtime says over CRI.

use std::sync::Arc;

use super::{Ips, PodRef, SandboxId, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    /// The runtime's name and version.
    pub description: Arc<str>,
    /// Whether the probes see the CNI calls of this runtime.
    pub early_identity: bool,
}

/// One line of the runtime's list. A sandbox is listed from the end of its set-up until it is removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    pub ready: bool,
    pub created_at: Time,
    /// How many sandboxes kubelet knew the pod to have had before this one.
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Inspected {
    Report(Report),
    NotFound,
    Failed,
}

/// The runtime's account of a sandbox's network.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub host_network: bool,
    /// Once the network is torn down, some runtimes report none and others the released ones.
    pub ips: Ips,
    pub netns_path: Option<Arc<str>>,
}

/// Why state is rebuilt from the runtime and the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Rebuild {
    Start,
    Loss,
    Timer,
    Reconnect,
}

/// How much to ask about a sandbox. The netns path is only in the verbose status, which is costly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Ips,
    IpsAndNetnsPath,
    /// For a stopped sandbox. Most of those have no network left to describe.
    NetnsPathIfItHasIps,
}

/// The container of a sandbox that starts first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstContainer {
    Absent,
    /// It exists, and has not started yet.
    Created,
    Started(ContainerTimes),
}

/// The runtime took these from the wall clock, and the adapter has converted them just now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContainerTimes {
    pub created_at: Time,
    pub started_at: Time,
    /// When the daemon last found that the wall clock had been set. Earlier times convert wrongly.
    pub clock_set_at: Option<Time>,
}
