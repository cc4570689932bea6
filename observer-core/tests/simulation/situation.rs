//! Situations that have gone wrong on real nodes. The world notes each as it arises, so that a test
//! can tell when the histories no longer reach one.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    AppAddsAddressAfterUnheardAssignment,
    PodsSwappedIpsWhileDaemonWasDown,
    DualStackPodLosesLease,
    PublishedPodOptsOut,
    RestartBetweenWriteAndConfirmation,
    RestartAfterFailedDad,
    TemporaryAddressReplaced,
    FirstPodOfSingleStackNode,
    ShortJobUnderKeepRule,
    VethRenamed,
    VethDeleted,
    NamespaceChurn,
    GateHoldsUntilInForce,
    GateLetsGoUnheld,
    GateRefuses,
    HoldsOverlap,
    HoldOutlastsDaemon,
    PodIsLate,
    ClaimLapses,
    RepeatIsFree,
    ReadyPodGetsNewIp,
    ReleasedIpIsKeptOut,
    DeletingPodKeepsItsIp,
}

impl Situation {
    pub const ALL: [Self; 23] = [
        Self::AppAddsAddressAfterUnheardAssignment,
        Self::PodsSwappedIpsWhileDaemonWasDown,
        Self::DualStackPodLosesLease,
        Self::PublishedPodOptsOut,
        Self::RestartBetweenWriteAndConfirmation,
        Self::RestartAfterFailedDad,
        Self::TemporaryAddressReplaced,
        Self::FirstPodOfSingleStackNode,
        Self::ShortJobUnderKeepRule,
        Self::VethRenamed,
        Self::VethDeleted,
        Self::NamespaceChurn,
        Self::GateHoldsUntilInForce,
        Self::GateLetsGoUnheld,
        Self::GateRefuses,
        Self::HoldsOverlap,
        Self::HoldOutlastsDaemon,
        Self::PodIsLate,
        Self::ClaimLapses,
        Self::RepeatIsFree,
        Self::ReadyPodGetsNewIp,
        Self::ReleasedIpIsKeptOut,
        Self::DeletingPodKeepsItsIp,
    ];
}
