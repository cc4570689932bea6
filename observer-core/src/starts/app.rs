//! When a sandbox's app ran its first instruction. There are two witnesses, and each can err.
//!
//! The runtime tells when it created the first container and when it had started it. Its times come
//! from the wall clock, so they count only if that has not been set since before the container existed.
//!
//! The probe tells of the first programs in the netns, but not whose they are. One of them counts only
//! if it began between the runtime's two times. Under a runtime like gVisor, none may.

use crate::{
    ContainerTimes, Effect, FirstContainer, Start, Time, UnknownReason, polling::Polling,
    sandbox::Sandbox, step::Step, timers,
};

/// After this many programs in a netns, the probe may leave some out.
const PROGRAMS_REPORTED: usize = 4;

#[derive(Clone, Copy)]
pub struct AppStart {
    /// The app did not run before this. `None` if nothing can vouch for any such time.
    pub earliest: Option<Time>,
    /// The app had started by this time.
    pub latest: Time,
    /// What `explain` shows.
    pub likeliest: Time,
}

pub struct AppSearch {
    polling: Polling,
    asked_at: Time,
    /// The last time at which the daemon itself knew that the sandbox had no container.
    empty_at: Option<Time>,
    /// When the first programs began. Empty unless the probe has seen the sandbox from its start.
    programs: Vec<Time>,
}

impl AppSearch {
    pub fn new(empty_at: Option<Time>, now: Time) -> Self {
        Self {
            polling: Polling::first_after(timers::FIND_APP.shortest, now),
            asked_at: now,
            empty_at,
            programs: Vec::new(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.polling.deadline()
    }

    /// Whether the app may have started before the daemon did.
    pub fn may_predate_daemon(&self) -> bool {
        self.empty_at.is_none()
    }

    /// Whether the last question went out at this time or later, and has been answered.
    pub fn has_answer_since(&self, time: Time) -> bool {
        self.asked_at >= time && !self.polling.is_in_flight()
    }

    /// A new program may be the app, so the runtime is asked soon. `gap_at` is when the probe's events
    /// were last lost.
    pub fn note_programs(&mut self, sandbox: &Sandbox, gap_at: Option<Time>, now: Time) {
        let set_up = sandbox.set_up();
        let is_unbroken = set_up.cni_add_at() > gap_at;
        if is_unbroken && set_up.execs().len() > self.programs.len() {
            self.programs = set_up.execs().to_vec();
            self.polling.restart(timers::FIND_APP, now);
        }
    }

    pub fn hurry(&mut self, now: Time) {
        self.polling.hurry(now);
    }

    pub fn ask_if_due(&mut self, start: &Start, step: &mut Step) {
        if self.polling.is_due(step.now) {
            self.polling.mark_asked();
            self.asked_at = step.now;
            let (pod, sandbox) = (start.pod.name.clone(), start.sandbox.clone());
            step.effects.push(Effect::FindApp { pod, sandbox });
        }
    }

    /// Takes the runtime's answer. `Ok(None)` means that the search goes on.
    pub fn apply_answer(
        &mut self,
        answer: Option<FirstContainer>,
        now: Time,
    ) -> Result<Option<AppStart>, UnknownReason> {
        let mut pauses = timers::FIND_APP;
        match answer {
            Some(FirstContainer::Started(times)) => {
                return self.start_between(times, now).map(Some);
            }
            Some(FirstContainer::Absent) => {
                self.empty_at = Some(self.asked_at);
                let is_probe_current = self.programs.last().is_some_and(|&at| at < self.asked_at);
                if is_probe_current {
                    pauses = timers::FIND_APP_BESIDE_PROBE;
                }
            }
            Some(FirstContainer::Created) | None => {}
        }
        self.polling.ask_again(pauses, now);
        Ok(None)
    }

    fn start_between(&self, times: ContainerTimes, now: Time) -> Result<AppStart, UnknownReason> {
        if times.clock_set_at > self.empty_at {
            return Err(UnknownReason::Clock);
        }
        let latest = times.started_at.min(now);
        let mut programs = self.programs.iter().take(PROGRAMS_REPORTED).copied();
        let program = programs.find(|&at| times.created_at < at && at <= latest);
        Ok(AppStart {
            // Nothing shows whether the clock was set before the daemon started.
            earliest: (self.empty_at).map(|_| program.unwrap_or(times.created_at.min(latest))),
            latest,
            likeliest: program.unwrap_or(latest),
        })
    }
}
