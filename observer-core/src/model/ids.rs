//! What pods and sandboxes are identified by.

use std::{fmt, sync::Arc};

/// The key and the value of the label that every daemon's pod has.
pub const DAEMON_LABEL: (&str, &str) = ("app.kubernetes.io/name", "podip-observer");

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

/// A pod's namespace and name, which successive pods may share.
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
    /// The UID that kubelet gave the runtime. Empty until the runtime has reported it.
    pub uid: Arc<str>,
}
