//! The daemon's pure parts, wired as in `crate::daemon` but with every queue in the model's hands.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{Sabotage, kernel::Kernel};
use crate::{
    kernel::Attribution,
    model::{Change, Observation, Outcome, PodName, Record, SandboxId, Time},
    publish::{self, Publisher, Settings, Write},
    tracker::{self, Request, Tracker},
};

pub struct Daemon {
    pub attribution: Attribution<Kernel>,
    tracker: Tracker,
    publisher: Publisher,
    sabotage: Option<Sabotage>,

    pub observations: VecDeque<Observation>,
    commands: VecDeque<Request>,
    pub questions: Vec<Request>,
    pub answers: Vec<tracker::Input>,
    pub writes: Vec<Write>,
    pub replies: Vec<(PodName, Outcome)>,

    /// What a subscriber knows, and all that it has been told since the world last looked.
    pub socket: BTreeMap<SandboxId, Arc<Record>>,
    pub upserts: Vec<Arc<Record>>,
    ended: BTreeSet<SandboxId>,
}

impl Daemon {
    pub fn start(mut kernel: Kernel, sabotage: Option<Sabotage>) -> Self {
        kernel.discard_events();
        let (now, sees_calls) = (kernel.now, kernel.sees_calls);
        let mut attribution = Attribution::new(kernel);
        attribution.sees_calls = sees_calls;
        Self {
            attribution,
            tracker: Tracker::new(Duration::from_secs(30), now),
            publisher: Publisher::new(Settings {
                targets: "status,calico".parse().unwrap(),
                primary_family: None,
                excluded_namespaces: Vec::new(),
                writes_per_second: 20,
                write_burst: 4,
            }),
            sabotage,
            observations: VecDeque::new(),
            commands: VecDeque::new(),
            questions: Vec::new(),
            answers: Vec::new(),
            writes: Vec::new(),
            replies: Vec::new(),
            socket: BTreeMap::new(),
            upserts: Vec::new(),
            ended: BTreeSet::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.attribution.source.now
    }

    /// One turn of the kernel thread; false if it found nothing to do. A real one either wakes
    /// when an event comes or knows that it has been busy since before.
    pub fn kernel_turn(&mut self) -> bool {
        let attribution = &mut self.attribution;
        attribution.idle_at = attribution
            .idle_at
            .min(attribution.source.oldest_event().unwrap_or(Time(i64::MAX)));
        let has_worked = attribution.work() || !self.commands.is_empty();
        for command in self.commands.drain(..) {
            match command {
                Request::Check {
                    sandbox,
                    netns_path,
                    settled,
                } => attribution.check(&sandbox, netns_path, settled),
                Request::Forget(sandbox) => attribution.forget(&sandbox),
                _ => unreachable!(),
            }
        }
        if !has_worked {
            attribution.idle_at = attribution.source.now;
        }
        self.observations.extend(attribution.observations.drain(..));
        has_worked
    }

    pub fn tick(&mut self) -> Result<()> {
        self.publish(publish::Input::Tick);
        self.track(tracker::Input::Tick)
    }

    pub fn track(&mut self, input: tracker::Input) -> Result<()> {
        if let tracker::Input::Kernel(Observation::Del(id) | Observation::NetnsGone(id)) = &input {
            self.ended.insert(id.clone());
        }
        match self.sabotage {
            Some(Sabotage::OneOwner) => self.tracker.forget_owners(),
            Some(Sabotage::EndedStaysEnded) => self.tracker.forget_ended(),
            _ => {}
        }
        for output in self.tracker.step(input, self.now()) {
            match output {
                tracker::Output::Change(change) => {
                    self.subscribe(&change)?;
                    self.publish(publish::Input::Tracked(change));
                }
                tracker::Output::Request(request @ (Request::List(_) | Request::Inspect(_))) => {
                    self.questions.push(request)
                }
                tracker::Output::Request(request) => self.commands.push_back(request),
                tracker::Output::Synced if self.sabotage != Some(Sabotage::Receipts) => {
                    self.publish(publish::Input::Synced)
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn publish(&mut self, input: publish::Input) {
        // A cancellation may come too late, so the model ignores them.
        for output in self.publisher.step(input, self.now()) {
            if let publish::Output::Write(write) = output {
                self.writes.push(write);
            }
        }
    }

    fn subscribe(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Upsert(record) => {
                let id = &record.sandbox;
                ensure!(!self.ended.contains(id), "{id} was revived");
                self.socket.remove(id);
                let has_owner = |ip| self.socket.values().any(|other| other.ips.contains(ip));
                ensure!(
                    !record.ips.iter().any(has_owner),
                    "one of {} has two owners",
                    record.ips
                );
                self.socket.insert(id.clone(), record.clone());
                self.upserts.push(record.clone());
            }
            Change::Remove(record) => ensure!(
                self.socket.remove(&record.sandbox).as_ref() == Some(record),
                "a stray removal"
            ),
            Change::Opened(_) | Change::Abandoned(_) => {}
        }
        Ok(())
    }

    pub fn footprint(&self) -> usize {
        self.attribution
            .footprint()
            .max(self.tracker.footprint())
            .max(self.publisher.footprint())
    }
}
