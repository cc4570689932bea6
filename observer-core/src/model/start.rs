//! How each sandbox's start went. The doc comments on variants are the messages.

use std::sync::Arc;

use displaydoc::Display;

use super::{Ips, Note, Passage, PodRef, SandboxId, Time};

/// What is remembered of one sandbox, also after it has ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Start {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    /// Like `Deployment/web`. `None` for a pod that has no controller, or was never seen.
    pub workload: Option<Arc<str>>,
    pub ips: Ips,
    pub born: Time,
    /// The first instruction of the pod's first container.
    pub app_started_at: Option<Time>,
    pub published_at: Option<Time>,
    /// `None` until it can be told. It never changes after that.
    pub verdict: Option<Verdict>,
    pub passage: Option<Passage>,
    /// Its part of the journal: the first steps and the latest.
    pub steps: Vec<(Time, Note)>,
    pub steps_left_out: u32,
}

/// The first container of a sandbox, as the runtime tells of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct App {
    pub created_at: Time,
    /// `None` if it has not started, or that was not asked.
    pub started_at: Option<Time>,
}

/// Whether the IP was published before the app's first instruction.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Verdict {
    /// early: the IP was published before the app started
    Early,
    /// late: {0}
    Late(Cause),
    /// unknown: {0}
    Unknown(Doubt),
}

impl Verdict {
    pub const NAMES: [&str; 3] = ["early", "late", "unknown"];

    pub(crate) fn index(self) -> usize {
        match self {
            Self::Early => 0,
            Self::Late(_) => 1,
            Self::Unknown(_) => 2,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.index()]
    }
}

/// What a late IP waited for longest.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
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
    /// the pod or its namespace has opted out
    OptedOut,
    /// the daemon only observes, so the IP waited for kubelet
    ObserveOnly,
}

impl Cause {
    pub const ALL: [Self; 14] = [
        Self::WriteLimit,
        Self::ApiserverSlow,
        Self::ApiserverRefused,
        Self::PodNotSeen,
        Self::DaemonStartedLater,
        Self::DaemonSlow,
        Self::EventsLost,
        Self::NoEarlyIdentity,
        Self::AwaitedRuntime,
        Self::OtherFamily,
        Self::Erased,
        Self::StatusTaken,
        Self::OptedOut,
        Self::ObserveOnly,
    ];

    pub fn name(self) -> &'static str {
        self.name_and_cure().0
    }

    pub fn cure(self) -> &'static str {
        self.name_and_cure().1
    }

    /// The operator asked for it, so it is no news.
    pub fn is_chosen(self) -> bool {
        matches!(self, Self::OptedOut | Self::ObserveOnly)
    }

    fn name_and_cure(self) -> (&'static str, &'static str) {
        match self {
            Self::WriteLimit => ("write-limit", "raise --write-qps and --write-burst"),
            Self::ApiserverSlow => (
                "apiserver-slow",
                "check the apiserver's latency and flow control; --gate on makes pods wait",
            ),
            Self::ApiserverRefused => (
                "apiserver-refused",
                "the daemon's log names the permission or policy in the way",
            ),
            Self::PodNotSeen => (
                "pod-not-seen",
                "check the daemon's connection to the apiserver; a static pod is shown only once it has a mirror pod",
            ),
            Self::DaemonStartedLater => (
                "daemon-started-later",
                "--startup-taint keeps pods off a new node until the daemon is ready",
            ),
            Self::DaemonSlow => (
                "daemon-slow",
                "give the daemon more CPU, and no CPU limit; --gate on makes pods wait",
            ),
            Self::EventsLost => (
                "events-lost",
                "raise --ring-size; podip_observer_lost_events_total says where they were lost",
            ),
            Self::NoEarlyIdentity => (
                "no-early-identity",
                "podip-observer check names what is missing",
            ),
            Self::AwaitedRuntime => (
                "awaited-runtime",
                "that follows --write-after set-up, a failed sandbox or a restarted one; --gate on makes pods wait",
            ),
            Self::OtherFamily => (
                "other-family",
                "set --primary-family; --gate on makes pods wait",
            ),
            Self::Erased => (
                "erased",
                "podip-observer status says why the keep rule does not work",
            ),
            Self::StatusTaken => (
                "status-taken",
                "kubectl get pod --show-managed-fields shows who wrote it",
            ),
            Self::OptedOut => (
                "opted-out",
                "remove the podip-observer/publish annotation, or the namespace from --exclude-namespaces",
            ),
            Self::ObserveOnly => ("observe-only", "run with --publish auto"),
        }
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Doubt {
    /// no container was seen to start in this sandbox
    NoContainer,
    /// the IP was published at a time when the daemon was not watching
    Unwatched,
    /// the IP was published while the runtime was starting the container, and no probe saw its first instruction
    TooClose,
}

impl Doubt {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoContainer => "no-container",
            Self::Unwatched => "unwatched",
            Self::TooClose => "too-close",
        }
    }
}

/// Something that a pod's owner should see in `kubectl describe`.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// With the runtime's UID, which is also the one that kubectl looks for under a mirror pod.
    pub pod: PodRef,
    pub reason: &'static str,
    pub message: String,
}
