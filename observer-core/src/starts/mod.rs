//! Each sandbox's share of the journal, the verdict on its start, and its lines in the record. Ended
//! sandboxes are kept until there are too many.

mod app;
mod blame;
mod catch_up;
mod context;
mod race;
mod record;
mod recording;
mod timeline;
mod ungated;
mod warnings;

use std::collections::{BTreeMap, VecDeque};

pub use self::context::StartContext;
use self::{race::Race, record::LastingRecord, recording::Recording, ungated::Ungated};
use crate::{
    Effect, Entry, FirstContainer, GateOutcome, Note, PodName, RecordEvent, SandboxId, Start, Time,
    sandbox::Sandbox, sandboxes::Sandboxes, step::Step, wake_ups::WakeUps,
};

const MAX_ENDED: usize = 1000;
/// A usual start takes about ten. Of a longer one, the first half and the last half are kept.
const MAX_STEPS: usize = 32;

#[derive(Default)]
pub struct Starts {
    /// Oldest first.
    by_pod: BTreeMap<PodName, Vec<Tracked>>,
    ended: VecDeque<(PodName, SandboxId)>,
    pub ungated: Ungated,
    wake_ups: WakeUps,
    forgotten: u64,
    youngest_forgotten: Option<Time>,
    record: LastingRecord,
    /// The pods that this step has touched, and that may therefore be due a line in the record.
    touched: Vec<PodName>,
    /// When the runtime had last listed all sandboxes, as of the step before this one.
    listed_at: Option<Time>,
}

struct Tracked {
    start: Start,
    /// `None` once the sandbox has ended and been judged.
    race: Option<Box<Race>>,
    /// `None` once the record has all that there is to say.
    recording: Option<Box<Recording>>,
    is_checked_for_gate: bool,
}

impl Tracked {
    fn deadline(&self) -> Option<Time> {
        let race = self.race.as_ref().and_then(|it| it.deadline());
        let recording = self.recording.as_ref().and_then(|it| it.deadline());
        race.into_iter().chain(recording).min()
    }

    fn write_line_if_due(&mut self, record: &mut LastingRecord, step: &mut Step) {
        let Some(recording) = &mut self.recording else {
            return;
        };
        if let Some(lifetime) = recording.take_due_line(&self.start) {
            let line = Box::new((self.start.without_steps(), lifetime));
            record.write(RecordEvent::Sandbox(line), step);
        }
        if recording.is_complete(&self.start) {
            self.recording = None;
        }
    }

    fn owes_line_before(&self, time: Time) -> bool {
        self.start.created_at < time
            && (self.recording.as_ref()).is_some_and(|it| it.owes_first_line())
    }
}

impl Starts {
    pub fn of(&self, pod: &PodName) -> impl DoubleEndedIterator<Item = &Start> {
        (self.by_pod.get(pod).into_iter().flatten()).map(|it| &it.start)
    }

    pub fn all(&self) -> impl Iterator<Item = &Start> {
        self.by_pod.values().flatten().map(|it| &it.start)
    }

    /// How many ended sandboxes have been dropped.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    /// When the youngest of them was created.
    pub fn youngest_forgotten(&self) -> Option<Time> {
        self.youngest_forgotten
    }

    pub fn deadline(&self) -> Option<Time> {
        self.wake_ups.deadline()
    }

    pub fn apply_container(
        &mut self,
        pod: &PodName,
        id: &SandboxId,
        answer: Option<FirstContainer>,
        step: &mut Step,
    ) {
        step.pods_to_judge.insert(pod.clone());
        if let Some(race) = self.find(pod, Some(id)).and_then(|it| it.race.as_mut()) {
            race.apply_container(answer, step.now);
        }
    }

    pub fn apply_version(&mut self, pod: &PodName, version: Option<&str>, step: &mut Step) {
        step.pods_to_judge.insert(pod.clone());
        let all = self.by_pod.get_mut(pod).into_iter().flatten();
        for race in all.filter_map(|it| it.race.as_mut()) {
            race.apply_version(version, step.now);
        }
    }

    /// Turns the step's entries that a pod's owner should see into Kubernetes Events.
    pub fn warn_owners(&self, sandboxes: &Sandboxes, step: &mut Step) {
        for Entry {
            pod, sandbox, note, ..
        } in &step.journal
        {
            if let (Some(pod), Some(id)) = (pod, sandbox)
                && let Some(start) = self.of(pod).find(|it| it.sandbox == *id)
                && !self.repeats_refusal(start, note)
            {
                let warnings = warnings::about(start, note, sandboxes);
                step.effects.extend(warnings.into_iter().map(Effect::Warn));
            }
        }
    }

    /// Kubelet tries a refused pod again every ten seconds, and reports each failure itself.
    fn repeats_refusal(&self, start: &Start, note: &Note) -> bool {
        let is_refusal = |outcome: &GateOutcome| matches!(outcome, GateOutcome::Refused(_));
        let same_pod = self.of(&start.pod.name).filter(|it| it.pod == start.pod);
        matches!(note, Note::Released { outcome, .. } if is_refusal(outcome))
            && same_pod.flat_map(|it| &it.gate_outcome).any(is_refusal)
    }

    /// Files the step's entries under their sandboxes, and adds the record's lines that are then due.
    pub fn record(&mut self, step: &mut Step) {
        for entry in &step.journal {
            self.record.apply_note(&entry.note, entry.at);
            self.record_entry(entry);
        }
        while let Some(pod) = self.touched.pop() {
            let Some(all) = self.by_pod.get_mut(&pod) else {
                continue;
            };
            for tracked in &mut *all {
                tracked.write_line_if_due(&mut self.record, step);
            }
            let deadlines = all.iter().filter_map(Tracked::deadline);
            self.wake_ups.set(&pod, deadlines.min());
        }
        let all = || self.by_pod.values().flatten();
        (self.record).announce_if_due(|time| all().any(|it| it.owes_line_before(time)), step);
        self.forget_oldest();
    }

    pub fn close_record(&mut self, step: &mut Step) {
        for tracked in self.by_pod.values_mut().flatten() {
            tracked.recording.iter_mut().for_each(|it| it.hurry());
            tracked.write_line_if_due(&mut self.record, step);
        }
        self.record.announce_if_due(|_| false, step);
        self.record.write(RecordEvent::Stopping, step);
    }

    /// An entry that names no sandbox goes to its pod's youngest.
    fn record_entry(&mut self, entry: &Entry) {
        let Some(pod) = &entry.pod else { return };
        // The gate is reviewed after the starts, so it may have news of a pod that they left alone.
        if let Note::Released { .. } = entry.note {
            self.touched.push(pod.clone());
        }
        let Some(tracked) = self.find(pod, entry.sandbox.as_ref()) else {
            return;
        };
        if let Some(recording) = &mut tracked.recording {
            recording.apply_note(&entry.note, entry.at);
        }
        let start = &mut tracked.start;
        if let Note::Released { outcome, .. } = &entry.note {
            start.gate_outcome = Some(outcome.clone());
        }
        if start.steps.len() == MAX_STEPS {
            start.steps.remove(MAX_STEPS / 2);
            start.steps_left_out = start.steps_left_out.saturating_add(1);
        }
        start.steps.push((entry.at, entry.note.clone()));
    }

    fn find(&mut self, pod: &PodName, id: Option<&SandboxId>) -> Option<&mut Tracked> {
        let mut all = self.by_pod.get_mut(pod)?.iter_mut();
        all.rfind(|it| id.is_none_or(|id| it.start.sandbox == *id))
    }

    fn forget_oldest(&mut self) {
        while self.ended.len() > MAX_ENDED
            && let Some((pod, id)) = self.ended.pop_front()
            && let Some(all) = self.by_pod.get_mut(&pod)
        {
            let oldest = all.iter().find(|it| it.start.sandbox == id);
            let created_at = oldest.map(|it| it.start.created_at);
            self.youngest_forgotten = self.youngest_forgotten.max(created_at);
            all.retain(|it| it.start.sandbox != id);
            if all.is_empty() {
                self.by_pod.remove(&pod);
            }
            self.forgotten += 1;
        }
    }

    /// Looks again at the starts of the pods that this step has touched.
    pub fn follow(&mut self, node: &StartContext, step: &mut Step) {
        step.pods_to_judge.extend(self.wake_ups.take_due(step.now));
        for name in std::mem::take(&mut step.pods_to_judge) {
            let mut all = self.by_pod.remove(&name).unwrap_or_default();
            begin_starts(&name, &mut all, self.listed_at, node);
            all.retain_mut(|tracked| self.follow_one(&name, tracked, node, step));
            if all.is_empty() {
                self.wake_ups.set(&name, None);
            } else {
                self.touched.push(name.clone());
                self.by_pod.insert(name, all);
            }
        }
        self.listed_at = node.sandboxes.listed_at();
    }

    /// Says whether to keep the start.
    fn follow_one(
        &mut self,
        name: &PodName,
        tracked: &mut Tracked,
        node: &StartContext,
        step: &mut Step,
    ) -> bool {
        let start = &mut tracked.start;
        let sandbox = node
            .sandboxes
            .get(&start.sandbox)
            .filter(|it| it.pod().name == *name);
        // On the node's network there is no IP to be early or late.
        if sandbox.is_some_and(Sandbox::is_host_network) {
            return false;
        }
        if let Some(sandbox) =
            sandbox.filter(|it| !tracked.is_checked_for_gate && ungated::can_tell(it, node))
        {
            tracked.is_checked_for_gate = true;
            self.ungated.check(sandbox, node, step);
        }
        if let Some(recording) = &mut tracked.recording {
            recording.follow(sandbox, node.now);
        }
        if let Some(race) = &mut tracked.race {
            race.follow(start, sandbox, node, step);
            if sandbox.is_none() && start.verdict.is_some() {
                tracked.race = None;
                start.steps.shrink_to_fit();
                self.ended.push_back((name.clone(), start.sandbox.clone()));
            }
        }
        true
    }
}

/// Sandboxes that had stopped before they were first seen are left out: a node can have thousands.
fn begin_starts(
    name: &PodName,
    all: &mut Vec<Tracked>,
    unlisted_at: Option<Time>,
    node: &StartContext,
) {
    let ended = node
        .sandboxes
        .just_ended()
        .iter()
        .filter(|it| it.pod().name == *name);
    for sandbox in ended.chain(node.sandboxes.named(name)) {
        let has_race = !sandbox.is_stopped() && !sandbox.is_host_network();
        if has_race && all.iter().all(|it| it.start.sandbox != *sandbox.id()) {
            all.reserve_exact(1);
            all.push(Tracked {
                start: Start::new(
                    sandbox.id().clone(),
                    sandbox.pod().clone(),
                    sandbox.created_at(),
                    node.settings,
                ),
                race: Some(Box::new(Race::new(sandbox, unlisted_at, node))),
                recording: Some(Box::new(Recording::new(node.now))),
                is_checked_for_gate: false,
            });
            all.sort_by_key(|it| it.start.created_at);
        }
    }
}
