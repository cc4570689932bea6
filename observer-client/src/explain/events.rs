//! The Events about a pod's IP and its sandbox. They outlive the daemon, and for a while the pod.

use std::fmt;

use kube::api::ListParams;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    apiserver::ApiError,
    cluster::{Cluster, core_path, text},
};

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub time: String,
    pub reason: String,
    pub message: String,
    pub count: u64,
    /// The pod's UID. For a mirror pod, this is the static pod's UID.
    #[serde(skip)]
    pub(super) uid: String,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Anybody in the namespace can write an Event, so terminal escape codes are removed.
        let line = format!("{} {}: {}", self.time, self.reason, self.message);
        f.write_str(&line.replace(char::is_control, " "))?;
        match self.count {
            0 | 1 => Ok(()),
            count => write!(f, " ({count} times)"),
        }
    }
}

/// The warnings about the IPs and sandboxes of the pods whose names pass `is_wanted`, oldest first.
pub async fn about_pods(
    cluster: &Cluster,
    namespace: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Event>, ApiError> {
    let params = ListParams::default().fields("involvedObject.kind=Pod,type=Warning");
    let path = core_path(Some(namespace), "events");
    let all: Vec<Value> = cluster.list(&path, params).await?;
    let wanted = all.iter().filter(|event| {
        let is_ours = event["source"]["component"] == "podip-observer";
        (is_ours || event["reason"] == "FailedCreatePodSandBox")
            && is_wanted(text(&event["involvedObject"]["name"]))
    });
    let mut events = Vec::from_iter(wanted.map(|event| Event {
        time: text(&event["lastTimestamp"]).into(),
        reason: text(&event["reason"]).into(),
        message: text(&event["message"]).into(),
        count: event["count"].as_u64().unwrap_or(1),
        uid: text(&event["involvedObject"]["uid"]).into(),
    }));
    events.sort_by(|one, other| one.time.cmp(&other.time));
    Ok(events)
}
