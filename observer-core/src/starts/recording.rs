//! When one sandbox gets a line in the record.
//!
//! The usual sandbox gets two: at its verdict, and at its end. A line holds all that is known, so
//! news that comes after one is told by writing the line again.

use crate::{End, GateOutcome, Ips, Lifetime, Note, Source, Start, Time, sandbox::Sandbox, timers};

pub struct Recording {
    lifetime: Lifetime,
    /// Until then the first line waits for the verdict. `None` once it waits no longer.
    patient_until: Option<Time>,
    written: Option<Facts>,
}

/// A change in any of these is worth a new line.
#[derive(PartialEq)]
struct Facts {
    ips: Ips,
    has_workload: bool,
    has_gate_outcome: bool,
    has_verdict: bool,
    has_ended: bool,
}

impl Recording {
    pub fn new(now: Time) -> Self {
        Self {
            lifetime: Lifetime::default(),
            patient_until: Some(now + timers::FIRST_RECORD_LINE),
            written: None,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.patient_until
    }

    pub fn hurry(&mut self) {
        self.patient_until = None;
    }

    /// Whether the sandbox has had an IP that no line names.
    pub fn owes_first_line(&self) -> bool {
        self.written.is_none() && !self.lifetime.ips.is_empty()
    }

    /// Whether nothing more can be learnt.
    pub fn is_complete(&self, start: &Start) -> bool {
        let is_held = self.lifetime.gate_conditions.is_some() && start.gate_outcome.is_none();
        // The runtime may yet list a sandbox that has expired.
        let has_ended = (self.lifetime.end).is_some_and(|(_, end)| end != End::Expired);
        has_ended && start.verdict.is_some() && !is_held
    }

    /// `sandbox` is `None` once it has ended.
    pub fn follow(&mut self, sandbox: Option<&Sandbox>, now: Time) {
        self.patient_until.take_if(|until| *until <= now);
        if let Some(sandbox) = sandbox {
            self.lifetime.end = None;
            if let Some((at, Source::Kernel(_))) = sandbox.addresses().first_seen() {
                self.lifetime.assigned_at = Some(at);
            }
        }
    }

    pub fn apply_note(&mut self, note: &Note, at: Time) {
        let lifetime = &mut self.lifetime;
        lifetime.is_confirmed |= matches!(note, Note::Confirmed(_));
        match note {
            // A plugin that fails takes its address back, yet the sandbox has had it.
            Note::Assigned(ips) if ips.is_within(lifetime.ips) => {}
            Note::Assigned(ips) | Note::Confirmed(ips) => lifetime.ips = *ips,
            Note::Called(conditions) => lifetime.gate_conditions = Some(conditions.clone()),
            Note::Released { outcome, held } if *outcome != GateOutcome::NotGated => {
                lifetime.held = Some(*held)
            }
            Note::Peer(report) => lifetime.peers.push(report.clone()),
            Note::Ended(end) => lifetime.end = Some((at, *end)),
            _ => {}
        }
    }

    /// Returns the rest of a line about `start` if one is due, and counts it as written.
    pub fn take_due_line(&mut self, start: &Start) -> Option<Lifetime> {
        let facts = Facts {
            ips: self.lifetime.ips,
            has_workload: start.workload.is_some(),
            has_gate_outcome: start.gate_outcome.is_some(),
            has_verdict: start.verdict.is_some(),
            has_ended: self.lifetime.end.is_some(),
        };
        let is_settled = facts.has_verdict || facts.has_ended || self.patient_until.is_none();
        // A miss waits for nothing, since no later daemon could tell of it.
        let is_due = start.has_missed_gate() || (is_settled && !facts.ips.is_empty());
        if !is_due || self.written.as_ref() == Some(&facts) {
            return None;
        }
        (self.written, self.patient_until) = (Some(facts), None);
        Some(self.lifetime.clone())
    }
}
