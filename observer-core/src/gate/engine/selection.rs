//! Which NetworkPolicies select a held pod, as the apiserver last said.

use std::{sync::Arc, time::Duration};

use crate::{
    Identity, Policies, Time,
    polling::Polling,
    timers::{self, Pauses},
};

/// While the engine applies other policies than the listed ones, either may be out of date.
const LIST_AGAIN: Pauses = Pauses::between(Duration::from_secs(1), Duration::from_secs(4));

pub struct Selection {
    policies: Option<Policies>,
    /// The pod's labels when the last question was sent.
    asked_with: Option<Arc<Identity>>,
    /// The pod's labels now.
    identity: Option<Arc<Identity>>,
    polling: Polling,
    pub has_failed: bool,
}

impl Selection {
    pub fn new(now: Time) -> Self {
        Self {
            policies: None,
            asked_with: None,
            identity: None,
            polling: Polling::first_after(Duration::ZERO, now),
            has_failed: false,
        }
    }

    /// `None` until they are known for the labels that the pod has now.
    pub fn policies(&self) -> Option<&Policies> {
        (self.policies.as_ref()).filter(|_| self.asked_with == self.identity)
    }

    /// Whether no policy selects the pod.
    pub fn is_empty(&self) -> bool {
        self.policies().is_some_and(Policies::is_empty)
    }

    pub fn follow(&mut self, identity: Option<&Arc<Identity>>) {
        self.identity = identity.cloned();
    }

    pub fn is_due(&self, now: Time) -> bool {
        let is_relabelled = self.asked_with != self.identity && !self.polling.is_in_flight();
        is_relabelled || self.polling.is_due(now)
    }

    /// Returns the labels to ask with.
    pub fn begin_asking(&mut self) -> Option<Arc<Identity>> {
        self.polling.mark_asked();
        self.policies = self.policies().cloned();
        self.asked_with.clone_from(&self.identity);
        self.identity.clone()
    }

    pub fn apply_answer(&mut self, found: Option<Policies>, now: Time) {
        self.has_failed = found.is_none();
        match found {
            Some(policies) => {
                self.policies = Some(policies);
                self.polling.ask_again(LIST_AGAIN, now);
            }
            None => self.polling = Polling::first_after(timers::AFTER_FAILED_ENGINE_READ, now),
        }
    }
}
