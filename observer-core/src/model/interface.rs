//! What goes into [`Node::step`](crate::Node::step), and what comes out.

use std::{net::IpAddr, sync::Arc, time::Duration};

use crate::{
    Answer, Batch, Connection, Entry, Family, HostLink, Installed, Ips, Listed, NetnsIds, Outcome,
    Pod, PodName, Protection, Record, SandboxId, Targets, Tier, Write,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub tier: Tier,
    pub resync_interval: Duration,
    pub targets: Targets,
    /// Write nothing to a pod while CNI plugins are at work on it.
    pub writes_after_set_up: bool,
    pub primary_family: Option<Family>,
    pub excluded_namespaces: Vec<String>,
    pub writes_per_second: u32,
    pub write_burst: u32,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Events, and perhaps the answer to an [`Effect::Read`].
    Kernel(Batch),
    /// The answer to [`Effect::FindHostLink`].
    HostLink(SandboxId, Option<HostLink>),
    /// The answer to [`Effect::Search`]: each address, with the nsid of the netns that has it.
    Found(Vec<(i32, IpAddr)>),

    /// The connection to the runtime has come or gone.
    Runtime(Option<Connection>),
    /// The answer to [`Effect::List`]; `None` if the runtime gave none.
    Listing(Option<Vec<Listed>>),
    /// The answer to [`Effect::Inspect`].
    Inspection(SandboxId, Answer),

    /// Whether the watch on the node's pods is up.
    Apiserver {
        connected: bool,
    },
    Installed(Installed),
    /// All of the node's pods.
    Pods(Vec<Arc<Pod>>),
    Pod(Arc<Pod>),
    PodDeleted(PodName),
    /// The Node's own IPs, under `--host-network follow`.
    NodeIps(Ips),
    /// The answer to [`Effect::Write`].
    Written(PodName, Outcome),

    /// [`Node::deadline`](crate::Node::deadline) has passed.
    Tick,
}

/// Each question must be answered exactly once, however late. Of each kind, at most one per
/// sandbox or pod is open at a time.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Tell the socket. The record replaces any earlier one of its sandbox.
    Upsert(Arc<Record>),
    Remove(Arc<Record>),

    /// Read the netns at this path, and then drain the ring.
    Read {
        sandbox: SandboxId,
        netns_path: Arc<str>,
    },
    /// Find the node's end of the primary interface, if the path still leads to this netns.
    FindHostLink {
        sandbox: SandboxId,
        netns_path: Arc<str>,
        netns: NetnsIds,
    },
    /// Look for these addresses in every netns that has an nsid, but for those at these paths.
    Search {
        ips: Vec<IpAddr>,
        except: Vec<Arc<str>>,
    },

    /// Ask the runtime for its sandboxes, or for just one.
    List(Option<SandboxId>),
    Inspect {
        sandbox: SandboxId,
        /// As it was listed. Most that are not ready have no network left to describe.
        ready: bool,
    },

    /// Send [`Write::json_patch`] to the pod's status.
    Write(Write),
    /// The pod's write in flight is stale. Abort it if possible; it must still be answered.
    Cancel(PodName),

    /// A new line of the journal, for the log and the metrics.
    Journal(Entry),
}

/// How the daemon is doing. The metrics, `status` and the readiness probe all show this value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// The first rebuild is complete: a sandbox without a record now has no IP.
    pub ready: bool,
    pub runtime: Option<Connection>,
    pub apiserver_connected: bool,
    /// Those in force.
    pub targets: Targets,
    pub protection: Protection,
    pub provisional: u32,
    pub confirmed: u32,
    pub pods: usize,
    pub lost_events: u64,
}

impl Health {
    pub fn early_identity(&self) -> bool {
        (self.runtime.as_ref()).is_some_and(|runtime| runtime.early_identity)
    }
}
