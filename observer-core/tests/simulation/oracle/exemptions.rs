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
    /// A plugin took the IP back after a seal that came too soon, which looks like a runtime that moves it.
    IpWasTakenBackAfterSeal,
    /// Kubelet's status of an earlier sandbox with one of the IPs looks like a report on this one.
    KubeletIsAmbiguous,
    /// Kubelet is late with an earlier sandbox's IP, which a delayed daemon never published and so cannot keep out.
    KubeletReportsMissedSandbox,
    /// The daemon took a short job's IP back before it could rule out an erasure, so it gives no verdict.
    JobEndedBeforeItsVerdict,
    /// A pod that has opted out still shows the IP, and the daemon may not write to it. The gate times out.
    OptedOutPodShowsTheIp,
    /// Kubelet has written the IP back to a pod whose next sandbox is stuck in its set-up. The gate times out.
    StuckPodShowsTheIp,
    /// A finished pod still shows the IP, and kube-network-policies may take one for the other. The gate times out.
    FinishedPodShowsTheIp,
    /// kube-network-policies keeps the IP in its set from one owner to the next. The gate times out.
    IpChangesHandsUnseen,
    /// A sandbox got its predecessor's IP, and kubelet dropped that before a delayed daemon had claimed it anew.
    ClaimIsForEarlierSandbox,
    /// The claim ran out during a set-up that began before the daemon, which cannot tell whose netns that is.
    NewDaemonMissedTheAdd,
    /// The claim ran out while a fault kept the daemon from hearing of the pod or writing to it.
    FaultPreventedRenewal,
    /// A controller removed the receipt for a Calico or AWS key, and the sandbox ended before the daemon could act on that.
    ControllerTookTheReceipt,
    /// The engine dropped its rule while the reading that showed it was on its way to the daemon.
    RuleWentAfterReading,
    /// The engine lags so far that it made the rule for the IP's last owner after the sandbox began.
    EngineStillSeesLastOwner,
    /// The daemon started when the pod already showed the IP, so it cannot tell that the rule is older.
    NewDaemonMeetsLeftover,
    /// An earlier sandbox left a rule for the name and the IP, so the gate waits for syncs that may not come.
    SandboxInheritsRule,
    /// The daemon was away or could not read when the sandbox began, so it takes its rule for an inherited one.
    RulePrecedesFirstReading,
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

    /// Counts one check for each, and a skip for the first that applies.
    pub fn excuse_first(&self, exemptions: impl IntoIterator<Item = (Exemption, bool)>) -> bool {
        exemptions
            .into_iter()
            .fold(false, |is_excused, (exemption, applies)| {
                self.excuse(exemption, applies && !is_excused) || is_excused
            })
    }

    pub fn add_to(self, totals: &mut BTreeMap<Exemption, Count>) {
        for (exemption, count) in self.0.into_inner() {
            let total = totals.entry(exemption).or_default();
            total.checks += count.checks;
            total.skipped += count.skipped;
        }
    }
}
