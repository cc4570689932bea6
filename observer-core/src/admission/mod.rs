//! The rules that change other people's writes to pods, as the webhook runs them.
//!
//! The chart also has each rule as a mutating admission policy, and one table of cases tests both
//! forms. A rule returns a JSON Patch for the new pod, which is empty if the write may stay as it
//! is.

mod annotations;
mod follow;
mod keep;
mod request;
mod strip;

use serde_json::Value;

pub use self::request::Request;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    KeepEarlyIp,
    FollowHostIp,
    StripAnnotations,
}

impl Rule {
    pub const ALL: [Self; 3] = [
        Self::KeepEarlyIp,
        Self::FollowHostIp,
        Self::StripAnnotations,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::KeepEarlyIp => "keep-early-ip",
            Self::FollowHostIp => "follow-host-ip",
            Self::StripAnnotations => "strip-annotations",
        }
    }

    pub fn patch(self, request: &Request) -> Vec<Value> {
        let patch = match self {
            Self::KeepEarlyIp => keep::answer_trial(request).or_else(|| keep::patch(request)),
            Self::FollowHostIp => follow::patch(request),
            Self::StripAnnotations => Some(strip::patch(request)),
        };
        patch.unwrap_or_default()
    }
}
