//! Each sandbox's share of the journal, and the verdict on its start. Ended sandboxes are kept
//! until there are too many.

mod app;
mod blame;
mod race;
mod warnings;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use self::race::Race;
pub use self::warnings::Warnings;
use crate::{
    App, Entry, Node, Note, PodName, SandboxId, Start, Time, sandboxes::Sandbox, step::Step,
};

const MAX_ENDED: usize = 1000;
/// A usual start takes about ten. Half of these are kept for the latest.
const MAX_STEPS: usize = 32;

#[derive(Default)]
pub struct Starts {
    /// Oldest first.
    by_pod: BTreeMap<PodName, Vec<Tracked>>,
    ended: VecDeque<(PodName, SandboxId)>,
    wake_ups: BTreeSet<(Time, PodName)>,
    /// How many ended sandboxes have been dropped.
    pub forgotten: u64,
}

struct Tracked {
    start: Start,
    /// `None` once the sandbox has ended and been judged.
    race: Option<Box<Race>>,
}

impl Starts {
    pub fn of(&self, pod: &PodName) -> impl DoubleEndedIterator<Item = &Start> {
        (self.by_pod.get(pod).into_iter().flatten()).map(|it| &it.start)
    }

    pub fn all(&self) -> impl Iterator<Item = &Start> {
        self.by_pod.values().flatten().map(|it| &it.start)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.wake_ups.first().map(|(time, _)| *time)
    }

    /// Since when the apiserver has shown the sandbox's IPs, if it does now.
    pub fn published_since(&self, pod: &PodName, id: &SandboxId) -> Option<Time> {
        let tracked = self
            .by_pod
            .get(pod)?
            .iter()
            .find(|it| it.start.sandbox == *id);
        tracked?.race.as_ref()?.published_since()
    }

    pub fn found_app(&mut self, pod: &PodName, id: &SandboxId, app: Option<App>, step: &mut Step) {
        step.touched.insert(pod.clone());
        if let Some(race) = self.find(pod, Some(id)).and_then(|it| it.race.as_mut()) {
            race.app.answered(app, step.now);
        }
    }

    /// An entry that names no sandbox goes to its pod's youngest.
    pub fn record(&mut self, entry: &Entry) {
        let tracked = (entry.pod.as_ref()).and_then(|pod| self.find(pod, entry.sandbox.as_ref()));
        let Some(Tracked { start, .. }) = tracked else {
            return;
        };
        if let Note::Released { passage, .. } = &entry.note {
            start.passage = Some(passage.clone());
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
            all.retain(|it| it.start.sandbox != id);
            if all.is_empty() {
                self.by_pod.remove(&pod);
            }
            self.forgotten += 1;
        }
    }
}

impl Node {
    /// Looks again at the starts of the pods that this step has touched.
    pub(crate) fn follow_starts(&mut self, step: &mut Step) {
        let woken = (self.starts.wake_ups).extract_if(.., |(time, _)| *time <= step.now);
        step.touched.extend(woken.map(|(_, name)| name));
        for name in std::mem::take(&mut step.touched) {
            let mut all = self.starts.by_pod.remove(&name).unwrap_or_default();
            self.begin_starts(&name, &mut all, step);
            all.retain_mut(|Tracked { start, race }| {
                let sandbox = self.sandboxes.all.get(&start.sandbox);
                let sandbox = sandbox.filter(|it| it.pod.name == name);
                // On the node's network there is no IP to be early or late.
                if sandbox.is_some_and(Sandbox::is_host_network) {
                    return false;
                }
                if let Some(running) = race {
                    let wake_up = running.follow(start, sandbox, self, step);
                    (self.starts.wake_ups).extend(wake_up.map(|time| (time, name.clone())));
                    if sandbox.is_none() && start.verdict.is_some() {
                        *race = None;
                        start.steps.shrink_to_fit();
                        (self.starts.ended).push_back((name.clone(), start.sandbox.clone()));
                    }
                }
                true
            });
            if !all.is_empty() {
                self.starts.by_pod.insert(name, all);
            }
        }
        self.starts.forget_oldest();
    }

    /// Sandboxes that had stopped before they were first seen are left out: a node can have thousands.
    fn begin_starts(&self, name: &PodName, all: &mut Vec<Tracked>, step: &Step) {
        let ended = step.ended.iter().filter(|it| it.pod.name == *name);
        for sandbox in ended.chain(self.sandboxes.named(name)) {
            let has_race = !sandbox.is_stopped() && !sandbox.is_host_network();
            if has_race && all.iter().all(|it| it.start.sandbox != sandbox.id) {
                let start = Start {
                    sandbox: sandbox.id.clone(),
                    pod: sandbox.pod.clone(),
                    born: sandbox.born,
                    ..Start::default()
                };
                let race = Some(Box::new(Race::new(sandbox, self)));
                all.reserve_exact(1);
                all.push(Tracked { start, race });
                all.sort_by_key(|it| it.start.born);
            }
        }
    }
}
