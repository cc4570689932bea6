//! Whether the daemon's view of a pod is as new as its app's start. A watch that lags may have yet
//! to show an erasure, so until then no start is called early.

use crate::{Effect, Time, pods::TrackedPod, step::Step, timers};

#[derive(Default)]
pub enum CatchUp {
    /// The app's start is not known yet.
    #[default]
    NotBegun,
    /// Kubelet's own report of the IPs usually comes before `ask_at`, and spares the question.
    Waiting {
        since: Time,
        ask_at: Time,
    },
    InFlight {
        since: Time,
    },
    /// The apiserver had this version of the pod after the app's start.
    AwaitingWatch(String),
}

impl CatchUp {
    /// Says whether the view has caught up, and otherwise asks the apiserver if that is due.
    pub fn pursue(&mut self, tracked: &TrackedPod, is_first: bool, step: &mut Step) -> bool {
        let pod = tracked.pod();
        // Kubelet erases no IP that it has reported itself. But if the sandbox is not the pod's
        // first, that report may be about an earlier one with the same IPs.
        if (is_first && pod.has_kubelets_ips()) || !pod.is_live() {
            return true;
        }
        match *self {
            Self::NotBegun => *self = Self::waiting(step.now, step.now),
            Self::Waiting { since, ask_at } if ask_at <= step.now => {
                *self = Self::InFlight { since };
                step.effects.push(Effect::ReadVersion(pod.name.clone()));
            }
            Self::Waiting { .. } | Self::InFlight { .. } => {}
            Self::AwaitingWatch(ref version) => return !tracked.is_watch_behind(version),
        }
        false
    }

    pub fn deadline(&self) -> Option<Time> {
        match self {
            Self::Waiting { ask_at, .. } => Some(*ask_at),
            _ => None,
        }
    }

    pub fn answered(&mut self, version: Option<&str>, now: Time) {
        if let Self::InFlight { since } = *self {
            *self = match version {
                Some(version) => Self::AwaitingWatch(version.to_owned()),
                None => Self::waiting(since, now),
            };
        }
    }

    fn waiting(since: Time, now: Time) -> Self {
        let ask_at = now + timers::READ_VERSION.after(now - since);
        Self::Waiting { since, ask_at }
    }
}
