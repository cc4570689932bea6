//! The race between a sandbox's IP and its app. `early` needs proof: the daemon had heard that the
//! IP was published before the earliest time at which the app can have started, and has since caught
//! up with the apiserver and found no erasure.

use std::time::Duration;

use super::{app::AppSearch, blame::Blame, catch_up::CatchUp, context::StartContext};
use crate::{
    Cause, GateOutcome, Key, Note, Phase, Pod, Start, Time, UnknownReason, Verdict,
    pods::TrackedPod, sandbox::Sandbox, step::Step,
};

/// Kubelet erases an IP at most every ten seconds, and the app's start is found within a minute.
const MAX_SPANS: usize = 8;

#[derive(Default)]
pub struct Race {
    pub app: AppSearch,
    pub catch_up: CatchUp,
    blame: Blame,
    spans: Vec<Span>,
    /// The pod has been seen without the IPs, so their coming was seen too.
    was_unpublished: bool,
    /// The status may have gone on showing it, and the runtime may yet report it.
    has_lost_published_ip: bool,
    /// Kept here too, since the pod may be deleted before the verdict.
    skipped_erasure_at: Option<Time>,
    was_confirmed: bool,
    is_successor: bool,
    is_gate_accounted_for: bool,
}

/// A time during which the apiserver showed the IPs.
struct Span {
    from: Time,
    /// Otherwise it may have begun any time before `from`.
    is_exact: bool,
    until: Option<Time>,
}

impl Race {
    pub fn new(sandbox: &Sandbox, node: &StartContext) -> Self {
        Self {
            blame: Blame::new(sandbox, node),
            ..Self::default()
        }
    }

    fn is_published(&self) -> bool {
        self.spans.last().is_some_and(|span| span.until.is_none())
    }

    /// `sandbox` is `None` once it has ended. Returns when to look again, if time alone matters.
    pub fn follow(
        &mut self,
        start: &mut Start,
        sandbox: Option<&Sandbox>,
        node: &StartContext,
        step: &mut Step,
    ) -> Option<Time> {
        let tracked = node.pods.of(&start.pod);
        if let Some(sandbox) = sandbox {
            self.observe_sandbox(start, sandbox);
            self.account_for_gate(start, sandbox, node, step);
        }
        self.observe_pod(start, sandbox, node);
        start.published_at = start.published_at.or_else(|| {
            let span = self.deciding_span(self.app.found()?.0)?;
            span.is_exact.then_some(span.from)
        });
        if start.verdict.is_some() {
            return None;
        }
        // It was running with its IP when first seen, so the runtime could add nothing.
        let is_old_news = start.created_at < node.daemon_started_at
            && self.spans.first().is_some_and(|span| !span.is_exact)
            && tracked.is_some_and(|it| it.pod().phase() != Phase::Pending)
            && self.app.found().is_none();
        let mut wake_up = None;
        start.verdict = if is_old_news {
            Some(Verdict::Unknown(UnknownReason::Unwatched))
        } else {
            wake_up = self
                .app
                .pursue(start, sandbox, node.sandboxes.gap_at(), step);
            self.judge(start, sandbox.is_none(), node, step)
        };
        start.app_started_at = self.app.found().map(|(_, latest)| latest);
        if let Some(verdict) = start.verdict {
            let (pod, id) = (&start.pod.name, &start.sandbox);
            step.note(Some(pod), Some(id), Note::Judged(verdict));
            return None;
        }
        wake_up.or(self.catch_up.deadline())
    }

    fn observe_sandbox(&mut self, start: &mut Start, sandbox: &Sandbox) {
        start.pod = sandbox.pod().clone();
        start.created_at = sandbox.created_at();
        self.was_confirmed = sandbox.is_confirmed();
        self.is_successor = sandbox.runtime().is_successor();
        self.has_lost_published_ip |=
            self.is_published() && !start.ips.is_within(sandbox.addresses().assigned());
        // If an IP fails DAD, the other has been shown for as long as both were.
        if !sandbox.ips().is_within(start.ips) || sandbox.ips().is_empty() {
            self.spans.clear();
        }
        start.ips = sandbox.ips();
    }

    fn observe_pod(&mut self, start: &mut Start, sandbox: Option<&Sandbox>, node: &StartContext) {
        if let Some(tracked) = node.pods.of(&start.pod) {
            self.skipped_erasure_at = tracked.skipped_erasure_at();
            start.workload = tracked.pod().workload.clone().or(start.workload.take());
            // After the sandbox's end, only the news of an erasure still matters.
            if !start.ips.is_empty() && (sandbox.is_some() || self.is_published()) {
                self.note_publication(shows(tracked.pod(), start, node), tracked, node);
            }
        }
        match sandbox {
            Some(sandbox) if !self.is_published() && start.verdict.is_none() => {
                self.blame.update(sandbox, node)
            }
            _ => self.blame.pause(node.now),
        }
    }

    fn note_publication(&mut self, is_shown: bool, tracked: &TrackedPod, node: &StartContext) {
        match (
            self.spans.last_mut().filter(|it| it.until.is_none()),
            is_shown,
        ) {
            (Some(span), false) => span.until = Some(node.now),
            (None, true) => {
                self.spans.truncate(MAX_SPANS - 1);
                self.spans.push(Span {
                    from: tracked.changed_at(),
                    is_exact: self.was_unpublished
                        && Some(tracked.changed_at()) != node.pods.listed_at(),
                    until: None,
                });
            }
            _ => {}
        }
        if !is_shown {
            self.was_unpublished = true;
        }
    }

    /// A sandbox that the runtime lists without having asked the gate was not held.
    fn account_for_gate(
        &mut self,
        start: &Start,
        sandbox: &Sandbox,
        node: &StartContext,
        step: &mut Step,
    ) {
        let tracked = node.pods.of(&start.pod);
        let is_older = start.created_at < node.daemon_started_at;
        if node.settings.gate.is_none()
            || !sandbox.is_confirmed()
            || (is_older && tracked.is_none())
            || std::mem::replace(&mut self.is_gate_accounted_for, true)
        {
            return;
        }
        // An earlier daemon may have held it, unless the receipt that it would have left is missing.
        // A pod that never gets a receipt would be reported again by every daemon.
        let lacks_receipt = tracked.map(TrackedPod::pod).is_some_and(|pod| {
            let has_room = node.settings.targets.status || !pod.lacks_room_for_annotations;
            has_room && !node.settings.withholds(pod) && !pod.receipt_names(sandbox.id())
        });
        let is_news = lacks_receipt && sandbox.would_be_reported_ungated(node.settings, node.now);
        if !sandbox.set_up().has_called_gate() && (!is_older || is_news) {
            let (outcome, held) = (GateOutcome::NotGated, Duration::ZERO);
            sandbox.note(Note::Released { outcome, held }, step);
        }
    }

    /// The first span that was not over before the app can have started.
    fn deciding_span(&self, earliest: Time) -> Option<&Span> {
        (self.spans.iter()).find(|span| span.until.is_none_or(|until| until > earliest))
    }

    fn judge(
        &mut self,
        start: &Start,
        has_ended: bool,
        node: &StartContext,
        step: &mut Step,
    ) -> Option<Verdict> {
        let Some((earliest, latest)) = self.app.found() else {
            let is_over = has_ended && self.app.has_nothing_to_ask();
            return is_over.then_some(Verdict::Unknown(UnknownReason::NoContainer));
        };
        let unwatched = Verdict::Unknown(UnknownReason::Unwatched);
        if !self.was_confirmed || !node.settings.has_apiserver {
            return (has_ended || self.was_confirmed).then_some(unwatched);
        }
        if start.ips.is_empty() {
            return Some(Verdict::Unknown(UnknownReason::NoIp));
        }
        match self.deciding_span(earliest) {
            Some(span) if span.from < earliest => {
                let was_erased = span.until.is_some();
                self.judge_early(start, earliest, was_erased, node, step)
            }
            Some(span) if !span.is_exact => Some(unwatched),
            Some(span) if span.from <= latest => Some(Verdict::Unknown(UnknownReason::TooClose)),
            _ if self.has_lost_published_ip => Some(Verdict::Unknown(UnknownReason::Erased)),
            None if !node.health.apiserver_connected => has_ended.then_some(unwatched),
            _ if self.spans.first().is_some_and(|it| it.from < earliest) => Some(Verdict::Late(
                match node.settings.targets.only_annotates() {
                    true => Cause::AnnotationsUndone,
                    false => Cause::Erased,
                },
            )),
            _ => Some(Verdict::Late(self.blame.cause(node.now))),
        }
    }

    /// The IP was published before `earliest`. It is early if it was still there when the app started.
    fn judge_early(
        &mut self,
        start: &Start,
        earliest: Time,
        was_erased: bool,
        node: &StartContext,
        step: &mut Step,
    ) -> Option<Verdict> {
        // Kubelet leaves annotations alone, and a pod's deletion is the last that its watch tells.
        let is_erasable = !node.settings.targets.only_annotates();
        let erasable = node.pods.of(&start.pod).filter(|_| is_erasable);
        // The daemon heard of the erasure after the app's start, but it may have come before.
        if was_erased || (is_erasable && self.skipped_erasure_at > Some(earliest)) {
            return Some(Verdict::Unknown(UnknownReason::Erased));
        }
        // A new list leaves out what happened while the watch was down.
        if node.pods.listed_at() > Some(earliest) {
            return Some(Verdict::Unknown(UnknownReason::Unwatched));
        }
        let is_first = self.was_unpublished && !self.is_successor;
        let has_caught_up = erasable.is_none_or(|it| self.catch_up.pursue(it, is_first, step));
        has_caught_up.then_some(Verdict::Early)
    }
}

/// Where the daemon writes only annotations, those are what policy engines go by.
fn shows(pod: &Pod, start: &Start, node: &StartContext) -> bool {
    let names_it = pod.annotation(Key::SandboxId) == Some(start.sandbox.as_str());
    let annotated = pod.annotated_ips().filter(|_| names_it);
    let has_all = |shown: Option<_>| shown.is_some_and(|shown| start.ips.is_within(shown));
    has_all(pod.status()) || (node.settings.targets.only_annotates() && has_all(annotated))
}
