//! Keeps every version of every pod that a watch shows, with the time of its arrival.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::api::Connection;
use super::machine::sys;
use super::{Api, Pod, http, unpoisoned, wait_for};

#[derive(Clone, Debug)]
pub struct Version {
    pub at: SystemTime,
    pub pod: Pod,
    /// The last word on a pod that is gone.
    pub deleted: bool,
}

/// Follows the apiserver over restarts, until dropped.
pub struct PodRecorder(Arc<Mutex<Recording>>);

#[derive(Default)]
struct Recording {
    histories: BTreeMap<String, Vec<Version>>,
    socket: Option<TcpStream>,
    stopped: bool,
}

impl PodRecorder {
    /// Returns once the watch on `namespace` is open.
    pub fn start(api: &Api, namespace: &str) -> Result<Self> {
        let mut watch = Watch {
            api: api.clone(),
            path: format!("/api/v1/namespaces/{namespace}/pods?watch=true&resourceVersion="),
            resource_version: "0".into(),
            recording: Arc::default(),
        };
        let recorder = Self(watch.recording.clone());
        let mut connection = Ok(watch.open()?);
        thread::spawn(move || {
            sys::never_queue();
            while !unpoisoned(&watch.recording).stopped {
                if connection
                    .and_then(|connection| watch.follow(connection))
                    .is_err()
                {
                    thread::sleep(Duration::from_millis(50));
                }
                connection = watch.open();
            }
        });
        Ok(recorder)
    }

    /// Every version so far of the pods that bore `name`.
    pub fn history(&self, name: &str) -> Vec<Version> {
        unpoisoned(&self.0)
            .histories
            .get(name)
            .cloned()
            .unwrap_or_default()
    }

    /// The names of all pods seen so far.
    pub fn names(&self) -> Vec<String> {
        unpoisoned(&self.0).histories.keys().cloned().collect()
    }

    /// The first version so far that satisfies `wanted`.
    pub fn first(&self, name: &str, wanted: impl Fn(&Pod) -> bool) -> Option<Version> {
        let recording = unpoisoned(&self.0);
        recording
            .histories
            .get(name)?
            .iter()
            .find(|version| wanted(&version.pod))
            .cloned()
    }

    pub fn latest(&self, name: &str) -> Option<Version> {
        unpoisoned(&self.0).histories.get(name)?.last().cloned()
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
        let mut recording = unpoisoned(&self.0);
        recording.stopped = true;
        if let Some(socket) = &recording.socket {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Watch {
    api: Api,
    path: String,
    resource_version: String,
    recording: Arc<Mutex<Recording>>,
}

impl Watch {
    fn open(&self) -> Result<Connection> {
        let mut connection = self.api.connect()?;
        let path = format!("{}{}", self.path, self.resource_version);
        let status = connection.send(&http::request("GET", &path, None))?;
        ensure!(status == 200, "GET {path}: {status}");
        unpoisoned(&self.recording).socket = Some(connection.stream().sock.try_clone()?);
        Ok(connection)
    }

    fn follow(&mut self, mut connection: Connection) -> Result<()> {
        let mut pending = Vec::new();
        while let Some(piece) = connection.next_piece()? {
            let at = SystemTime::now();
            pending.extend(piece);
            while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                let event = serde_json::from_slice(&pending[..end])?;
                pending.drain(..=end);
                self.record(at, event)?;
            }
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
