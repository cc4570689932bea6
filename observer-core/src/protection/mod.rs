//! Finds out by trying whether the daemon is confined, and whether its early IPs are kept.

mod keeping;
mod schedule;

use std::sync::Arc;

use self::{keeping::Keeping, schedule::Schedule};
use crate::{
    Pod, Protection, Settings, Time, Trial,
    pods::Pods,
    step::{Erasure, Step},
    timers,
};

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
        let schedule = |trial, pauses| Schedule::new(trial, pauses, now);
        Self {
            keeping_trials: (settings.targets.status)
                .then(|| schedule(Trial::Keeping, timers::TRY_KEEPING)),
            confinement_trials: (settings.expects_confinement && settings.targets.writes())
                .then(|| schedule(Trial::Confinement, timers::TRY_CONFINEMENT)),
            ..Self::default()
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let schedules = self.keeping_trials.iter().chain(&self.confinement_trials);
        schedules.filter_map(Schedule::deadline).min()
    }

    pub fn hurry_keeping_trial(&mut self) {
        self.keeping_trials.iter_mut().for_each(Schedule::hurry);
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
                if self.keeping.suspects_hang(now) {
                    schedule.hurry();
                }
            }
            Trial::Confinement => self.is_confined = has_passed.or(self.is_confined),
        }
    }

    pub fn erased(&mut self, erasure: Erasure, now: Time) {
        if let Some(schedule) = &mut self.keeping_trials {
            if erasure == Erasure::DespiteClaim {
                self.keeping.erased(now);
            }
            schedule.hurry();
        }
    }

    pub fn try_if_due(&mut self, pods: &Pods, has_pod_news: bool, step: &mut Step) {
        let schedules = self.keeping_trials.iter_mut();
        for schedule in schedules.chain(&mut self.confinement_trials) {
            if schedule.is_due(has_pod_news, step.now) {
                let pod = Pod::best_for_trial(pods.iter());
                schedule.begin(pod.map(|pod| pod.name.clone()), step);
            }
        }
    }
}
