//! The rules that change other people's writes to pods, as the webhook runs them.
//!
//! The chart has each as a mutating policy too, and one table of cases judges both forms. A rule
//! returns a JSON Patch for the new pod, which is empty if the write may stay as it is.

mod annotations;
mod follow;
mod keep;
mod strip;

use serde::Deserialize;
use serde_json::Value;

use crate::model::status::Status;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    KeepEarlyIp,
    FollowHostIp,
    StripAnnotations,
}

/// What the rules read of an admission request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    user_info: User,
    dry_run: bool,
    object: Object,
    /// `None` when a pod is created.
    old_object: Option<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    groups: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: annotations::Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
}

impl Request {
    /// The old status, if this is kubelet's write of a new one.
    fn status_before_kubelet(&self) -> Option<&Status> {
        let is_kubelet = self.user_info.groups.iter().any(|it| it == "system:nodes");
        let old = self.old_object.as_ref().filter(|_| is_kubelet)?;
        Some(&old.status)
    }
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
