//! When a sandbox's app started.
//!
//! The probe tells of the first programs in a netns, but not which is the pause program or an
//! agent's helper. The runtime tells when it created the first container, and the next program is
//! that container's. Without the probe, the runtime's own times give a range.

use std::time::Duration;

use crate::{App, Effect, Start, Time, sandboxes::Sandbox, step::Step};

/// Pulling an image can take any time.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// After this many programs the probe falls silent about a netns.
const PROGRAMS_TOLD: usize = 4;

#[derive(Default)]
pub struct AppSearch {
    /// The earliest and the latest time at which the app's first instruction can have run.
    pub found: Option<(Time, Time)>,
    execs: Vec<Time>,
    has_all_execs: bool,
    /// When the runtime first listed the sandbox.
    since: Option<Time>,
    due: Time,
    is_open: bool,
    has_missed: bool,
    has_asked_last: bool,
}

impl AppSearch {
    /// Asks the runtime if that is due, and otherwise returns when it will be.
    pub fn pursue(
        &mut self,
        start: &Start,
        sandbox: Option<&Sandbox>,
        gap_at: Time,
        step: &mut Step,
    ) -> Option<Time> {
        if let Some(sandbox) = sandbox {
            if self.since.is_none() && sandbox.listed.is_some() {
                (self.since, self.due) = (Some(step.now), step.now + PAUSES.0);
            }
            if self.execs.len() != sandbox.execs.len() {
                self.execs.clone_from(&sandbox.execs);
                self.has_all_execs = sandbox.was_opened && gap_at < sandbox.born;
            }
        }
        if self.is_open || self.is_over() || self.since.is_none() {
            return None;
        }
        // On containerd the second program is the app, so one question is usually enough.
        let is_likely = self.execs.len() > 1 && !self.has_missed;
        if sandbox.is_some() && !is_likely && step.now < self.due {
            return Some(self.due);
        }
        (self.is_open, self.has_asked_last) = (true, sandbox.is_none());
        step.effects.push(Effect::FindApp {
            pod: start.pod.name.clone(),
            sandbox: start.sandbox.clone(),
            with_start: !is_likely || !self.has_all_execs,
        });
        None
    }

    pub fn answered(&mut self, app: Option<App>, now: Time) {
        self.is_open = false;
        self.found = app.and_then(|app| {
            let told = &self.execs[..self.execs.len().min(PROGRAMS_TOLD)];
            match told.iter().find(|&&at| at > app.created_at) {
                Some(&at) if self.has_all_execs => Some((at, at)),
                _ => Some((app.created_at, app.started_at?)),
            }
        });
        self.has_missed = true;
        let waited = now - self.since.unwrap_or(now);
        self.due = now + (waited / 4).clamp(PAUSES.0, PAUSES.1);
    }

    pub fn is_over(&self) -> bool {
        self.found.is_some() || (self.has_asked_last && !self.is_open)
    }

    /// A sandbox that was never listed never had a container.
    pub fn has_nothing_to_ask(&self) -> bool {
        self.since.is_none() || self.is_over()
    }
}
