use std::{net::IpAddr, sync::Arc, time::Duration};

use super::{Ips, PodRef, SandboxId, Time};

/// Where netns and address events come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Fentry,
    Kprobe,
    Netlink,
}

impl Tier {
    /// Best first.
    pub const ALL: [Self; 3] = [Self::Fentry, Self::Kprobe, Self::Netlink];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fentry => "fentry",
            Self::Kprobe => "kprobe",
            Self::Netlink => "netlink",
        }
    }
}

/// The stage at which events were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The ring buffer was full.
    Ring,
    /// The kernel skipped a probe that was already running on that CPU.
    Recursion,
    /// A CNI plugin's environment was too large.
    Truncated,
    /// An event could not be read or understood.
    Malformed,
    /// The netlink socket overflowed, or a query failed.
    Netlink,
    /// A bound of the daemon's own was reached.
    Tracker,
}

impl Loss {
    pub const ALL: [Self; 6] = [
        Self::Ring,
        Self::Recursion,
        Self::Truncated,
        Self::Malformed,
        Self::Netlink,
        Self::Tracker,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::Recursion => "recursion",
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Netlink => "netlink",
            Self::Tracker => "tracker",
        }
    }
}

/// Why state is rebuilt from the runtime and the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Start,
    Loss,
    Timer,
    Reconnect,
}

impl Reason {
    pub const ALL: [Self; 4] = [Self::Start, Self::Loss, Self::Timer, Self::Reconnect];

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Loss => "loss",
            Self::Timer => "timer",
            Self::Reconnect => "reconnect",
        }
    }
}

/// What the kernel showed, in the same words for every tier. Addresses are those of the primary
/// interface that could be a pod's. Inodes and nsids, which are reused, never get this far.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// The runtime executed CNI ADD.
    Add {
        sandbox: SandboxId,
        pod: PodRef,
        netns_path: Arc<str>,
        at: Time,
    },
    /// The runtime executed CNI DEL.
    Del(SandboxId),
    NetnsGone(SandboxId),
    /// The path leads to no netns, or to another than before. The netns itself may live on.
    NetnsUnreachable(SandboxId),
    Assigned {
        sandbox: SandboxId,
        ip: IpAddr,
        at: Time,
        tier: Tier,
    },
    Unassigned {
        sandbox: SandboxId,
        ip: IpAddr,
    },
    DadFailed {
        sandbox: SandboxId,
        ip: IpAddr,
    },
    /// All the addresses that the interface had at that time, in the kernel's order. A new one may
    /// have been there for up to `lag` already.
    Read {
        sandbox: SandboxId,
        ips: Vec<IpAddr>,
        at: Time,
        lag: Duration,
    },
    HostInterface {
        sandbox: SandboxId,
        name: Arc<str>,
    },
    /// Something suggests a sandbox whose ADD was not seen.
    Unattributed,
    Lost {
        stage: Loss,
        count: u64,
    },
}

/// One line of the runtime's list of sandboxes.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub sandbox: SandboxId,
    pub ready: bool,
}

/// The runtime's account of a ready sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub pod: PodRef,
    pub host_network: bool,
    pub ips: Ips,
    pub netns_path: Option<Arc<str>>,
    pub born: Time,
}
