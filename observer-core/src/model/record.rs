use std::{fmt, sync::Arc};

use super::{Family, Identity, Ips, Tier, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SandboxId(Arc<str>);

impl SandboxId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for SandboxId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

/// Shortened as crictl shows it.
impl fmt::Display for SandboxId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.13}", self.0)
    }
}

/// A name, which successive pods may share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl PodName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A pod as the runtime knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodRef {
    pub name: PodName,
    /// Kubelet's UID, or empty if the runtime has not told it yet.
    pub uid: Arc<str>,
}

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
