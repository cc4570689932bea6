//! The race between a sandbox's IPs and its app, from the sandbox's first sighting to the verdict.
//!
//! `early` needs proof. The daemon must have heard of the IPs on the apiserver before the earliest time
//! at which the app can have started. And it must since have caught up, and found no erasure.

use std::sync::Arc;

use super::{
    app::{AppSearch, AppStart},
    blame::{self, Blame},
    catch_up::CatchUp,
    context::StartContext,
    timeline::{Finding, Timeline},
};
use crate::{
    Cure, FirstContainer, Identity, KeptLabels, Note, Phase, Start, Time, UnknownReason, Verdict,
    sandbox::Sandbox, step::Step,
};

pub struct Race {
    stage: Stage,
    timeline: Timeline,
    blame: Blame,
    ended_at: Option<Time>,
    /// The pod's last known labels. A short Job's pod can finish or go before its verdict.
    identity: Option<Arc<Identity>>,
}

enum Stage {
    /// Ends when the runtime confirms the sandbox. At `empty_at`, the daemon knew it to have no container.
    SettingUp {
        empty_at: Option<Time>,
    },
    /// Ends when the runtime says that a container has started.
    FindingApp(AppSearch),
    /// Ends at once, unless the IPs are missing while the watch is down.
    Started(AppStart),
    /// The IPs came in time. Ends when the watch can hide no erasure from before the app's start.
    CatchingUp(AppStart, CatchUp),
    Judged(Verdict, Option<AppStart>),
}

fn unknown(reason: UnknownReason) -> Stage {
    Stage::Judged(Verdict::Unknown(reason), None)
}

impl Race {
    /// `unlisted_at` is when the runtime last gave a list without the sandbox.
    pub fn new(sandbox: &Sandbox, unlisted_at: Option<Time>, node: &StartContext) -> Self {
        let empty_at = unlisted_at.max(sandbox.set_up().cni_add_at());
        Self {
            stage: Stage::SettingUp { empty_at },
            timeline: Timeline::default(),
            blame: Blame::new(sandbox, node),
            ended_at: None,
            identity: None,
        }
    }

    /// When to look again, if nothing else happens first.
    pub fn deadline(&self) -> Option<Time> {
        match &self.stage {
            Stage::FindingApp(search) => search.deadline(),
            Stage::CatchingUp(_, catch_up) => catch_up.deadline(),
            Stage::SettingUp { .. } | Stage::Started(_) | Stage::Judged(..) => None,
        }
    }

    pub fn apply_container(&mut self, answer: Option<FirstContainer>, now: Time) {
        if let Stage::FindingApp(search) = &mut self.stage {
            match search.apply_answer(answer, now) {
                Ok(Some(app)) => self.stage = Stage::Started(app),
                Ok(None) => {}
                Err(reason) => self.stage = unknown(reason),
            }
        }
    }

    pub fn apply_version(&mut self, version: Option<&str>, now: Time) {
        if let Stage::CatchingUp(_, catch_up) = &mut self.stage {
            catch_up.apply_answer(version, now);
        }
    }

    /// Brings `start` up to date. `sandbox` is `None` once it has ended.
    pub fn follow(
        &mut self,
        start: &mut Start,
        sandbox: Option<&Sandbox>,
        node: &StartContext,
        step: &mut Step,
    ) {
        self.observe(start, sandbox, node);
        while let Some(next) = self.advance(start, sandbox, node, step) {
            self.stage = next;
        }
        if let Stage::Started(app) | Stage::CatchingUp(app, _) | Stage::Judged(_, Some(app)) =
            self.stage
        {
            start.app_started_at = Some(app.likeliest);
            start.published_at = start.published_at.or(self.timeline.published_at(app));
        }
        if let (Stage::Judged(verdict, _), None) = (&self.stage, start.verdict) {
            start.verdict = Some(*verdict);
            step.note(
                Some(&start.pod.name),
                Some(&start.sandbox),
                Note::Judged(*verdict),
            );
        }
        let is_audited = start.has_missed_gate() || matches!(start.verdict, Some(Verdict::Late(_)));
        if is_audited && start.labels.is_none() {
            start.labels = self.identity.as_deref().and_then(KeptLabels::of);
        }
    }

    fn observe(&mut self, start: &mut Start, sandbox: Option<&Sandbox>, node: &StartContext) {
        if let Some(sandbox) = sandbox {
            self.timeline.follow_sandbox(sandbox, start.ips);
            start.pod = sandbox.pod().clone();
            start.created_at = sandbox.created_at();
            start.ips = sandbox.ips();
        } else {
            self.ended_at.get_or_insert(node.now);
        }
        if let Some(tracked) = node.pods.of(&start.pod) {
            start.workload = tracked.pod().workload.clone().or(start.workload.take());
            self.identity = tracked.pod().identity.clone().or(self.identity.take());
            // After the sandbox's end, only the news of an erasure still matters.
            if !start.ips.is_empty() && (sandbox.is_some() || self.timeline.is_published()) {
                self.timeline.follow_pod(tracked, start, node);
            }
        }
        match sandbox {
            Some(sandbox) if !self.timeline.is_published() && start.verdict.is_none() => {
                self.blame.update(sandbox, node)
            }
            _ => self.blame.pause(node.now),
        }
    }

    /// Returns the next stage, or else asks what this one is waiting for.
    fn advance(
        &mut self,
        start: &mut Start,
        sandbox: Option<&Sandbox>,
        node: &StartContext,
        step: &mut Step,
    ) -> Option<Stage> {
        let tracked = node.pods.of(&start.pod);
        match (&mut self.stage, sandbox) {
            (Stage::SettingUp { .. }, None) => Some(unknown(UnknownReason::NoContainer)),
            (Stage::SettingUp { empty_at }, Some(sandbox)) => (sandbox.is_confirmed())
                .then(|| Stage::FindingApp(AppSearch::new(*empty_at, node.now))),
            (Stage::FindingApp(search), _) => {
                // It was running with its IPs when first seen, so the runtime could add nothing.
                let is_running = tracked.is_some_and(|it| it.pod().phase() != Phase::Pending);
                if is_running && search.may_predate_daemon() && self.timeline.began_unseen() {
                    return Some(unknown(UnknownReason::Unwatched));
                }
                match (sandbox, self.ended_at) {
                    (Some(sandbox), _) => {
                        search.note_programs(sandbox, node.sandboxes.gap_at(), node.now)
                    }
                    (None, Some(at)) if search.has_answer_since(at) => {
                        return Some(unknown(UnknownReason::NoContainer));
                    }
                    (None, _) => search.hurry(node.now),
                }
                search.ask_if_due(start, step);
                None
            }
            (&mut Stage::Started(app), _) => match self.verdict(app, start, node)? {
                (Verdict::Early, _) => Some(Stage::CatchingUp(app, CatchUp::new(node.now))),
                (verdict, cure) => {
                    start.cure = cure;
                    Some(Stage::Judged(verdict, Some(app)))
                }
            },
            (Stage::CatchingUp(app, catch_up), _) => {
                if self.timeline.finding(*app, node.pods.listed_at()) != Finding::InTime {
                    return Some(Stage::Started(*app));
                }
                // A deleted pod's watch has told all, since the deletion is the last that it tells.
                match tracked.filter(|it| self.timeline.may_hide_erasure(it, node)) {
                    Some(tracked) if !catch_up.is_done(tracked) => {
                        catch_up.ask_if_due(tracked, step);
                        None
                    }
                    _ => Some(Stage::Judged(Verdict::Early, Some(*app))),
                }
            }
            (Stage::Judged(..), _) => None,
        }
    }

    /// The verdict by what the watch has shown so far. `None` while the watch is down and may know better.
    fn verdict(
        &self,
        app: AppStart,
        start: &Start,
        node: &StartContext,
    ) -> Option<(Verdict, Option<Cure>)> {
        let unknown = |reason| (Verdict::Unknown(reason), None);
        let late = |(cause, cure)| (Verdict::Late(cause), cure);
        if !node.settings.has_apiserver {
            return Some(unknown(UnknownReason::Unwatched));
        }
        if start.ips.is_empty() {
            return Some(unknown(UnknownReason::NoIp));
        }
        Some(match self.timeline.finding(app, node.pods.listed_at()) {
            Finding::InTime => (Verdict::Early, None),
            Finding::Unknown(reason) => unknown(reason),
            _ if !node.health.apiserver_connected && !self.timeline.is_published() => {
                return self.ended_at.map(|_| unknown(UnknownReason::Unwatched));
            }
            Finding::Erased => late(blame::eraser(node)),
            Finding::Late if node.pods.was_deleted(&start.pod) && !self.timeline.is_published() => {
                unknown(UnknownReason::PodDeleted)
            }
            Finding::Late => late(self.blame.culprit(node.now)),
        })
    }
}
