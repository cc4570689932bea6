//! When the apiserver showed a sandbox's IPs, and what that means for an app that has started.

use super::{app::AppStart, context::StartContext};
use crate::{Ips, Key, Pod, Start, Time, UnknownReason, pods::TrackedPod, sandbox::Sandbox};

/// Kubelet erases an IP at most every ten seconds, and the app's start is found within a minute.
const MAX_SPANS: usize = 8;

#[derive(Default)]
pub struct Timeline {
    spans: Vec<Span>,
    /// The pod has been seen without the IPs, so their coming was seen too.
    was_unpublished: bool,
    /// When the last erasure may have been that `spans` do not show.
    hidden_erasure_at: Option<Time>,
    /// A published IP has left the sandbox. The status may have gone on showing it.
    has_lost_ip: bool,
    is_successor: bool,
}

/// A time during which the apiserver showed the IPs.
struct Span {
    from: Time,
    /// Otherwise it may have begun at any time before `from`.
    is_exact: bool,
    until: Option<Time>,
}

/// Where the IPs were when the app started, as far as the watch has shown.
#[derive(PartialEq)]
pub enum Finding {
    InTime,
    /// They came after the app, or have not come yet.
    Late,
    /// They had been published, and were gone again.
    Erased,
    Unknown(UnknownReason),
}

impl Timeline {
    pub fn is_published(&self) -> bool {
        self.spans.last().is_some_and(|span| span.until.is_none())
    }

    /// Whether the IPs were there already when the daemon first looked.
    pub fn began_unseen(&self) -> bool {
        self.spans.first().is_some_and(|span| !span.is_exact)
    }

    /// Whether the watch may have yet to show that kubelet erased the IPs.
    pub fn may_hide_erasure(&self, tracked: &TrackedPod, node: &StartContext) -> bool {
        let pod = tracked.pod();
        // Kubelet erases no IP that it has reported, unless the report was about an earlier sandbox.
        let is_reported = pod.has_kubelets_ips() && self.was_unpublished && !self.is_successor;
        let is_final =
            (is_reported || !pod.is_live()) && !tracked.is_watch_behind(&pod.resource_version);
        !is_final && !node.settings.targets.only_annotates()
    }

    /// `before` are the IPs that the sandbox had when it was last looked at.
    pub fn follow_sandbox(&mut self, sandbox: &Sandbox, before: Ips) {
        self.is_successor = sandbox.runtime().is_successor();
        self.has_lost_ip |=
            self.is_published() && !before.is_within(sandbox.addresses().assigned());
        // If one IP fails duplicate address detection, the other has been shown for as long as both were.
        if !sandbox.ips().is_within(before) || sandbox.ips().is_empty() {
            self.spans.clear();
        }
    }

    pub fn follow_pod(&mut self, tracked: &TrackedPod, start: &Start, node: &StartContext) {
        if !node.settings.targets.only_annotates() {
            self.hidden_erasure_at = tracked.skipped_erasure_at();
        }
        let is_shown = shows(tracked.pod(), start, node);
        let open_span = self.spans.last_mut().filter(|it| it.until.is_none());
        match (open_span, is_shown) {
            (Some(span), false) => span.until = Some(node.now),
            (None, true) => {
                let from = tracked.changed_at();
                let is_exact = self.was_unpublished && Some(from) != node.pods.listed_at();
                self.spans.truncate(MAX_SPANS - 1);
                self.spans.push(Span {
                    from,
                    is_exact,
                    until: None,
                });
            }
            (Some(_), true) | (None, false) => {}
        }
        self.was_unpublished |= !is_shown;
    }

    /// When the IPs came that the app found, or that it was waiting for.
    pub fn published_at(&self, app: AppStart) -> Option<Time> {
        let span = self.deciding_span(app)?;
        span.is_exact.then_some(span.from)
    }

    /// `listed_at` is when the watch last began anew, which leaves out what happened meanwhile.
    pub fn finding(&self, app: AppStart, listed_at: Option<Time>) -> Finding {
        let precedes_app = |span: &Span| Some(span.from) < app.earliest;
        match self.deciding_span(app) {
            Some(span) if precedes_app(span) => {
                // The daemon heard of the erasure after the app's start, but it may have come before.
                if span.until.is_some() || self.hidden_erasure_at > app.earliest {
                    Finding::Unknown(UnknownReason::Erased)
                } else if listed_at > app.earliest {
                    Finding::Unknown(UnknownReason::Unwatched)
                } else {
                    Finding::InTime
                }
            }
            Some(span) if !span.is_exact => Finding::Unknown(UnknownReason::Unwatched),
            Some(span) if span.from <= app.latest => Finding::Unknown(match app.earliest {
                Some(_) => UnknownReason::TooClose,
                None => UnknownReason::Clock,
            }),
            _ if self.has_lost_ip => Finding::Unknown(UnknownReason::Erased),
            _ if self.spans.first().is_some_and(precedes_app) => Finding::Erased,
            _ => Finding::Late,
        }
    }

    /// The first span that was not over before the app can have started.
    fn deciding_span(&self, app: AppStart) -> Option<&Span> {
        (self.spans.iter()).find(|span| span.until.is_none() || span.until > app.earliest)
    }
}

/// Where the daemon writes only annotations, those are what policy engines go by.
fn shows(pod: &Pod, start: &Start, node: &StartContext) -> bool {
    let names_it = pod.annotation(Key::SandboxId) == Some(start.sandbox.as_str());
    let annotated = pod.annotated_ips().filter(|_| names_it);
    let has_all = |shown: Option<_>| shown.is_some_and(|shown| start.ips.is_within(shown));
    has_all(pod.status()) || (node.settings.targets.only_annotates() && has_all(annotated))
}
