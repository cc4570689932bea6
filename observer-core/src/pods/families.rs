//! Which IP families the node's pods get, and in which order kubelet lists them.

use std::time::Duration;

use crate::{Family, Ips, Phase, Pod, Time, sandboxes::Sandbox};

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
    /// The node's own IPs, as kubelet last wrote them to a pod.
    pub host_ips: Vec<String>,
    /// The IPs of the youngest sandbox that has all of its own.
    sample: Option<(Time, Ips)>,
}

impl Families {
    pub fn primary(&self) -> Option<Family> {
        self.configured_primary
            .or(self.kubelet_primary)
            .or_else(|| first_family(&self.host_ips))
    }

    pub fn learn_from_pod(&mut self, pod: &Pod) {
        // Kubelet no longer updates a finished pod, so that is only better than nothing.
        if pod.phase() == Phase::Finished && !self.host_ips.is_empty() {
            return;
        }
        if !pod.host_ips.is_empty() && pod.host_ips != self.host_ips {
            self.host_ips.clone_from(&pod.host_ips);
            self.kubelet_primary = None;
        }
        if pod.status_ips.len() == 2 && pod.kubelet_has_sandbox && !pod.host_network {
            self.kubelet_primary = first_family(&pod.status_ips);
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
            Some((_, sample)) if !ips.has_families_of(sample) => WAIT_IF_EXPECTED,
            // On a dual-stack node, the sample may be the odd one out.
            Some(_) if self.host_ips.len() > 1 => WAIT_IF_UNLIKELY,
            Some(_) => Duration::ZERO,
            None if self.host_ips.len() == 1 => WAIT_IF_UNLIKELY,
            None => WAIT_IF_LIKELY,
        }
    }
}

fn first_family(ips: &[String]) -> Option<Family> {
    ips.first()?.parse().ok().map(Family::of)
}
