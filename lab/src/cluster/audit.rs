//! Who wrote what to which pod, according to the apiserver's audit log.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Lab, millis, parse_time, unpoisoned};

/// One attempt to write to a pod.
#[derive(Clone, Debug)]
pub struct PodWrite {
    pub user: String,
    pub user_agent: String,
    pub namespace: String,
    pub name: String,
    /// `status`, or empty for the pod itself.
    pub subresource: String,
    /// The HTTP status of the answer.
    pub code: u64,
    pub body: Value,
    /// The apiserver gave up on a webhook, and went on without it.
    pub outwaited_webhook: bool,
}

impl PodWrite {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut event: Value = serde_json::from_slice(line).ok()?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        (!text(&event["requestURI"]).contains("dryRun=")).then(|| Self {
            user: text(&event["user"]["username"]),
            user_agent: text(&event["userAgent"]),
            namespace: text(&event["objectRef"]["namespace"]),
            name: text(&event["objectRef"]["name"]),
            subresource: text(&event["objectRef"]["subresource"]),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            outwaited_webhook: outwaited_webhook(&event),
            body: event["requestObject"].take(),
        })
    }

    pub fn is_by_daemon(&self) -> bool {
        self.user_agent.starts_with("podip-observer")
    }
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{
            "level": "Request",
            "verbs": ["patch", "update"],
            "resources": [{"group": "", "resources": ["pods", "pods/status"]}],
        }],
    })
}

/// What has been read of the log. Tests poll it, and it grows to many megabytes.
pub(super) struct AuditLog {
    bytes_read: u64,
    writes: Vec<PodWrite>,
}

impl AuditLog {
    /// Leaves out what the earlier users of a running lab have written.
    pub(super) fn from_now_on(path: &Path) -> Self {
        Self {
            bytes_read: fs::metadata(path).map_or(0, |file| file.len()),
            writes: Vec::new(),
        }
    }

    fn catch_up(&mut self, path: &Path) -> Result<()> {
        let mut file = File::open(path).context("the lab has no audit log")?;
        let mut added = Vec::new();
        file.seek(SeekFrom::Start(self.bytes_read))?;
        file.read_to_end(&mut added)?;
        // The last line may be half written.
        let lines = added.split_inclusive(|byte| *byte == b'\n');
        for line in lines.filter(|line| line.ends_with(b"\n")) {
            self.bytes_read += line.len() as u64;
            self.writes.extend(PodWrite::parse(line));
        }
        Ok(())
    }
}

impl Lab {
    /// Every patch and update of a pod since this process got the lab, in order, but for dry runs.
    pub fn pod_writes(&self) -> Result<Vec<PodWrite>> {
        let mut log = unpoisoned(&self.audit);
        log.catch_up(&self.state.log("audit"))?;
        Ok(log.writes.clone())
    }
}

fn outwaited_webhook(event: &Value) -> bool {
    let time = |field| parse_time(&event[field]).ok();
    let times = time("requestReceivedTimestamp").zip(time("stageTimestamp"));
    event["annotations"]
        .to_string()
        .contains("failed-open.mutation.webhook")
        && times.is_some_and(|(received, answered)| millis(received, answered) > 900.0)
}
