//! Carries out what the publisher returns, and passes what the apiserver says to it and the socket.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::{Daemon, WriteResult};
use crate::{
    cluster::{NodeIps, Update},
    model::{Observation, Outcome, Phase, Pod, PodName, Time},
    publish::{Input, Note, Output, Write},
    tracker,
};

/// Failures that come in floods are all counted, but logged only this often.
const COMPLAINT_PAUSE: Duration = Duration::from_secs(5);

impl Daemon {
    pub(super) fn publish(&mut self, input: Input) {
        let primary = self.publisher.primary_family();
        for output in self.publisher.step(input, Time::now()) {
            match output {
                Output::Write(write) => self.send(write),
                Output::Cancel(pod) => drop(self.cancellations.remove(&pod)),
                Output::Note(pod, note) => self.note(&pod, note),
            }
        }
        if self.publisher.primary_family() != primary {
            self.refresh_feed(None);
        }
    }

    pub(super) fn pods_changed(&mut self, update: Update<Arc<Pod>>) {
        match update {
            Update::Listed(pods) => {
                self.publish(Input::Pods(pods));
                self.refresh_feed(None);
            }
            Update::Changed(pod) => {
                // Without CNI calls, a macvlan pod makes no event that we could hear.
                if self.metrics.early_identity.get() == 0 && pod.phase() == Phase::Pending {
                    self.track(tracker::Input::Kernel(Observation::Unattributed));
                }
                self.publish(Input::Pod(pod.clone()));
                self.refresh_feed(Some(&pod.name));
            }
            Update::Deleted(pod) => self.publish(Input::PodDeleted(pod.name.clone())),
            Update::Connected(connected) => {
                self.metrics.apiserver_connected.set(connected.into());
                self.hub
                    .update_status(|status| status.apiserver_connected = connected);
            }
        }
        self.metrics.pods.set(self.publisher.pod_count() as i64);
    }

    pub(super) fn node_changed(&mut self, update: Update<NodeIps>) {
        let node = match update {
            Update::Listed(mut nodes) => nodes.pop(),
            Update::Changed(node) => Some(node),
            Update::Deleted(_) | Update::Connected(_) => None,
        };
        if let Some(ips) = node.map(|node| node.ips()).filter(|ips| !ips.is_empty()) {
            self.publish(Input::NodeIps(ips));
        }
    }

    /// Brings labels and the order of IPs up to date, for one pod or for all.
    fn refresh_feed(&self, pod: Option<&PodName>) {
        for record in self.publisher.records(pod) {
            self.hub.upsert(
                record,
                self.publisher.pod_of(record),
                self.publisher.primary_family(),
            );
        }
    }

    fn send(&mut self, write: Write) {
        // Writes are only planned for pods, and those come from the apiserver.
        let Some(api) = self.api.clone() else { return };
        let (keep, cancelled) = oneshot::channel();
        self.cancellations.insert(write.pod.name.clone(), keep);
        self.writes.spawn(async move {
            let (pod, patch) = (write.pod.name.clone(), write.json_patch());
            let result = tokio::select! {
                biased;
                _ = cancelled => None,
                result = api.patch_status(&pod, &patch) => Some(result),
            };
            (pod, result)
        });
    }

    pub(super) fn write_finished(&mut self, pod: PodName, result: WriteResult) {
        self.cancellations.remove(&pod);
        let outcome = match result {
            Some(Ok(resource_version)) => Outcome::Written { resource_version },
            Some(Err(error)) => {
                let outcome = error.outcome();
                if !matches!(outcome, Outcome::Conflict | Outcome::Gone) && self.may_complain() {
                    warn!(%pod, %error, "cannot write the pod's status; will plan again and retry");
                } else {
                    debug!(%pod, %error, "write not applied");
                }
                outcome
            }
            // Its sandbox has ended, which is a conflict that we saw coming.
            None => Outcome::Conflict,
        };
        self.metrics.writes.get(outcome.name()).inc();
        self.publish(Input::Finished(pod, outcome));
    }

    pub(super) fn may_complain(&mut self) -> bool {
        let now = Time::now();
        let may = self.complained_at + COMPLAINT_PAUSE <= now;
        if may {
            self.complained_at = now;
        }
        may
    }

    fn note(&self, pod: &PodName, note: Note) {
        let metrics = &self.metrics;
        match note {
            Note::Published { ips, after } => {
                after.inspect(|after| metrics.address_to_apiserver.observe(after.as_secs_f64()));
                info!(%pod, %ips, after_ms = after.map(|after| after.as_micros() as f64 / 1e3), "published");
            }
            Note::PublishedByKubelet { after } => metrics.kubelet_lag.observe(after.as_secs_f64()),
            Note::Erased => {
                metrics.erasures.inc();
                debug!(%pod, "the IP was erased from the status");
            }
            Note::Retracted => {
                metrics.retractions.inc();
                info!(%pod, "took back the IPs of an ended sandbox");
            }
            Note::StatusDisagrees { status, own } => {
                metrics.disagreements.get("status").inc();
                warn!(%pod, status = status.join(","), %own, "the status disagrees with the pod's sandbox; leaving it alone");
            }
            Note::KeyDisagrees { own } => {
                metrics.disagreements.get("annotation").inc();
                warn!(%pod, %own, "a Calico or AWS annotation disagrees with the pod's sandbox; leaving it alone");
            }
        }
    }
}
