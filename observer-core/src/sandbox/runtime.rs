//! What the runtime has said of a sandbox.

use crate::{Listed, Report};

/// One sandbox that the runtime cannot describe must not keep the daemon from becoming ready.
const INSPECTION_TRIES: u8 = 3;

#[derive(Default)]
pub struct RuntimeState {
    listing: Listing,
    inspection: Inspection,
    failed_inspections: u8,
}

/// `attempt` is how many sandboxes kubelet knew the pod to have had before this one.
#[derive(Default)]
enum Listing {
    /// The runtime lists a sandbox only from the end of its set-up.
    #[default]
    Unlisted,
    Ready {
        attempt: u32,
    },
    /// Its pause program has ended. It keeps its IPs until its network is torn down.
    Stopped {
        attempt: u32,
    },
}

#[derive(Default)]
enum Inspection {
    #[default]
    Idle,
    InFlight,
    /// The report waits for a reading of the netns, which shows a failed DAD or a torn-down network.
    Reported(Report),
}

impl RuntimeState {
    pub fn is_listed(&self) -> bool {
        !matches!(self.listing, Listing::Unlisted)
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.listing, Listing::Stopped { .. })
    }

    /// Kubelet knows that the pod has had an earlier sandbox.
    pub fn is_successor(&self) -> bool {
        match self.listing {
            Listing::Unlisted => false,
            Listing::Ready { attempt } | Listing::Stopped { attempt } => attempt > 0,
        }
    }

    pub(super) fn delays_readiness(&self, is_confirmed: bool) -> bool {
        let has_tries_left = self.failed_inspections < INSPECTION_TRIES;
        match self.inspection {
            Inspection::Reported(_) => true,
            Inspection::InFlight => has_tries_left,
            Inspection::Idle => self.failed_inspections > 0 && has_tries_left && !is_confirmed,
        }
    }

    pub(super) fn listed(&mut self, line: &Listed) {
        let attempt = line.attempt;
        self.listing = match line.ready {
            true => Listing::Ready { attempt },
            false => Listing::Stopped { attempt },
        };
    }

    /// Says whether to ask the runtime now.
    pub(super) fn begin_inspection(&mut self) -> bool {
        let is_idle = matches!(self.inspection, Inspection::Idle);
        if is_idle {
            self.inspection = Inspection::InFlight;
        }
        is_idle
    }

    pub(super) fn reported(&mut self, report: Report) {
        self.inspection = Inspection::Reported(report);
    }

    pub(super) fn reported_no_ips(&mut self) {
        self.inspection = Inspection::Idle;
        self.failed_inspections = 0;
    }

    pub(super) fn inspection_failed(&mut self) {
        self.inspection = Inspection::Idle;
        self.failed_inspections = self.failed_inspections.saturating_add(1);
    }

    pub(super) fn take_report(&mut self) -> Option<Report> {
        match std::mem::take(&mut self.inspection) {
            Inspection::Reported(report) => Some(report),
            other => {
                self.inspection = other;
                None
            }
        }
    }
}
