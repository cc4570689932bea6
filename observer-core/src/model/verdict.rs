//! Whether a start was early, and why not. The doc comments on variants are the messages.

use displaydoc::Display;

/// Whether the IP was published before the app's first instruction.
#[derive(Clone, Copy, Debug, Display, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    /// early: the IP was published before the app started
    Early,
    /// late: {0}
    Late(Cause),
    /// unknown: {0}
    Unknown(UnknownReason),
}

impl Verdict {
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Early => 0,
            Self::Late(_) => 1,
            Self::Unknown(_) => 2,
        }
    }
}

/// What a late IP waited for longest.
#[derive(
    Clone,
    Copy,
    Debug,
    Display,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    /// the daemon's own write limit held the IP back
    WriteLimit,
    /// the apiserver was slow, could not be reached, or asked for a pause
    ApiserverSlow,
    /// the apiserver refused the write
    ApiserverRefused,
    /// the apiserver had not shown the pod to the daemon yet, as with a static pod that has no mirror pod
    PodNotSeen,
    /// the daemon started after the sandbox did
    DaemonStartedLater,
    /// the daemon got to the address too late
    DaemonSlow,
    /// kernel events were lost, so the IP had to come from the runtime
    EventsLost,
    /// the daemon cannot follow CNI calls here, so the IP had to come from the runtime
    NoEarlyIdentity,
    /// the write had to wait for the runtime to vouch for the sandbox, as with --write-after set-up or after a failed or restarted one
    AwaitedRuntime,
    /// the write waited for an IP of the other family, or to learn which comes first
    OtherFamily,
    /// kubelet erased the early IP just before the app started
    Erased,
    /// somebody else had written another IP to the status
    StatusTaken,
    /// another program undid the annotations, which are all that the daemon writes
    AnnotationsUndone,
    /// the pod or its namespace has opted out
    OptedOut,
    /// the daemon only observes, so the IP waited for kubelet
    ObserveOnly,
}

impl Cause {
    /// Whether the operator or the pod's author has asked for this, so that it deserves no warning.
    pub fn is_chosen(self) -> bool {
        matches!(self, Self::OptedOut | Self::ObserveOnly)
    }

    /// Whether the IP was only slow to come, so that a hold at the gate would have made up for it.
    pub(crate) fn is_delay(self) -> bool {
        matches!(
            self,
            Self::WriteLimit
                | Self::ApiserverSlow
                | Self::DaemonSlow
                | Self::EventsLost
                | Self::NoEarlyIdentity
                | Self::AwaitedRuntime
                | Self::OtherFamily
        )
    }
}

/// What helps against a late IP. One [`Cause`] can have several roots, each with its own cure or none.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cure {
    /// raise --write-qps and --write-burst
    RaiseWriteLimit,
    /// check the apiserver's latency and flow control
    CheckApiserver,
    /// the daemon's log names the permission or policy in the way
    ReadDenial,
    /// check the daemon's connection to the apiserver
    CheckConnection,
    /// on a new node, --startup-taint keeps pods off until the daemon is ready; while it restarts, only --gate strict makes them wait
    AwaitDaemon,
    /// give the daemon more CPU, and no CPU limit
    GiveCpu,
    /// podip_observer_lost_events_total says where they were lost; if at the stage "ring", raise --ring-size
    FindLoss,
    /// podip-observer check names what is missing
    RunCheck,
    /// set --primary-family
    SetPrimaryFamily,
    /// podip-observer status says why the keep rule does not work
    MendKeepRule,
    /// kubectl get pod -o yaml --show-managed-fields shows who wrote it
    FindWriter,
    /// have that program leave the annotations alone, or add status to --publish
    StopUndoing,
    /// remove the pod's annotation podip-observer/publish
    RemoveOptOut,
    /// change --include-namespaces or --exclude-namespaces
    IncludeNamespace,
    /// run with --publish auto
    Publish,
    /// --gate on makes pods wait
    TurnGateOn,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum UnknownReason {
    /// no container was seen to start in this sandbox
    NoContainer,
    /// the IP was published at a time when the daemon was not watching
    Unwatched,
    /// the IP was published while the runtime was starting the container, so either may have come first
    TooClose,
    /// the sandbox's only address failed duplicate address detection
    NoIp,
    /// the IP was erased at about the time when the app started
    Erased,
    /// the runtime's times cannot be trusted, since the node's clock was set, or the app is older than the daemon
    Clock,
    /// the pod was deleted before its IP was published
    PodDeleted,
}
