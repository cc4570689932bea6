//! What the socket says about a sandbox.

use std::sync::Arc;

use super::{Family, Identity, Ips, PodRef, SandboxId, Tier, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Provisional,
    Confirmed,
}

/// Where an address was first seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Kernel(Tier),
    Cri,
}

/// What the socket says about a sandbox that owns at least one IP.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    pub ips: Ips,
    /// The family that is listed first.
    pub primary: Family,
    pub state: State,
    pub netns_path: Option<Arc<str>>,
    pub host_interface: Option<Arc<str>>,
    pub observed_at: Time,
    pub source: Source,
    /// `None` until the pod has been seen on the apiserver.
    pub identity: Option<Arc<Identity>>,
}
