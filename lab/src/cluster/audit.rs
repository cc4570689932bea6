//! Who wrote what to which pod, according to the apiserver's audit log.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Lab, millis, parse_time};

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

impl Lab {
    /// Every patch and update of a pod so far, in order, but for dry runs.
    pub fn pod_writes(&self) -> Result<Vec<PodWrite>> {
        let log =
            fs::read_to_string(self.state.log("audit")).context("the lab has no audit log")?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        // The last line may be half written.
        let events = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|event| !text(&event["requestURI"]).contains("dryRun="));
        let writes = events.map(|mut event| PodWrite {
            user: text(&event["user"]["username"]),
            user_agent: text(&event["userAgent"]),
            namespace: text(&event["objectRef"]["namespace"]),
            name: text(&event["objectRef"]["name"]),
            subresource: text(&event["objectRef"]["subresource"]),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            outwaited_webhook: outwaited_webhook(&event),
            body: event["requestObject"].take(),
        });
        Ok(writes.collect())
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
