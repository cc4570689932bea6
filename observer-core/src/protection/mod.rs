//! Uses dry runs, called trials, to find out whether the daemon is confined, and whether its early
//! IPs are kept.

mod keep_rule;
mod policy;
mod schedule;

use std::sync::Arc;

use self::{keep_rule::KeepRule, policy::ValidatingPolicy, schedule::Schedule};
use crate::{
    Pod, Protection, Settings, Time, Trial,
    pods::Pods,
    step::{Erasure, Step},
    timers,
};

/// A field is `None` if this daemon's settings do not need that protection.
#[derive(Default)]
pub struct Protections {
    keeping_trials: Option<Schedule>,
    keep_rule: KeepRule,
    backstop: Option<ValidatingPolicy>,
    confinement: Option<ValidatingPolicy>,
}

impl Protections {
    pub fn new(settings: &Settings, now: Time) -> Self {
        let schedule = |trial, pauses| Schedule::new(trial, pauses, now);
        Self {
            keeping_trials: (settings.targets.status)
                .then(|| schedule(Trial::Keeping, timers::TRY_KEEPING)),
            backstop: (settings.needs_backstop())
                .then(|| ValidatingPolicy::new(schedule(Trial::Backstop, timers::TRY_KEEPING))),
            confinement: (settings.expects_confinement && settings.targets.writes()).then(|| {
                ValidatingPolicy::new(schedule(Trial::Confinement, timers::TRY_CONFINEMENT))
            }),
            ..Self::default()
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let policies = self.backstop.iter().chain(&self.confinement);
        let schedules = self
            .keeping_trials
            .iter()
            .chain(policies.map(|it| &it.trials));
        schedules.filter_map(Schedule::deadline).min()
    }

    pub fn hurry_backstop_trial(&mut self) {
        self.backstop.iter_mut().for_each(|it| it.trials.hurry());
    }

    pub fn has_backstop(&self) -> bool {
        self.backstop.as_ref().is_some_and(ValidatingPolicy::works)
    }

    /// Whether claims must be written without keeps, so that kubelet's writes do not wait for a
    /// webhook that hangs.
    pub fn are_claims_withdrawn(&self) -> bool {
        self.keep_rule.is_withdrawn()
    }

    pub fn protection(&self, now: Time) -> Protection {
        match self.keeping_trials {
            Some(_) => self.keep_rule.protection(now),
            None => Protection::Needless,
        }
    }

    pub fn backstop_problem(&self) -> Option<Arc<str>> {
        (self.backstop.as_ref()?).problem("the backstop works", Trial::NO_BACKSTOP)
    }

    pub fn confinement_problem(&self) -> Option<Arc<str>> {
        (self.confinement.as_ref()?).problem("the daemon is confined", Trial::UNCONFINED)
    }

    /// `has_passed` is `None` if the apiserver's answer is inconclusive.
    pub fn tried(&mut self, trial: Trial, has_passed: Option<bool>, now: Time) {
        let policy = match trial {
            Trial::Keeping => return self.tried_keeping(has_passed, now),
            Trial::Backstop => &mut self.backstop,
            Trial::Confinement => &mut self.confinement,
        };
        if let Some(policy) = policy {
            policy.tried(has_passed, now);
        }
    }

    fn tried_keeping(&mut self, has_passed: Option<bool>, now: Time) {
        let Some(schedule) = &mut self.keeping_trials else {
            return;
        };
        let took = schedule.time_since_asking(now);
        schedule.finish(has_passed, now);
        self.keep_rule.tried(has_passed, took, now);
        if self.keep_rule.suspects_hang(now) {
            schedule.hurry();
        }
    }

    pub fn erased(&mut self, erasure: Erasure, now: Time) {
        if let Some(schedule) = &mut self.keeping_trials {
            if erasure == Erasure::DespiteClaim {
                self.keep_rule.erased(now);
            }
            schedule.hurry();
        }
        self.hurry_backstop_trial();
    }

    pub fn try_if_due(&mut self, pods: &Pods, has_pod_news: bool, step: &mut Step) {
        let policies = self.backstop.iter_mut().chain(&mut self.confinement);
        for schedule in (self.keeping_trials.iter_mut()).chain(policies.map(|it| &mut it.trials)) {
            if schedule.is_due(step.now) || (schedule.awaits_pod() && has_pod_news) {
                match Pod::best_for_trial(pods.iter()) {
                    Some(pod) => schedule.begin(pod.name.clone(), step),
                    None => schedule.wait_for_pod(),
                }
            }
        }
    }
}
