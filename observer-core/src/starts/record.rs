//! The record as a whole: its lines are numbered, and some tell when the daemon was watching.

use crate::{Note, RecordEvent, Time, step::Step, timers};

#[derive(Default)]
pub struct LastingRecord {
    lines: u64,
    watch: Watch,
}

#[derive(Clone, Copy, Default)]
enum Watch {
    /// Ends when the runtime has reported on all its sandboxes.
    #[default]
    Rebuilding,
    /// Ends when each sandbox that is older has a line. One that then has none had ended by `since`.
    Unannounced {
        since: Time,
    },
    Announced {
        since: Time,
        at: Time,
    },
}

impl LastingRecord {
    pub fn write(&mut self, event: RecordEvent, step: &mut Step) {
        self.lines += 1;
        let sequence = self.lines;
        step.note(None, None, Note::Recorded { sequence, event });
    }

    pub fn apply_note(&mut self, note: &Note, at: Time) {
        if let Note::Ready { .. } = note {
            self.watch = Watch::Unannounced { since: at };
        }
    }

    /// `owes_line_before` tells whether a sandbox that is older than some time still lacks a line.
    /// The repetition needs no timer, since the resyncs wake the daemon.
    pub fn announce_if_due(&mut self, owes_line_before: impl Fn(Time) -> bool, step: &mut Step) {
        let since = match self.watch {
            Watch::Unannounced { since } if !owes_line_before(since) => since,
            Watch::Announced { since, at } if at + timers::RECORD_HEARTBEAT <= step.now => since,
            _ => return,
        };
        self.watch = Watch::Announced {
            since,
            at: step.now,
        };
        self.write(RecordEvent::Watching { since }, step);
    }
}
