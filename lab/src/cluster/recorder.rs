//! Keeps every version of every pod that a watch shows, with the time of its arrival.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use machine::sys;
use serde_json::Value;
use ureq::Body;

use super::{Api, Pod, unpoisoned, wait_for};

#[derive(Clone, Debug)]
pub struct Version {
    pub at: SystemTime,
    pub pod: Pod,
    /// The last word on a pod that is gone.
    pub deleted: bool,
}

/// Follows the apiserver over restarts, until dropped.
pub struct PodRecorder {
    recording: Arc<Mutex<Recording>>,
    api: Api,
}

#[derive(Default)]
struct Recording {
    histories: BTreeMap<String, Vec<Version>>,
    stopped: bool,
}

impl PodRecorder {
    /// Returns once the watch on `namespace` is open.
    pub fn start(api: &Api, namespace: &str) -> Result<Self> {
        let mut watch = Watch {
            api: api.separate(),
            path: format!("/api/v1/namespaces/{namespace}/pods?watch=true&resourceVersion="),
            resource_version: "0".into(),
            recording: Arc::default(),
        };
        let recorder = Self {
            recording: watch.recording.clone(),
            api: watch.api.clone(),
        };
        let mut events = Ok(watch.open()?);
        thread::spawn(move || {
            sys::never_queue();
            while !unpoisoned(&watch.recording).stopped {
                if events.and_then(|events| watch.follow(events)).is_err() {
                    thread::sleep(Duration::from_millis(50));
                }
                events = watch.open();
            }
        });
        Ok(recorder)
    }

    /// Every version so far of the pods that bore `name`.
    pub fn history(&self, name: &str) -> Vec<Version> {
        unpoisoned(&self.recording)
            .histories
            .get(name)
            .cloned()
            .unwrap_or_default()
    }

    /// The names of all pods seen so far.
    pub fn names(&self) -> Vec<String> {
        unpoisoned(&self.recording)
            .histories
            .keys()
            .cloned()
            .collect()
    }

    /// The first version so far that satisfies `wanted`.
    pub fn first(&self, name: &str, wanted: impl Fn(&Pod) -> bool) -> Option<Version> {
        let recording = unpoisoned(&self.recording);
        recording
            .histories
            .get(name)?
            .iter()
            .find(|version| wanted(&version.pod))
            .cloned()
    }

    pub fn latest(&self, name: &str) -> Option<Version> {
        unpoisoned(&self.recording)
            .histories
            .get(name)?
            .last()
            .cloned()
    }

    /// Waits for the first version, past or future, that satisfies `wanted`.
    pub fn wait_first(
        &self,
        name: &str,
        what: &str,
        wanted: impl Fn(&Pod) -> bool,
    ) -> Result<Version> {
        wait_for(&format!("pod {name} to {what}"), || {
            Ok(self.first(name, &wanted))
        })
    }

    /// Waits until the pod exists and its latest version satisfies `wanted`.
    pub fn wait_latest(
        &self,
        name: &str,
        what: &str,
        wanted: impl Fn(&Pod) -> bool,
    ) -> Result<Version> {
        wait_for(&format!("pod {name} to {what}"), || {
            Ok(self
                .latest(name)
                .filter(|version| !version.deleted && wanted(&version.pod)))
        })
    }
}

impl Drop for PodRecorder {
    fn drop(&mut self) {
        unpoisoned(&self.recording).stopped = true;
        self.api.hang_up();
    }
}

struct Watch {
    api: Api,
    path: String,
    resource_version: String,
    recording: Arc<Mutex<Recording>>,
}

impl Watch {
    fn open(&self) -> Result<Body> {
        let path = format!("{}{}", self.path, self.resource_version);
        self.api.open("GET", &path, None)
    }

    fn follow(&mut self, events: Body) -> Result<()> {
        for line in BufReader::with_capacity(1 << 16, events.into_reader()).lines() {
            let at = SystemTime::now();
            self.record(at, serde_json::from_str(&line?)?)?;
        }
        Ok(())
    }

    fn record(&mut self, at: SystemTime, mut event: Value) -> Result<()> {
        let pod = Pod(event["object"].take());
        // An error, such as an expired version, has none. The next watch then starts afresh.
        self.resource_version = pod["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or("0")
            .into();
        ensure!(
            event["type"] != "ERROR",
            "the watch failed: {}",
            pod["message"]
        );
        let mut recording = unpoisoned(&self.recording);
        let history = recording
            .histories
            .entry(pod.name().to_owned())
            .or_default();
        history.push(Version {
            at,
            pod,
            deleted: event["type"] == "DELETED",
        });
        Ok(())
    }
}
