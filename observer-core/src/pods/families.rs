//! Which IP families the node's pods get, and in which order kubelet lists them.

use std::{net::IpAddr, time::Duration};

use crate::{Family, Ips, Pod, Time, sandboxes::Sandbox};

/// How long a pod with one IP waits for the other family, so that one write does for both. Plugins
/// assign the two about a millisecond apart, and up to 200 ms in a burst.
const WAIT_IF_EXPECTED: Duration = Duration::from_secs(1);
/// Until the node has had a sandbox, its own addresses are the only clue.
const WAIT_IF_LIKELY: Duration = Duration::from_millis(50);
const WAIT_IF_UNLIKELY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Families {
    pub configured_primary: Option<Family>,
    /// The order that kubelet itself last used for a dual-stack pod.
    kubelet_primary: Option<Family>,
    host_family: Option<Family>,
    has_single_stack_host: bool,
    /// The IPs of the youngest sandbox that has all of its own.
    sample: Option<(Time, Ips)>,
}

impl Families {
    pub fn primary(&self) -> Option<Family> {
        self.configured_primary
            .or(self.kubelet_primary)
            .or(self.host_family)
    }

    pub fn learn_from_pod(&mut self, pod: &Pod) {
        if !pod.is_live() {
            return;
        }
        if let Some(family) = pod.host_family {
            self.has_single_stack_host = !pod.has_dual_stack_host;
            if self.host_family.replace(family) != Some(family) {
                self.kubelet_primary = None;
            }
        }
        if let [first, _] = &pod.status_ips[..]
            && pod.kubelet_has_sandbox
            && !pod.host_network
        {
            self.kubelet_primary = first.parse::<IpAddr>().ok().map(Family::of);
        }
    }

    pub fn learn_from_sandbox(&mut self, sandbox: &Sandbox) {
        let ips = sandbox.assigned;
        if (ips.is_dual_stack() || (sandbox.is_confirmed() && !ips.is_empty()))
            && self
                .sample
                .is_none_or(|(youngest, _)| sandbox.born >= youngest)
        {
            self.sample = Some((sandbox.born, ips));
        }
    }

    /// How long after its first address a sandbox with these IPs may well get another.
    pub fn patience(&self, ips: Ips) -> Duration {
        match self.sample {
            _ if ips.is_dual_stack() => Duration::ZERO,
            Some((_, sample)) if ips.has_families_of(sample) => Duration::ZERO,
            Some(_) => WAIT_IF_EXPECTED,
            None if self.has_single_stack_host => WAIT_IF_UNLIKELY,
            None => WAIT_IF_LIKELY,
        }
    }
}
