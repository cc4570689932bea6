//! What is installed in the cluster.

use displaydoc::Display;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Installed {
    /// One of Calico's API groups is served.
    pub calico: bool,
    /// `None` if the daemon may not look.
    pub keep_policy: Option<bool>,
}

/// What becomes of kubelet's erasures of early IPs. The doc comments are the messages.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq)]
pub enum Protection {
    /// the keep policy stops kubelet from erasing early IPs
    Prevented,
    /// kubelet erases early IPs until they are put back, which can break connections; set policies.keepEarlyIP, which needs a cluster that serves mutating admission policies
    NoPolicy,
    /// the keep policy is installed, yet an early IP was erased; check the apiserver's MutatingAdmissionPolicy feature gate
    Ineffective,
    /// the daemon may not read the keep policy; upgrade its ClusterRole
    Forbidden,
    /// the apiserver has not said yet whether the keep policy is installed
    #[default]
    Unasked,
    /// the daemon writes no status, so there is nothing to erase
    Needless,
}

impl Protection {
    pub const NAMES: [&str; 4] = ["prevented", "restored", "unknown", "none"];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prevented => "prevented",
            Self::NoPolicy | Self::Ineffective => "restored",
            Self::Forbidden | Self::Unasked => "unknown",
            Self::Needless => "none",
        }
    }
}
