//! What was seen of a sandbox's CNI ADD, and of the first programs in its netns.

use crate::{Ips, Time};

/// More program starts than the probe reports between two CNI calls.
const MAX_EXECS: usize = 8;

#[derive(Default)]
pub struct SetUp {
    /// `None` if the CNI ADD was not seen.
    began_at: Option<Time>,
    result: CniResult,
    /// The gate has refused the sandbox, so the runtime will never list it.
    is_refused: bool,
    execs: Vec<Time>,
}

/// The result of the CNI chain. The daemon learns it only from a call to the gate.
#[derive(Clone, Copy, Default, PartialEq)]
enum CniResult {
    /// The sandbox has not called the gate.
    #[default]
    NotReceived,
    /// The result's IPs differ from those that the kernel has shown. The next reading of the netns
    /// checks them.
    Unchecked(Ips),
    Checked,
}

impl SetUp {
    pub(super) fn began_at(time: Time) -> Self {
        Self {
            began_at: Some(time),
            ..Self::default()
        }
    }

    pub fn cni_add_at(&self) -> Option<Time> {
        self.began_at
    }

    pub fn execs(&self) -> &[Time] {
        &self.execs
    }

    pub fn has_called_gate(&self) -> bool {
        self.result != CniResult::NotReceived
    }

    pub fn has_checked_result(&self) -> bool {
        self.result == CniResult::Checked
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused
    }

    pub(super) fn refuse(&mut self) {
        self.is_refused = true;
    }

    /// Returns false, and records nothing, once the limit is reached.
    pub(super) fn add_exec(&mut self, at: Time) -> bool {
        let has_room = self.execs.len() < MAX_EXECS;
        if has_room {
            self.execs.push(at);
        }
        has_room
    }

    pub(super) fn set_unchecked_result(&mut self, ips: Ips) {
        self.result = CniResult::Unchecked(ips);
    }

    pub(super) fn mark_result_checked(&mut self) {
        self.result = CniResult::Checked;
    }

    pub(super) fn take_unchecked_result(&mut self) -> Option<Ips> {
        let CniResult::Unchecked(ips) = self.result else {
            return None;
        };
        self.result = CniResult::Checked;
        Some(ips)
    }
}
