//! The race between a sandbox's IP and its app. `early` needs proof: the daemon had heard that the
//! IP was published before the earliest time at which the app can have started.

use std::time::Duration;

use super::{app::AppSearch, blame::Blame};
use crate::{
    Cause, Doubt, Key, Node, Note, Passage, Phase, Start, Time, Verdict, pods::Known,
    sandboxes::Sandbox, step::Step,
};

/// Kubelet erases an IP at most every ten seconds, and the app's start is found within a minute.
const MAX_SPANS: usize = 8;

#[derive(Default)]
pub struct Race {
    pub app: AppSearch,
    blame: Blame,
    spans: Vec<Span>,
    /// The pod has been seen without the IPs, so their coming was seen too.
    was_unpublished: bool,
    was_confirmed: bool,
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
    pub fn new(sandbox: &Sandbox, node: &Node) -> Self {
        Self {
            blame: Blame::new(sandbox, node),
            ..Self::default()
        }
    }

    pub fn published_since(&self) -> Option<Time> {
        let span = self.spans.last()?;
        span.until.is_none().then_some(span.from)
    }

    /// `sandbox` is `None` once it has ended. Returns when to look again, if time alone matters.
    pub fn follow(
        &mut self,
        start: &mut Start,
        sandbox: Option<&Sandbox>,
        node: &Node,
        step: &mut Step,
    ) -> Option<Time> {
        let known = node.pods.of(&start.pod);
        if let Some(sandbox) = sandbox {
            self.observe(start, sandbox, node);
            self.account_for_gate(start, sandbox, node, step);
        }
        start.published_at = start.published_at.or_else(|| {
            let span = self.deciding_span(self.app.found?.0)?;
            span.is_exact.then_some(span.from)
        });
        if start.verdict.is_some() {
            return None;
        }
        // It was running with its IP when first seen, so the runtime could add nothing.
        let is_old_news = start.born < node.started_at
            && self.spans.first().is_some_and(|span| !span.is_exact)
            && known.is_some_and(|it| it.pod.phase() != Phase::Pending)
            && self.app.found.is_none();
        let mut wake_up = None;
        start.verdict = if is_old_news {
            Some(Verdict::Unknown(Doubt::Unwatched))
        } else {
            wake_up = self.app.pursue(start, sandbox, node.sandboxes.gap_at, step);
            self.judge(sandbox.is_none(), node)
        };
        start.app_started_at = self.app.found.map(|(_, latest)| latest);
        if let Some(verdict) = start.verdict {
            let (pod, id) = (&start.pod.name, &start.sandbox);
            step.note(Some(pod), Some(id), Note::Judged(verdict));
        }
        wake_up
    }

    fn observe(&mut self, start: &mut Start, sandbox: &Sandbox, node: &Node) {
        (start.pod, start.born) = (sandbox.pod.clone(), sandbox.born);
        self.was_confirmed = sandbox.is_confirmed();
        if std::mem::replace(&mut start.ips, sandbox.ips()) != start.ips {
            self.spans.clear();
        }
        if let Some(known) = node.pods.of(&sandbox.pod) {
            (start.workload) = known.pod.workload.clone().or(start.workload.take());
            if !start.ips.is_empty() {
                self.note_publication(shows(known, sandbox, node), known, node);
            }
        }
        match self.published_since() {
            None if start.verdict.is_none() => self.blame.update(sandbox, node),
            _ => self.blame.pause(node.now),
        }
    }

    fn note_publication(&mut self, is_shown: bool, known: &Known, node: &Node) {
        match (
            self.spans.last_mut().filter(|it| it.until.is_none()),
            is_shown,
        ) {
            (Some(span), false) => span.until = Some(node.now),
            (None, true) => {
                self.spans.truncate(MAX_SPANS - 1);
                self.spans.push(Span {
                    from: known.changed_at,
                    is_exact: self.was_unpublished && known.changed_at != node.pods.listed_at,
                    until: None,
                });
            }
            _ => {}
        }
        self.was_unpublished |= !is_shown;
    }

    /// A sandbox that the runtime lists without having asked the gate was not held.
    fn account_for_gate(&mut self, start: &Start, sandbox: &Sandbox, node: &Node, step: &mut Step) {
        let known = node.pods.of(&start.pod);
        let is_older = start.born < node.started_at;
        if node.settings.gate.is_none()
            || !sandbox.is_confirmed()
            || (is_older && known.is_none())
            || std::mem::replace(&mut self.is_gate_accounted_for, true)
        {
            return;
        }
        // An earlier daemon may have held it, unless the receipt that it would have left is missing.
        let lacks_receipt = node.settings.targets.annotation
            && known.is_some_and(|it| !it.pod.receipt_names(&sandbox.id));
        if !sandbox.was_hooked && (!is_older || lacks_receipt) {
            let (passage, held) = (Passage::NotGated, Duration::ZERO);
            sandbox.note(Note::Released { passage, held }, step);
        }
    }

    /// The first span that was not over before the app can have started.
    fn deciding_span(&self, earliest: Time) -> Option<&Span> {
        (self.spans.iter()).find(|span| span.until.is_none_or(|until| until > earliest))
    }

    fn judge(&mut self, has_ended: bool, node: &Node) -> Option<Verdict> {
        let Some((earliest, latest)) = self.app.found else {
            let is_over = has_ended && self.app.has_nothing_to_ask();
            return is_over.then_some(Verdict::Unknown(Doubt::NoContainer));
        };
        let unwatched = Verdict::Unknown(Doubt::Unwatched);
        if !self.was_confirmed || !node.settings.has_apiserver {
            return (has_ended || self.was_confirmed).then_some(unwatched);
        }
        match self.deciding_span(earliest) {
            Some(span) if span.from <= earliest => Some(Verdict::Early),
            Some(span) if !span.is_exact => Some(unwatched),
            Some(span) if span.from <= latest => Some(Verdict::Unknown(Doubt::TooClose)),
            None if !node.health.apiserver_connected => has_ended.then_some(unwatched),
            _ if self.spans.first().is_some_and(|it| it.from <= earliest) => {
                Some(Verdict::Late(Cause::Erased))
            }
            _ => Some(Verdict::Late(self.blame.cause(node.now))),
        }
    }
}

/// Where the daemon writes only annotations, those are what policy engines go by.
fn shows(known: &Known, sandbox: &Sandbox, node: &Node) -> bool {
    let (pod, targets) = (&known.pod, node.settings.targets);
    let names_it = pod.annotation(Key::SandboxId) == Some(sandbox.id.as_str());
    let annotated = pod.annotated_ips().filter(|_| names_it);
    let has_all = |shown: Option<_>| shown.is_some_and(|shown| sandbox.ips().is_within(shown));
    has_all(pod.status()) || (!targets.status && has_all(annotated))
}
