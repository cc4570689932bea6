//! What the runtime has listed and reported about a sandbox.

use crate::{Listed, Report};

/// After this many failed inspections, a sandbox no longer keeps the daemon from becoming ready.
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
    /// The report is held until the netns has been read, since only that shows a failed DAD or a
    /// torn-down network.
    Reported(Report),
}

impl RuntimeState {
    pub fn is_listed(&self) -> bool {
        !matches!(self.listing, Listing::Unlisted)
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.listing, Listing::Stopped { .. })
    }

    /// Whether kubelet knows that the pod has had an earlier sandbox.
    pub fn is_successor(&self) -> bool {
        match self.listing {
            Listing::Unlisted => false,
            Listing::Ready { attempt } | Listing::Stopped { attempt } => attempt > 0,
        }
    }

    /// Whether a report is on its way, or has come and waits to be applied.
    pub(super) fn expects_report(&self) -> bool {
        match self.inspection {
            Inspection::Idle => false,
            Inspection::InFlight => self.failed_inspections < INSPECTION_TRIES,
            Inspection::Reported(_) => true,
        }
    }

    pub(super) fn has_failed_with_tries_left(&self) -> bool {
        (1..INSPECTION_TRIES).contains(&self.failed_inspections)
    }

    pub(super) fn apply_listing(&mut self, line: &Listed) {
        let attempt = line.attempt;
        self.listing = match line.ready {
            true => Listing::Ready { attempt },
            false => Listing::Stopped { attempt },
        };
    }

    /// Returns whether the caller must send the request, which it must not while another is open.
    pub(super) fn begin_inspection(&mut self) -> bool {
        let is_idle = matches!(self.inspection, Inspection::Idle);
        if is_idle {
            self.inspection = Inspection::InFlight;
        }
        is_idle
    }

    pub(super) fn hold_report(&mut self, report: Report) {
        self.inspection = Inspection::Reported(report);
    }

    pub(super) fn finish_inspection_without_ips(&mut self) {
        self.inspection = Inspection::Idle;
        self.failed_inspections = 0;
    }

    pub(super) fn fail_inspection(&mut self) {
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
