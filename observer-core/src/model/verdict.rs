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
    /// the apiserver was slow to answer, or asked for a pause
    ApiserverSlow,
    /// the apiserver refused the write
    ApiserverRefused,
    /// the apiserver had not shown the pod to the daemon yet
    PodNotSeen,
    /// the daemon started after the sandbox did
    DaemonStartedLater,
    /// the daemon got to the address too late
    DaemonSlow,
    /// kernel events were lost, so the IP had to come from the runtime
    EventsLost,
    /// the daemon cannot follow CNI calls here, so the IP had to come from the runtime
    NoEarlyIdentity,
    /// the write had to wait for the runtime to vouch for the sandbox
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

    pub fn cure(self) -> &'static str {
        match self {
            Self::WriteLimit => "raise --write-qps and --write-burst",
            Self::ApiserverSlow => {
                "check the apiserver's latency and flow control; --gate on makes pods wait"
            }
            Self::ApiserverRefused => "the daemon's log names the permission or policy in the way",
            Self::PodNotSeen => {
                "check the daemon's connection to the apiserver; a static pod is shown only once it has a mirror pod"
            }
            Self::DaemonStartedLater => {
                "--startup-taint keeps pods off a new node until the daemon is ready"
            }
            Self::DaemonSlow => {
                "give the daemon more CPU, and no CPU limit; --gate on makes pods wait"
            }
            Self::EventsLost => {
                "raise --ring-size; podip_observer_lost_events_total says where they were lost"
            }
            Self::NoEarlyIdentity => "podip-observer check names what is missing",
            Self::AwaitedRuntime => {
                "that follows --write-after set-up, a failed sandbox or a restarted one; --gate on makes pods wait"
            }
            Self::OtherFamily => "set --primary-family; --gate on makes pods wait",
            Self::Erased => "podip-observer status says why the keep rule does not work",
            Self::StatusTaken => "kubectl get pod --show-managed-fields shows who wrote it",
            Self::AnnotationsUndone => {
                "have that program leave the annotations alone, or add status to --publish"
            }
            Self::OptedOut => {
                "remove the podip-observer/publish annotation, or change --include-namespaces or --exclude-namespaces"
            }
            Self::ObserveOnly => "run with --publish auto",
        }
    }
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
