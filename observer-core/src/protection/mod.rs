//! Finds out by trying whether the daemon is confined, and whether its early IPs are kept.

mod keeping;
mod schedule;

use std::{sync::Arc, time::Duration};

use self::{keeping::Keeping, schedule::Schedule};
use crate::{Note, Pod, Protection, Settings, Time, Trial, pods::Pods, step::Step};

/// Each node asks, and each denial is a line in the cluster's audit log.
const CONFINEMENT_PAUSE: Duration = Duration::from_secs(300);
const KEEPING_PAUSE: Duration = Duration::from_secs(60);

/// A schedule is absent for a protection that this daemon does not need.
#[derive(Default)]
pub struct Protections {
    keeping_trials: Option<Schedule>,
    confinement_trials: Option<Schedule>,
    keeping: Keeping,
    is_confined: Option<bool>,
}

impl Protections {
    pub fn new(settings: &Settings, now: Time) -> Self {
        let schedule = |trial, pause| Schedule::new(trial, pause, now);
        Self {
            keeping_trials: (settings.targets.status)
                .then(|| schedule(Trial::Keeping, KEEPING_PAUSE)),
            confinement_trials: (settings.expects_confinement && settings.targets.annotation)
                .then(|| schedule(Trial::Confinement, CONFINEMENT_PAUSE)),
            ..Self::default()
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let schedules = self.keeping_trials.iter().chain(&self.confinement_trials);
        schedules.filter_map(Schedule::deadline).min()
    }

    /// Claims are to have no keeps, so that kubelet's writes do not wait for a webhook.
    pub fn are_claims_withdrawn(&self) -> bool {
        self.keeping.is_withdrawn()
    }

    pub fn protection(&self, now: Time) -> Protection {
        match self.keeping_trials {
            Some(_) => self.keeping.protection(now),
            None => Protection::Needless,
        }
    }

    pub fn confinement_problem(&self) -> Option<Arc<str>> {
        self.confinement_trials.as_ref()?;
        match self.is_confined {
            Some(true) => None,
            Some(false) => Some(Trial::UNCONFINED.into()),
            None => Some("waiting for a dry run to show that the daemon is confined".into()),
        }
    }

    /// `has_passed` is `None` if the apiserver's answer shows nothing.
    pub fn tried(&mut self, trial: Trial, has_passed: Option<bool>, now: Time) {
        let schedule = match trial {
            Trial::Keeping => &mut self.keeping_trials,
            Trial::Confinement => &mut self.confinement_trials,
        };
        let Some(schedule) = schedule else { return };
        let took = schedule.finish(has_passed, now);
        match trial {
            Trial::Keeping => {
                self.keeping.tried(has_passed, took, now);
                if self.keeping.is_in_doubt(now) {
                    schedule.hurry();
                }
            }
            Trial::Confinement => self.is_confined = has_passed.or(self.is_confined),
        }
    }

    pub fn learn_from(&mut self, step: &Step) {
        let has_erasure = step.entries.iter().any(|it| it.note == Note::Erased);
        if let Some(schedule) = self.keeping_trials.as_mut().filter(|_| has_erasure) {
            self.keeping.erased(step.now);
            schedule.hurry();
        }
    }

    pub fn try_if_due(&mut self, pods: &Pods, has_pod_news: bool, step: &mut Step) {
        let schedules = self.keeping_trials.iter_mut();
        for schedule in schedules.chain(&mut self.confinement_trials) {
            if schedule.is_due(has_pod_news, step.now) {
                let pod = Pod::best_for_trial(pods.all.values().map(|known| &known.pod));
                schedule.begin(pod.map(|pod| pod.name.clone()), step);
            }
        }
    }
}
