//! Cases in which a promise cannot be checked. Each is counted, so that none can quietly grow.

use std::{cell::RefCell, collections::BTreeMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// Under `--write-after set-up`, nothing is written to a pod whose set-up is stuck.
    PodAwaitsItsSetUp,
    /// The IP is in a stuck sandbox whose ADD the daemon missed, and nothing says whose that is.
    IpIsInUnknownSandbox,
    /// Two sandboxes with one IP were created at the same moment, or one is stuck in its set-up.
    OwnerIsUndecided,
    /// The daemon saw the IP go, and cannot know that the pod has it again.
    IpWasSeenToGo,
    /// Kubelet's status of an earlier sandbox with one of the IPs looks like a report on this one.
    KubeletIsAmbiguous,
    /// The daemon took a short job's IP back before it could rule out an erasure, so it gives no verdict.
    JobEndedBeforeItsVerdict,
    /// A pod that has opted out still shows the IP, and the daemon may not write to it. The gate times out.
    OptedOutPodShowsTheIp,
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub checks: u64,
    pub skipped: u64,
}

#[derive(Default)]
pub struct Exemptions(RefCell<BTreeMap<Exemption, Count>>);

impl Exemptions {
    /// Counts one check, and returns `applies`.
    pub fn excuse(&self, exemption: Exemption, applies: bool) -> bool {
        let mut counts = self.0.borrow_mut();
        let count = counts.entry(exemption).or_default();
        count.checks += 1;
        count.skipped += u64::from(applies);
        applies
    }

    pub fn add_to(self, totals: &mut BTreeMap<Exemption, Count>) {
        for (exemption, count) in self.0.into_inner() {
            let total = totals.entry(exemption).or_default();
            total.checks += count.checks;
            total.skipped += count.skipped;
        }
    }
}
