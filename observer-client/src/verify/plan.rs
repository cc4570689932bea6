//! What `verify` tells a client pod to do, and what the pod answers.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub const PORT: u16 = 8080;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub peers: Vec<Peer>,
    /// How long to go on dialling while the policy is not followed. With 0 there is one attempt.
    pub patience_ms: u64,
    /// This pod checks that the policies are enforced at all, so only its last round of dials
    /// counts.
    pub is_control: bool,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub ip: IpAddr,
    pub is_allowed: bool,
}

/// For how many milliseconds the dials to one peer went against the policy. It is 0 if the first
/// was right, and `None` if none was. A pod's termination message has one for each peer.
pub type WrongFor = Option<u64>;
