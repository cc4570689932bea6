//! One call on the gate's socket: a line of JSON each way, and a second reply for a pod that waits
//! for its peers. During an upgrade, the plugin can be of the release before or after the daemon's.

use std::{net::IpAddr, time::Duration};

use observer_core::{GateCall, PodName, PodRef, SandboxAnnotations, Time};
use serde::{Deserialize, Serialize};

pub const MAX_LINE: u64 = 16 << 10;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub sandbox: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub netns_path: String,
    pub ips: Vec<IpAddr>,
    /// The key stays `marks`, which the plugin that an earlier release left on the node sends.
    #[serde(rename = "marks")]
    pub annotations: SandboxAnnotations,
    /// On `CLOCK_MONOTONIC`, so that time spent in the socket's backlog counts.
    pub started_at_nanos: i64,
    pub timeout: Duration,
    pub fails_closed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// `None` lets the sandbox go on.
    pub refusal: Option<String>,
    /// The sandbox may go on, but another reply follows within this time, and should be waited for.
    pub next_within: Option<Duration>,
}

impl From<&Request> for GateCall {
    fn from(request: &Request) -> Self {
        Self {
            sandbox: request.sandbox.as_str().into(),
            pod: PodRef {
                name: PodName::new(&request.namespace, &request.name),
                uid: request.uid.as_str().into(),
            },
            netns_path: request.netns_path.as_str().into(),
            ips: request.ips.iter().copied().collect(),
            annotations: request.annotations,
            at: Time(request.started_at_nanos),
            timeout: request.timeout,
            fails_closed: request.fails_closed,
        }
    }
}

pub fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
