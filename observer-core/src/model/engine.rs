//! The policy engines that the gate can wait for, and the evidence that each leaves on the node.

use std::{net::IpAddr, sync::Arc};

use displaydoc::Display;

use super::{PodName, Time};

/// kube-router cuts the comments that name policies at this length.
const COMPARED_LENGTH: usize = 120;

#[derive(Clone, Copy, Debug, Display, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    /// Calico
    Calico,
    /// kube-router
    KubeRouter,
    /// kube-network-policies
    KubeNetworkPolicies,
}

impl Engine {
    /// Whether it knows a pod's IP from the status alone.
    pub fn needs_status(self) -> bool {
        self != Self::Calico
    }

    /// Whether its evidence means something only together with the policies that select the pod.
    pub fn needs_policies(self) -> bool {
        self != Self::Calico
    }

    /// Whether its evidence says when it was made.
    pub(crate) fn dates_evidence(self) -> bool {
        self == Self::Calico
    }
}

/// Evidence that the engine enforces policy on an IP. It may be about an earlier pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Policed {
    /// `None` if the evidence names no pod.
    pub pod: Option<PodName>,
    pub ip: IpAddr,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    /// Felix's status file for the pod.
    File { written_at: Time },
    /// kube-router's chain for the pod. Each sync gives it a new name.
    Chain { name: Arc<str>, policies: Policies },
    /// kube-network-policies has the IP's new connections sent to it for a verdict.
    Diverted,
}

/// The NetworkPolicies that select a pod, or that an engine applies to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    /// Sorted. Two long names can be cut to the same, and then both stay.
    names: Vec<String>,
    pub isolates_ingress: bool,
    pub isolates_egress: bool,
}

impl Policies {
    /// Adds the policy `NAMESPACE/NAME`.
    pub fn add(&mut self, name: &str) {
        let name = name.get(..COMPARED_LENGTH).unwrap_or(name).to_owned();
        let place = self.names.partition_point(|it| *it < name);
        self.names.insert(place, name);
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }
}
