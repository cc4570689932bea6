//! Whether the watch has shown all that happened to a pod before its app started. A watch that lags
//! may have yet to show an erasure, so until then no start is called early.

use crate::{Effect, Time, pods::TrackedPod, polling::Polling, step::Step, timers};

pub enum CatchUp {
    /// For the pod's present version. Kubelet's own report usually comes first, and spares the question.
    Asking(Polling),
    /// The apiserver had this version of the pod after the app's start. It ends when the watch shows it.
    AwaitingWatch(String),
}

impl CatchUp {
    pub fn new(now: Time) -> Self {
        Self::Asking(Polling::first_after(timers::READ_VERSION.shortest, now))
    }

    pub fn deadline(&self) -> Option<Time> {
        match self {
            Self::Asking(polling) => polling.deadline(),
            Self::AwaitingWatch(_) => None,
        }
    }

    pub fn is_done(&self, tracked: &TrackedPod) -> bool {
        matches!(self, Self::AwaitingWatch(version) if !tracked.is_watch_behind(version))
    }

    pub fn ask_if_due(&mut self, tracked: &TrackedPod, step: &mut Step) {
        if let Self::Asking(polling) = self
            && polling.is_due(step.now)
        {
            polling.mark_asked();
            step.effects
                .push(Effect::ReadVersion(tracked.pod().name.clone()));
        }
    }

    pub fn apply_answer(&mut self, version: Option<&str>, now: Time) {
        if let Self::Asking(polling) = self
            && polling.is_in_flight()
        {
            match version {
                Some(version) => *self = Self::AwaitingWatch(version.to_owned()),
                None => polling.ask_again(timers::READ_VERSION, now),
            }
        }
    }
}
