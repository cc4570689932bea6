//! Turns the core's journal and failed requests into log lines and metrics.

mod record;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use observer_core::{
    Blocker, Entry, GateOutcome, Named, Note, Outcome, Part, Peer, PodName, Protection, Rebuild,
    ServiceReading, Source, Time, Trial, Verdict,
};
use tonic::Status;
use tracing::{debug, field::display, info, warn};

pub use self::record::RecordPrinter;
use super::process::release_free_memory;
use crate::{admin::Metrics, clock, cluster::ApiError, runtime::Method};

/// Failures that come in floods are all counted, but logged only this often.
const COMPLAINT_PAUSE: Duration = Duration::from_secs(5);

pub struct Reporter {
    metrics: Arc<Metrics>,
    record: RecordPrinter,
    complained_at: Mutex<Option<Time>>,
}

impl Reporter {
    pub fn new(metrics: Arc<Metrics>, record: RecordPrinter) -> Self {
        Self {
            metrics,
            record,
            complained_at: Mutex::new(None),
        }
    }

    pub fn report(&self, entry: &Entry) {
        self.count(&entry.note);
        self.log(entry);
        if entry.note == Note::Rebuilding(Rebuild::Timer) {
            release_free_memory();
        }
    }

    fn count(&self, note: &Note) {
        let metrics = &self.metrics;
        let counter = match note {
            Note::Announced {
                source: Source::Kernel(tier),
                after,
            } => {
                metrics.address_to_socket.observe(after.as_secs_f64());
                metrics.attributions.get(tier.name())
            }
            Note::Announced { .. } => metrics.attributions.get("cri"),
            Note::Published {
                after: Some(after), ..
            } => {
                return metrics.address_to_apiserver.observe(after.as_secs_f64());
            }
            Note::PublishedByKubelet { after } => {
                return metrics.kubelet_lag.observe(after.as_secs_f64());
            }
            Note::Lost { stage, count } => {
                metrics.lost_events.get(stage.name()).inc_by(*count);
                return;
            }
            Note::Answered(outcome) => metrics.writes.get(outcome.name()),
            Note::Judged(verdict) => {
                if let Verdict::Late(cause) = verdict {
                    metrics.late_starts.get(cause.name()).inc();
                }
                metrics.starts.get(verdict.name())
            }
            Note::Released { outcome, held } => {
                if *outcome != GateOutcome::NotGated {
                    metrics.gate_hold.observe(held.as_secs_f64());
                }
                if outcome.is_miss() {
                    (metrics.gate_last_miss).set(jiff::Timestamp::now().as_second());
                }
                metrics.gate_releases.get(outcome.name())
            }
            Note::Peer(report) => metrics.gate_peers.get(report.outcome.name()),
            Note::Erased => metrics.erasures.clone(),
            Note::Retracted => metrics.retractions.clone(),
            Note::RuntimeDisagrees { .. } | Note::Shared { .. } => {
                metrics.disagreements.get("kernel_cri")
            }
            Note::NotWritten(Blocker::StatusDisagrees { .. }) => {
                metrics.disagreements.get("status")
            }
            Note::KeyDisagrees { .. } => metrics.disagreements.get("annotation"),
            Note::Rebuilding(rebuild) => metrics.rebuilds.get(rebuild.name()),
            _ => return,
        };
        counter.inc();
    }

    fn log(
        &self,
        Entry {
            pod, sandbox, note, ..
        }: &Entry,
    ) {
        let (pod, sandbox) = (pod.as_ref().map(display), sandbox.as_ref().map(display));
        match note {
            Note::Ready { sandboxes } => info!(sandboxes, "{note}"),
            Note::Recorded { sequence, event } => self.record.print(*sequence, event),
            Note::Protection(Protection::Prevented | Protection::Untried) => info!("{note}"),
            Note::Protection(_) => warn!("{note}"),
            Note::Judged(Verdict::Late(cause)) if !cause.is_chosen() => {
                warn!(
                    pod,
                    sandbox,
                    cause = cause.name(),
                    "the pod started before its IP was published: {cause}"
                );
            }
            Note::Released { outcome, .. } if outcome.is_miss() || outcome.refusal().is_some() => {
                warn!(pod, sandbox, "{note}")
            }
            // These problems are logged where they happen, so they are not logged again.
            Note::Problem {
                part: Part::Runtime | Part::Apiserver | Part::Writes,
                ..
            } => {}
            Note::Problem {
                part,
                text: Some(text),
            } => warn!(part = part.name(), "{text}"),
            Note::PeersNotReached(_) => info!(pod, sandbox, "{note}"),
            Note::Retracted => info!(pod, "{note}"),
            Note::RuntimeDisagrees { kernel, cri } => warn!(pod, sandbox, %kernel, %cri, "{note}"),
            Note::Shared { ip, other } => warn!(pod, %other, %ip, "{note}"),
            Note::NotWritten(hold @ Blocker::StatusDisagrees { status, own }) => {
                warn!(pod, status = status.join(","), %own, "{hold}");
            }
            Note::NotWritten(blocker @ Blocker::Undone) => warn!(pod, "{blocker}"),
            Note::KeyDisagrees { own } => warn!(pod, %own, "{note}"),
            Note::Lost { stage, count } if self.take_log_permit() => {
                warn!(stage = stage.name(), count, "{note}")
            }
            _ => debug!(pod, sandbox, "{note}"),
        }
    }

    pub fn runtime_request<T>(
        &self,
        method: Method,
        result: Result<T, Status>,
    ) -> Result<T, Status> {
        self.metrics.runtime_requests.get(method.name()).inc();
        if let Err(status) = &result
            && self.take_log_permit()
        {
            warn!(
                error = status.message(),
                "a request to the runtime failed; will ask again"
            );
        }
        result
    }

    pub fn event_dropped(&self) {
        self.metrics.events.get("dropped").inc();
    }

    pub fn event_sent(&self, result: Result<(), ApiError>) {
        let outcome = if result.is_ok() { "sent" } else { "failed" };
        self.metrics.events.get(outcome).inc();
        if let Err(error) = result
            && error.outcome() != Outcome::Gone
            && self.take_log_permit()
        {
            warn!(%error, "cannot create Events; publishing is unaffected, and --events off stops trying");
        }
    }

    pub fn tried(&self, trial: Trial, result: Result<bool, ApiError>) -> Option<bool> {
        if let Err(error) = &result
            && error.outcome() == Outcome::Denied
            && self.take_log_permit()
        {
            warn!(?trial, %error, "a dry run was denied, so it shows nothing");
        }
        result.ok()
    }

    pub fn service_read(
        &self,
        peer: &Peer,
        result: Result<ServiceReading, ApiError>,
    ) -> Option<ServiceReading> {
        if let Err(error) = &result
            && self.take_log_permit()
        {
            warn!(%peer, %error, "cannot read a Service that a pod waits for; will try again");
        }
        result.ok()
    }

    pub fn write_failed(&self, pod: &PodName, error: &ApiError) -> Outcome {
        let outcome = error.outcome();
        if !matches!(outcome, Outcome::Conflict | Outcome::Gone) && self.take_log_permit() {
            warn!(%pod, %error, "cannot write the pod's status; will plan again and retry");
        } else {
            debug!(%pod, %error, "write not applied");
        }
        outcome
    }

    fn take_log_permit(&self) -> bool {
        let now = clock::now();
        let last = self.complained_at.lock().ok();
        let last = last.filter(|last| last.is_none_or(|last| last + COMPLAINT_PAUSE <= now));
        last.map(|mut last| *last = Some(now)).is_some()
    }
}
