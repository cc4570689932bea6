//! What the publisher learns about the node from its pods and sandboxes.

use std::net::IpAddr;

use crate::model::{Family, Ips, Pod, Time};

#[derive(Default)]
pub struct Node {
    pub configured_primary: Option<Family>,
    /// The order that kubelet itself last used for a dual-stack pod.
    kubelet_primary: Option<Family>,
    host_family: Option<Family>,
    /// The IPs of the youngest confirmed sandbox, which show the families that pods get.
    sample: Option<(Time, Ips)>,
    /// The Node's own IPs, and when they last changed. Known only under `--host-network follow`.
    pub addresses: Option<(Time, Ips)>,
}

impl Node {
    pub fn primary(&self) -> Option<Family> {
        self.configured_primary
            .or(self.kubelet_primary)
            .or(self.host_family)
    }

    pub fn learn_from_pod(&mut self, pod: &Pod) {
        if !pod.is_live() {
            return;
        }
        if let Some(family) = pod.host_family
            && self.host_family.replace(family) != Some(family)
        {
            self.kubelet_primary = None;
        }
        if let [first, _] = &pod.status_ips[..]
            && pod.kubelet_has_sandbox
            && !pod.host_network
        {
            self.kubelet_primary = first.parse::<IpAddr>().ok().map(Family::of);
        }
    }

    pub fn learn_from_sandbox(&mut self, born: Time, ips: Ips) {
        if self.sample.is_none_or(|(youngest, _)| born > youngest) {
            self.sample = Some((born, ips));
        }
    }

    /// Whether a sandbox with these IPs is unlikely to get another.
    pub fn is_complete(&self, ips: Ips) -> bool {
        ips.is_dual_stack()
            || self
                .sample
                .is_some_and(|(_, sample)| ips.has_families_of(sample))
    }
}
