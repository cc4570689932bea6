//! The fields of an admission request that the rules read.

use serde::Deserialize;

use super::annotations::Annotations;
use crate::model::status::Status;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    user_info: User,
    pub(super) dry_run: bool,
    pub(super) object: Object,
    /// `None` when a pod is created.
    pub(super) old_object: Option<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    groups: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Object {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    pub(super) annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) host_network: bool,
}

impl Request {
    /// The pod's old status, if this request is an update by kubelet.
    pub(super) fn status_before_kubelet(&self) -> Option<&Status> {
        let is_kubelet = self.user_info.groups.iter().any(|it| it == "system:nodes");
        let old = self.old_object.as_ref().filter(|_| is_kubelet)?;
        Some(&old.status)
    }
}
