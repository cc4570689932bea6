//! Which pod is written when. A pod is planned when its turn comes, so no write waits in a queue
//! and goes stale there.

use std::{sync::Arc, time::Duration};

use super::{Note, Output, Publisher};
use crate::{
    model::{Outcome, Phase, Pod, PodName, Record, Source, State, Time},
    publish::{
        Write,
        entry::{self, Live},
        plan::{self, Ended, Plan, Situation},
    },
};

/// Below the 100 streams that an apiserver allows on a connection.
const MAX_IN_FLIGHT: usize = 64;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// A Running pod's sandbox ends just before kubelet marks the pod finished or starts another.
/// Its status is kubelet's own, so the receipt can wait to see which, and usually saves a write.
const RETRACTION_GRACE: Duration = Duration::from_secs(3);
/// Kubelet must have seen the Node's new addresses before it is made to look at a pod again.
const NODE_SETTLING: Duration = Duration::from_millis(300);

impl Publisher {
    /// When to send [`super::Input::Tick`].
    pub fn deadline(&self) -> Option<Time> {
        let has_turn = !self.queue.is_empty() && self.in_flight < MAX_IN_FLIGHT;
        let wake_up = self.wake_ups.first().map(|(time, _)| *time);
        has_turn
            .then(|| self.next_turn())
            .into_iter()
            .chain(wake_up)
            .min()
    }

    fn next_turn(&self) -> Time {
        self.limit.available_at().max(self.paused_until)
    }

    pub(super) fn review_all(&mut self) {
        let mut names: Vec<_> = self.entries.keys().cloned().collect();
        names.sort();
        names.iter().for_each(|name| self.review(name));
    }

    /// Queues the pod if it needs a write, and drops its entry if nothing is left of it.
    pub(super) fn review(&mut self, name: &PodName) {
        let is_due = self.due_write(name).is_some();
        let Some(entry) = self.entries.get_mut(name) else {
            return;
        };
        if entry.is_empty() {
            if self.entries.remove(name).is_some_and(|entry| entry.queued) {
                self.queue.retain(|queued| queued != name);
            }
        } else if is_due && !entry.queued {
            entry.queued = true;
            self.queue.push_back(name.clone());
        }
    }

    pub(super) fn dispatch(&mut self) {
        while let Some((_, name)) = self
            .wake_ups
            .first()
            .filter(|(time, _)| *time <= self.now)
            .cloned()
        {
            self.review(&name);
        }
        while self.in_flight < MAX_IN_FLIGHT
            && self.next_turn() <= self.now
            && let Some(name) = self.queue.pop_front()
        {
            let write = self.due_write(&name);
            let Some(entry) = self.entries.get_mut(&name) else {
                continue;
            };
            entry.queued = false;
            let (Some(write), Some(known)) = (write, &mut entry.pod) else {
                continue;
            };
            if let Some(live) = entry::current(&mut entry.sandboxes, &known.pod) {
                live.attempted |= write.sandbox.is_some();
            }
            known.limit.take(self.now);
            self.limit.take(self.now);
            self.in_flight += 1;
            entry.in_flight = Some(write.clone());
            self.outputs.push(Output::Write(write));
        }
    }

    /// The pod's write if it may go now. If it may go later, the pod is woken then.
    fn due_write(&mut self, name: &PodName) -> Option<Write> {
        if let Some(time) = self.entries.get_mut(name)?.wake_at.take() {
            self.wake_ups.remove(&(time, name.clone()));
        }
        let (write, not_before) = self.plan(name)?;
        if not_before <= self.now {
            return Some(write);
        }
        self.entries.get_mut(name)?.wake_at = Some(not_before);
        self.wake_ups.insert((not_before, name.clone()));
        None
    }

    fn plan(&mut self, name: &PodName) -> Option<(Write, Time)> {
        let entry = self
            .entries
            .get_mut(name)
            .filter(|entry| entry.in_flight.is_none())?;
        let known = entry.pod.as_mut()?;
        let pod = known.pod.clone();
        let mut not_before = known.retry_at.max(known.limit.available_at());
        let primary = self.node.primary();
        let is_excluded = pod.opted_out
            || self
                .settings
                .excluded_namespaces
                .iter()
                .any(|n| *n == *name.namespace);

        if pod.host_network
            && !is_excluded
            && let Some((changed_at, ips)) = self.node.addresses
            && let Some(write) = plan::follow_node(&pod, ips, primary.unwrap_or_default())
        {
            return Some((write, not_before.max(changed_at + NODE_SETTLING)));
        }

        let current = entry::current(&mut entry.sandboxes, &pod)
            .filter(|_| !is_excluded && !pod.host_network);
        let record: Option<Arc<Record>> = current.as_ref().map(|live| live.record.clone());
        let is_named = record
            .as_ref()
            .is_some_and(|record| plan::receipt_names(&pod, record));
        let end = known.receipt_end().map(|end| (end.state, end.at));
        let receipt_ended = (plan::has_receipt(&pod)
            && !is_named
            && (self.synced || end.is_some()))
        .then(|| Ended {
            state: end.map(|(state, _)| state),
            replaced: record.is_some(),
        });
        // A sandbox that ended behind our back on a pod that never ran is likely to have failed.
        known.distrusted |= receipt_ended.is_some_and(|ended| ended.state.is_none())
            && pod.phase() == Phase::Pending
            && plan::status_matches_receipt(&pod);

        let publishable = record.as_deref().filter(|record| {
            let is_final = record.state == State::Confirmed || is_named;
            let has_order = primary.is_some() || !record.ips.is_dual_stack();
            has_order && (is_final || (!known.distrusted && self.node.is_complete(record.ips)))
        });
        let plan = plan::plan(&Situation {
            pod: &pod,
            targets: self.settings.targets,
            publishable,
            primary: primary.unwrap_or_default(),
            former: &known.former,
            receipt_ended,
        });

        if let Some(live) = current {
            let notes = new_disagreements(live, &pod, &plan).into_iter();
            self.outputs
                .extend(notes.map(|note| Output::Note(name.clone(), note)));
        }

        let write = plan.write.filter(|_| self.settings.targets.annotation)?;
        if let Some((State::Confirmed, ended_at)) = end
            && write.is_retraction()
            && pod.is_live()
            && pod.phase() == Phase::Running
        {
            not_before = not_before.max(ended_at + RETRACTION_GRACE);
        }
        Some((write, not_before))
    }

    pub(super) fn finished(&mut self, name: &PodName, outcome: Outcome) {
        let Some(entry) = self.entries.get_mut(name) else {
            return;
        };
        let Some(write) = entry.in_flight.take() else {
            return;
        };
        self.in_flight -= 1;
        if let Outcome::Throttled { retry_after } = outcome {
            self.paused_until = self.paused_until.max(self.now + retry_after);
        }
        let known = entry
            .pod
            .as_mut()
            .filter(|known| known.pod.uid == write.pod.uid);
        match (known, outcome) {
            (None, _) | (_, Outcome::Throttled { .. }) => {}
            (Some(known), Outcome::Written { resource_version }) => {
                known.failures = 0;
                // Planning on from the reply keeps a lagging watch from causing a second write.
                let written = write.applied(resource_version);
                if Arc::ptr_eq(&known.pod, &write.pod) || known.pod.is_older_than(&written) {
                    known.pod = Arc::new(written);
                }
                let published = entry
                    .sandboxes
                    .iter_mut()
                    .find(|l| Some(&l.record.sandbox) == write.sandbox.as_ref());
                if let Some(live) = published.filter(|live| !live.visible) {
                    live.visible = true;
                    let after = (live.record.source != Source::Cri)
                        .then(|| self.now - live.record.observed_at);
                    self.outputs.push(Output::Note(
                        name.clone(),
                        Note::Published {
                            ips: write.published,
                            after,
                        },
                    ));
                } else if write.is_retraction() {
                    self.outputs
                        .push(Output::Note(name.clone(), Note::Retracted));
                }
            }
            (Some(known), Outcome::Conflict) if !Arc::ptr_eq(&known.pod, &write.pod) => {}
            (Some(known), outcome) => {
                known.outdated = outcome != Outcome::Denied;
                known.retry_at =
                    self.now + (FIRST_RETRY * (1 << known.failures.min(8))).min(SLOWEST_RETRY);
                known.failures = known.failures.saturating_add(1);
            }
        }
        self.review(name);
    }
}

/// The plan's disagreements that have not been noted yet.
fn new_disagreements(live: &mut Live, pod: &Pod, plan: &Plan) -> Vec<Note> {
    let own = live.record.ips;
    let mut notes = Vec::new();
    if live.record.state == State::Confirmed {
        let status = plan.status_disagrees.then(|| pod.status_ips.clone());
        if live.reported_status != status {
            live.reported_status.clone_from(&status);
            notes.extend(status.map(|status| Note::StatusDisagrees { status, own }));
        }
    }
    if plan.key_disagrees && !std::mem::replace(&mut live.reported_key, true) {
        notes.push(Note::KeyDisagrees { own });
    }
    notes
}
