//! Which IP families the node's pods get, and in which order kubelet lists them.

use std::time::Duration;

use crate::{Family, Ips, Phase, Pod, Time, sandbox::Sandbox, timers};

#[derive(Default)]
pub struct Families {
    configured_primary: Option<Family>,
    /// The family that kubelet last listed first for a dual-stack pod.
    kubelet_primary: Option<Family>,
    host_ips: Vec<String>,
    /// The creation time and IPs of the youngest sandbox whose IPs are all known.
    sample: Option<(Time, Ips)>,
}

impl Families {
    pub(super) fn new(configured_primary: Option<Family>) -> Self {
        Self {
            configured_primary,
            ..Self::default()
        }
    }

    /// The node's own IPs, as kubelet last wrote them to a pod.
    pub fn host_ips(&self) -> &[String] {
        &self.host_ips
    }

    pub fn primary(&self) -> Option<Family> {
        self.configured_primary
            .or(self.kubelet_primary)
            .or_else(|| first_family(&self.host_ips))
    }

    pub(super) fn learn_from_pod(&mut self, pod: &Pod) {
        // Kubelet no longer updates a finished pod, so use one only if nothing else is known.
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

    pub(super) fn learn_from_sandbox(&mut self, sandbox: &Sandbox) {
        let ips = sandbox.addresses().assigned();
        if (ips.is_dual_stack() || (sandbox.is_confirmed() && !ips.is_empty()))
            && self
                .sample
                .is_none_or(|(youngest, _)| sandbox.created_at() >= youngest)
        {
            self.sample = Some((sandbox.created_at(), ips));
        }
    }

    /// How long to wait, from a sandbox's first address, for one of the other family.
    pub fn wait_for_other_family(&self, ips: Ips) -> Duration {
        match self.sample {
            _ if ips.is_dual_stack() => Duration::ZERO,
            Some((_, sample)) if !ips.has_families_of(sample) => timers::OTHER_FAMILY_EXPECTED,
            // On a dual-stack node, a single-stack sample may be an exception.
            Some(_) if self.host_ips.len() > 1 => timers::OTHER_FAMILY_UNLIKELY,
            Some(_) => Duration::ZERO,
            // Until the node has had a sandbox, its own addresses are the only clue.
            None if self.host_ips.len() == 1 => timers::OTHER_FAMILY_UNLIKELY,
            None => timers::OTHER_FAMILY_LIKELY,
        }
    }
}

fn first_family(ips: &[String]) -> Option<Family> {
    ips.first()?.parse().ok().map(Family::of)
}
