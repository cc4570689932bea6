//! The Services that a pod asks the gate to wait for. Doc comments on `Display` variants are the
//! messages.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use displaydoc::Display;

use super::{CallId, PodName};

/// The annotation in which a pod names its peers.
pub const AWAIT_PEERS: &str = "podip-observer/await-peers";
pub(crate) const MAX_PEER_ANNOTATION_BYTES: usize = 4 << 10;
/// How many peers a pod may name, and how many endpoints are dialled for it.
pub const MAX_PEERS: usize = 16;
/// On the whole node. Each takes a file descriptor.
pub const MAX_OPEN_DIALS: usize = 1024;

/// A port of a Service. Its names are DNS labels, so they are safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    pub namespace: Arc<str>,
    pub service: Arc<str>,
    /// `None` means the Service's only TCP port.
    pub port: Option<PeerPort>,
}

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerPort {
    /// {0}
    Number(u16),
    /// {0}
    Name(Arc<str>),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.service, self.namespace)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

/// What the apiserver says about a peer.
#[derive(Clone, Debug, PartialEq)]
pub enum ServiceReading {
    /// Endpoints that are `serving`, the preferred ones first. Of a large Service, a sample.
    Endpoints(Arc<[Endpoint]>),
    NoService,
    NoPort,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub node: Arc<str>,
    pub pod: Option<PodName>,
}

/// One attempt at a TCP connection from a held pod's netns.
#[derive(Clone, Debug, PartialEq)]
pub struct Dial {
    pub call: CallId,
    pub netns_path: Arc<str>,
    /// The path must still lead to this netns.
    pub netns_inode: u32,
    pub to: SocketAddr,
    pub timeout: Duration,
    /// Whether to check that the connection leaves the pod.
    pub looks_for_redirect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DialResult {
    Accepted,
    Failed,
    Redirected,
}

/// How the wait for one peer ended, or for one of its endpoints.
#[derive(Clone, Debug, PartialEq)]
pub struct PeerReport {
    /// The peer, or the text that names none.
    pub name: Arc<str>,
    /// Its address and its node.
    pub endpoint: Option<(SocketAddr, Arc<str>)>,
    pub outcome: PeerOutcome,
    /// Since the pod's IPs were in force.
    pub waited: Duration,
}

impl fmt::Display for PeerReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the peer {}", self.name)?;
        if let Some((address, node)) = &self.endpoint {
            write!(f, " at {address} on {node}")?;
        }
        write!(f, ", after {:.1?}: {}", self.waited, self.outcome)
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum PeerOutcome {
    /// it accepted a connection
    Accepted,
    /// no other pod serves it in the pod's IP families, so there is nothing to wait for
    NoEndpoint,
    /// some of its nodes are not dialled, as a pod waits for 16 endpoints at most
    TooMany,
    /// the hold ended first
    Interrupted,
    /// it accepted no connection in time; it is down, a policy forbids it to the pod, or its node is very late
    TimedOut,
    /// the connection is redirected inside the pod, as by a service mesh, so it proves nothing
    Redirected,
    /// it names no peer; write podip-observer/await-peers like db:5432,cache.shop:6379, with at most 16 Services in 4 KiB
    Malformed,
    /// there is no such Service
    NoService,
    /// that is no TCP port of the Service; give the number or the name of one
    NoPort,
    /// the daemon could not read the Service in time; podip-observer check says whether it lacks a right
    Unread,
}

impl PeerOutcome {
    /// Whether the pod's author should hear of it.
    pub(crate) fn is_failure(self) -> bool {
        use PeerOutcome::{Accepted, Interrupted, NoEndpoint, TooMany};
        !matches!(self, Accepted | NoEndpoint | TooMany | Interrupted)
    }
}
