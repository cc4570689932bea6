//! When a sandbox's app started.
//!
//! The probe tells of the first programs in a netns, but not which is the pause program or an
//! agent's helper. The runtime tells when it created the first container, and the next program is
//! that container's. Without the probe, the runtime's own times give a range.

use crate::{App, Effect, Start, Time, sandbox::Sandbox, step::Step, timers};

/// After this many programs the probe falls silent about a netns.
const PROGRAMS_TOLD: usize = 4;

#[derive(Default)]
pub struct AppSearch {
    state: State,
    execs: Vec<Time>,
    has_all_execs: bool,
    /// How many programs were known at the last question.
    execs_asked_about: usize,
}

#[derive(Clone, Copy, Default)]
enum State {
    /// A sandbox has no container before the runtime lists it.
    #[default]
    Unlisted,
    Waiting {
        since: Time,
        due: Time,
    },
    /// The last question is the one after the sandbox's end.
    InFlight {
        since: Time,
        is_last: bool,
    },
    /// The app's first instruction ran between these times.
    Found {
        earliest: Time,
        latest: Time,
    },
    NotFound,
}

impl AppSearch {
    /// The earliest and the latest time at which the app's first instruction can have run.
    pub fn found(&self) -> Option<(Time, Time)> {
        match self.state {
            State::Found { earliest, latest } => Some((earliest, latest)),
            _ => None,
        }
    }

    pub fn has_nothing_to_ask(&self) -> bool {
        matches!(
            self.state,
            State::Unlisted | State::Found { .. } | State::NotFound
        )
    }

    /// Asks the runtime if that is due, and otherwise returns when it will be. `sandbox` is `None`
    /// once it has ended.
    pub fn pursue(
        &mut self,
        start: &Start,
        sandbox: Option<&Sandbox>,
        gap_at: Option<Time>,
        step: &mut Step,
    ) -> Option<Time> {
        if let Some(sandbox) = sandbox {
            if matches!(self.state, State::Unlisted) && sandbox.runtime().is_listed() {
                let due = step.now + timers::FIND_APP.shortest;
                self.state = State::Waiting {
                    since: step.now,
                    due,
                };
            }
            let set_up = sandbox.set_up();
            if self.execs.len() != set_up.execs().len() {
                self.execs = set_up.execs().to_vec();
                self.has_all_execs =
                    set_up.cni_add_at().is_some() && gap_at < Some(sandbox.created_at());
            }
        }
        let State::Waiting { since, due } = self.state else {
            return None;
        };
        // On containerd the second program is the app, so one question is usually enough.
        let is_likely = self.execs.len() > self.execs_asked_about.max(1);
        if sandbox.is_some() && !is_likely && step.now < due {
            return Some(due);
        }
        let is_last = sandbox.is_none();
        self.state = State::InFlight { since, is_last };
        self.execs_asked_about = self.execs.len();
        step.effects.push(Effect::FindApp {
            pod: start.pod.name.clone(),
            sandbox: start.sandbox.clone(),
            with_start: !is_likely || !self.has_all_execs,
        });
        None
    }

    pub fn answered(&mut self, app: Option<App>, now: Time) {
        let State::InFlight { since, is_last } = self.state else {
            return;
        };
        let will_be_told = self.has_all_execs && self.execs.len() == 1;
        let pauses = if will_be_told {
            timers::FIND_UNTOLD_APP
        } else {
            timers::FIND_APP
        };
        self.state = match app.and_then(|app| self.first_instruction(app)) {
            Some((earliest, latest)) => State::Found { earliest, latest },
            None if is_last => State::NotFound,
            None => State::Waiting {
                since,
                due: now + pauses.after(now - since),
            },
        };
    }

    fn first_instruction(&self, app: App) -> Option<(Time, Time)> {
        let mut told = self.execs.iter().take(PROGRAMS_TOLD);
        match told.find(|&&at| at > app.created_at) {
            Some(&at) if self.has_all_execs => Some((at, at)),
            _ => Some((app.created_at, app.started_at?)),
        }
    }
}
