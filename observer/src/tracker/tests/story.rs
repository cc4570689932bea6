//! Tells a tracker what happens, step by step.

use crate::model::{PodName, Record, Tier};
use crate::tracker::*;

/// A tracker, a clock, and all that the tracker has said.
pub struct Story {
    pub tracker: Tracker,
    pub now: Time,
    pub outputs: Vec<Output>,
}

pub fn pod(name: &str) -> PodRef {
    PodRef {
        name: PodName::new("default", name),
        uid: format!("uid-{name}").into(),
    }
}

pub fn report(name: &str, ips: &[&str], born: Time) -> Report {
    let ips = Ips::parse(ips.iter().copied()).unwrap();
    Report {
        pod: pod(name),
        host_network: false,
        ips,
        netns_path: Some("/netns".into()),
        born,
    }
}

impl Story {
    pub fn unsynced() -> Self {
        let now = Time(1_000_000_000_000);
        Self {
            tracker: Tracker::new(Duration::from_secs(30), now),
            now,
            outputs: Vec::new(),
        }
    }

    /// An empty node that has been quiet for a while.
    pub fn new() -> Self {
        let mut story = Self::unsynced();
        story.list(&[]);
        story.wait(25_000);
        story.list(&[]);
        story.outputs.clear();
        story
    }

    pub fn step(&mut self, input: Input) {
        self.wait(1);
        self.outputs.extend(self.tracker.step(input, self.now));
    }

    pub fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    pub fn see(&mut self, observation: Observation) {
        self.step(Input::Kernel(observation));
    }

    pub fn add(&mut self, id: &str, name: &str) {
        self.see(Observation::Add {
            sandbox: id.into(),
            pod: pod(name),
            netns_path: "/netns".into(),
            at: self.now,
        });
    }

    pub fn assign(&mut self, id: &str, ip: &str) {
        self.see(Observation::Assigned {
            sandbox: id.into(),
            ip: ip.parse().unwrap(),
            at: self.now,
            tier: Tier::Fentry,
        });
    }

    pub fn read(&mut self, id: &str, ips: &[&str]) {
        let ips = ips.iter().map(|ip| ip.parse().unwrap()).collect();
        self.see(Observation::Read {
            sandbox: id.into(),
            ips,
            at: self.now,
            lag: Duration::ZERO,
        });
    }

    /// Waits until the tracker asks for a list.
    pub fn ask(&mut self) {
        if let Some(deadline) = self.tracker.deadline() {
            self.now = self.now.max(deadline);
            self.step(Input::Tick);
        }
    }

    pub fn list(&mut self, lines: &[(&str, bool)]) {
        self.ask();
        self.step(Input::Listing(Some(
            lines
                .iter()
                .map(|&(id, ready)| Listed {
                    sandbox: id.into(),
                    ready,
                })
                .collect(),
        )));
    }

    pub fn answer(&mut self, id: &str, report: Report) {
        self.step(Input::Inspection {
            sandbox: id.into(),
            answer: Answer::Ready(report),
        });
    }

    /// A sandbox whose pod has its name, from ADD to confirmation.
    pub fn start(&mut self, id: &str, ip: &str) {
        let born = self.now;
        self.add(id, id);
        self.assign(id, ip);
        self.list(&[(id, true)]);
        self.answer(id, report(id, &[ip], born));
    }

    /// What a subscriber has heard, like `+a 10.0.0.7` and `-a`.
    pub fn heard(&self) -> Vec<String> {
        let told = self.outputs.iter().filter_map(|output| match output {
            Output::Change(Change::Upsert(record)) => {
                Some(format!("+{} {}", record.sandbox, record.ips))
            }
            Output::Change(Change::Remove(record)) => Some(format!("-{}", record.sandbox)),
            _ => None,
        });
        let mut heard: Vec<_> = told.collect();
        heard.dedup();
        heard
    }

    pub fn record(&self, id: &str) -> Option<&Record> {
        self.tracker.sandboxes.get(&id.into())?.announced.as_deref()
    }

    pub fn disagreements(&self) -> usize {
        self.outputs
            .iter()
            .filter(|output| matches!(output, Output::Disagreement { .. }))
            .count()
    }
}
