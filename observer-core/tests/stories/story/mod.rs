//! A node whose questions wait until the story answers them. A sandbox's id is its pod's name,
//! followed by a digit if the pod has several.

mod kernel;
mod pod;
mod start;

use std::{collections::BTreeMap, time::Duration};

use observer_core::*;
use serde_json::{Value, json};

pub use kernel::*;
pub use pod::*;

pub const NOON: &str = "2000-01-01T12:00:00Z";
pub const X: &str = "10.0.0.7";
pub const Y: &str = "10.0.0.8";
pub const X6: &str = "fd00::7";
pub const BOTH: &str = "10.0.0.7,fd00::7";
pub const OTHERS: &str = "10.0.0.8,fd00::8";

pub struct Story {
    pub node: Node,
    pub now: Time,
    pub effects: Vec<Effect>,
    /// The sandboxes that the runtime lists, and whether each is ready.
    pub listed: Vec<(&'static str, bool)>,
    /// When the runtime says that it created them, if not at the very start.
    pub born: BTreeMap<String, Time>,
    version: u64,
    /// The pod `web` as the apiserver has it.
    stored: Value,
}

pub fn is_list(effect: &Effect) -> bool {
    matches!(effect, Effect::List(_))
}

pub fn is_inspection(effect: &Effect) -> bool {
    matches!(effect, Effect::Inspect { .. })
}

pub fn is_netns_reading(effect: &Effect) -> bool {
    matches!(effect, Effect::Read { .. })
}

pub fn is_write(effect: &Effect) -> bool {
    matches!(effect, Effect::Write(_))
}

impl Story {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn publishing(targets: &str) -> Self {
        Self::with(|it| it.targets = targets.parse().unwrap())
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut story = Self::unlisted(change);
        story.list();
        story
    }

    /// The runtime has yet to answer the first list.
    pub fn unlisted(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings {
            tier: Tier::Fentry,
            resync_interval: Duration::from_secs(3600),
            targets: "auto".parse().unwrap(),
            writes_after_set_up: false,
            primary_family: None,
            included_namespaces: Default::default(),
            excluded_namespaces: Default::default(),
            writes_per_second: 100,
            write_burst: 100,
            has_apiserver: true,
            expects_confinement: false,
            sends_events: true,
            gate: None,
        };
        change(&mut settings);
        let node = Node::new(settings, Time(0));
        let mut story = Self {
            node,
            now: Time(0),
            effects: Vec::new(),
            listed: Vec::new(),
            born: BTreeMap::new(),
            version: 0,
            stored: pod_json(&[]),
        };
        story.connect(true);
        story
    }

    pub fn step(&mut self, input: Input) {
        self.effects.extend(self.node.step(input, self.now));
    }

    pub fn connect(&mut self, early_identity: bool) {
        self.step(Input::Runtime(Some(Connection {
            description: "runtime".into(),
            early_identity,
        })));
    }

    pub fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        self.step(Input::Tick);
    }

    /// Removes the oldest effect that `pick` has a use for.
    pub fn take<T>(&mut self, pick: impl Fn(&Effect) -> Option<T>) -> Option<T> {
        let (index, picked) = self
            .effects
            .iter()
            .enumerate()
            .find_map(|(n, it)| Some((n, pick(it)?)))?;
        self.effects.remove(index);
        Some(picked)
    }

    pub fn asks(&mut self, is_it: impl Fn(&Effect) -> bool) -> bool {
        self.take(|it| is_it(it).then_some(())).is_some()
    }

    /// Wakes the node only when it has asked to be, and returns the milliseconds until the effect.
    pub fn sleep_until(&mut self, is_it: impl Fn(&Effect) -> bool) -> u128 {
        let began_at = self.now;
        while !self.effects.iter().any(&is_it) {
            self.now = self.now.max(self.node.deadline().expect("a deadline"));
            self.step(Input::Tick);
        }
        (self.now - began_at + Duration::from_micros(500)).as_millis()
    }

    pub fn events(&mut self, events: impl IntoIterator<Item = Event>) {
        self.step(Input::Kernel(Batch {
            events: events.into_iter().collect(),
            ..Batch::default()
        }));
    }

    /// Answers one question about the sandbox's netns, with the events drained after it.
    pub fn read_then_drain(
        &mut self,
        id: &str,
        contents: Contents,
        events: Vec<Event>,
    ) -> Option<()> {
        self.take(|it| {
            matches!(it, Effect::Read { sandbox, .. } if sandbox.as_str() == id).then_some(())
        })?;
        let reading = Some(Reading {
            sandbox: id.into(),
            at: self.now,
            contents,
        });
        self.step(Input::Kernel(Batch {
            events,
            reading,
            ..Batch::default()
        }));
        Some(())
    }

    /// Answers for as long as the sandbox's netns is asked about.
    pub fn read(&mut self, id: &str, contents: Contents) {
        while self
            .read_then_drain(id, contents.clone(), Vec::new())
            .is_some()
        {}
    }

    /// A CNI ADD, and then the plugin's addresses.
    pub fn open(&mut self, id: &str, ips: &str) {
        self.born.insert(id.into(), self.now);
        self.events([added_at(id, self.now)]);
        self.read(id, contents(id, "", ""));
        self.events(
            ips.split_terminator(',')
                .map(|ip| address(id, AddressChange::Added, ip)),
        );
    }

    /// Waits for the next question to the runtime, and answers with `listed`.
    pub fn list(&mut self) {
        self.sleep_until(is_list);
        let only = self.take(|it| match it {
            Effect::List(only) => Some(only.clone()),
            _ => None,
        });
        let only = only.unwrap();
        let line = |(n, &(id, ready)): (usize, &(&str, bool))| Listed {
            sandbox: id.into(),
            pod: pod_of(id),
            ready,
            created_at: Time(self.born.get(id).map_or(0, |it| it.0) + n as i64),
            attempt: 0,
        };
        let lines = self.listed.iter().enumerate().map(line);
        let lines = lines.filter(|line| only.as_ref().is_none_or(|only| *only == line.sandbox));
        self.step(Input::Listing(Some(lines.collect())));
    }

    pub fn inspect(&mut self, id: &str, answer: Inspected) {
        self.take(|it| {
            matches!(it, Effect::Inspect { sandbox, .. } if sandbox.as_str() == id).then_some(())
        })
        .expect("an inspection");
        self.step(Input::Inspection(id.into(), answer));
    }

    pub fn report(&mut self, id: &str, ips: &str) {
        let ips = addresses(ips).into_iter().collect();
        self.inspect(
            id,
            Inspected::Report(Report {
                host_network: false,
                ips,
                netns_path: Some(id.into()),
            }),
        );
    }

    /// The runtime lists the sandbox, and reports the IPs that its netns has.
    pub fn confirm(&mut self, id: &'static str, ips: &str) {
        self.listed.push((id, true));
        self.list();
        self.report(id, ips);
        self.read(id, contents(id, ips, ""));
    }

    pub fn del(&mut self, id: &str) {
        self.listed.retain(|(other, _)| *other != id);
        self.events([Event::Del(id.into())]);
    }

    /// What the socket's owners have changed to since this was last asked, like `+a 10.0.0.7` or `-a`.
    pub fn heard(&mut self) -> Vec<String> {
        let describe = |effect: &Effect| match effect {
            Effect::Upsert(_, record) => Some(format!("+{} {}", record.sandbox, record.ips)),
            Effect::Remove(_, record) => Some(format!("-{}", record.sandbox)),
            _ => None,
        };
        let mut heard: Vec<_> = std::iter::from_fn(|| self.take(describe)).collect();
        heard.dedup();
        heard
    }

    pub fn count(&self, is_wanted: impl Fn(&Note) -> bool) -> usize {
        let is_counted =
            |it: &&Effect| matches!(it, Effect::Journal(entry) if is_wanted(&entry.note));
        self.effects.iter().filter(is_counted).count()
    }

    /// A new version of the pod `web`.
    pub fn pod(&mut self, changes: &[Value]) {
        self.version += 10;
        self.pod_at(self.version, changes);
    }

    pub fn pod_at(&mut self, version: u64, changes: &[Value]) {
        let version = json!({"metadata": {"resourceVersion": version.to_string()}});
        let changes = [&[version], changes].concat();
        let pod = pod_json(&changes);
        if pod["metadata"]["name"] == "web" {
            self.stored = pod;
        }
        self.step(Input::Pod(parsed(&changes)));
    }

    pub fn neighbour(&mut self, changes: &[Value]) {
        let name = json!({"metadata": {"name": "neighbour", "uid": "neighbour"}});
        self.step(Input::Pod(parsed(&[&[name], changes].concat())));
    }

    pub fn write(&mut self) -> Option<Write> {
        self.take(|it| {
            if let Effect::Write(write) = it {
                Some(write.clone())
            } else {
                None
            }
        })
    }

    pub fn answer(&mut self, outcome: Outcome) {
        self.step(Input::Written(pod_of("web").name, outcome, None));
    }

    /// Answers the write with the pod that it leaves. The watch does not show that version.
    pub fn store(&mut self, write: &Write) {
        self.version += 10;
        self.stored["metadata"]["resourceVersion"] = self.version.to_string().into();
        let mut patch: json_patch::Patch = serde_json::from_value(write.json_patch(NOON)).unwrap();
        (patch.0).retain(|it| !matches!(it, json_patch::PatchOperation::Test(_)));
        json_patch::patch(&mut self.stored, &patch).expect("a valid patch");
        let stored = serde_json::from_value(self.stored.clone()).unwrap();
        self.step(Input::Written(
            pod_of("web").name,
            Outcome::Written,
            Some(stored),
        ));
    }

    /// Applies the write that is due, and returns the reason and message of the claim in it.
    pub fn apply_claim(&mut self) -> String {
        let write = self.write().expect("a write");
        self.store(&write);
        let patch = write.json_patch(NOON);
        let (reason, message) = match &patch.as_array().unwrap()[..] {
            [.., whole] if whole["value"].is_object() => {
                (&whole["value"]["reason"], &whole["value"]["message"])
            }
            [.., reason, message] => (&reason["value"], &message["value"]),
            _ => panic!("no claim in {patch}"),
        };
        let [reason, message] = [reason, message].map(|it| it.as_str().expect("a claim"));
        format!("{reason}: {message}")
    }

    /// Waits for the next trial of this kind, and answers it after so many milliseconds.
    pub fn answer_trial(&mut self, trial: Trial, has_passed: Option<bool>, millis: u64) {
        let is_it = |it: &Effect| matches!(it, Effect::Try(kind, _) if *kind == trial);
        self.sleep_until(is_it);
        assert!(self.asks(is_it));
        self.wait(millis);
        self.step(Input::Tried(trial, has_passed));
    }

    /// Applies the write that is due, and describes what it changes. A removal shows as `-`.
    pub fn apply(&mut self) -> String {
        let write = self.write().expect("a write");
        self.store(&write);
        let status = write.status.map(|ips| match &write.claim {
            Some(ClaimChange::Set(claim)) if !ips.is_empty() => {
                published(claim.sandbox.as_str(), &ips.join(","))
            }
            _ => format!("status={}", ips.join(",")),
        });
        let annotations = write.annotations.iter();
        let annotations =
            annotations.map(|(key, value)| format!("{key:?}={}", value.as_deref().unwrap_or("-")));
        status
            .into_iter()
            .chain(annotations)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

pub fn published(sandbox: &str, ips: &str) -> String {
    format!("status={ips} for {sandbox}")
}

pub const RETRACTED: &str = "status=";
