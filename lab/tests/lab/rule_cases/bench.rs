//! Pods, statuses and claims for the cases to start from.

use std::cell::Cell;

use anyhow::Result;
use lab::{
    BUSYBOX_IMAGE, CLAIM, Lab, NODE_NAME, Namespace, Pod, PodSpec, SANDBOX_CONDITION, merge,
};
use serde_json::{Value, json};

use crate::kubelet_writes::{ip_fields, patch_as_kubelet};

pub const EARLY: &[&str] = &["10.9.0.1", "fd00:9::1"];
pub const OLD: &[&str] = &["10.9.0.2", "fd00:9::2"];
pub const OTHER: &[&str] = &["10.9.0.3", "fd00:9::3"];
pub const NONE: &[&str] = &[];

/// A status in the making. By default a Pending pod that has no sandbox, container or IP.
#[derive(Clone)]
pub struct Status(pub Value);

impl Status {
    pub fn new() -> Self {
        let conditions = json!([{"type": SANDBOX_CONDITION}, {"type": "Ready", "status": "False"}]);
        let status = Self(json!({"phase": "Pending", "conditions": conditions}));
        status
            .sandbox("False", Some(1))
            .waiting("ContainerCreating")
    }

    /// `since` is the minute at which the condition last changed.
    pub fn sandbox(mut self, status: &str, since: Option<u8>) -> Self {
        let since = since.map(|minute| format!("2026-01-01T00:{minute:02}:00Z"));
        self.0["conditions"][0] =
            json!({"type": SANDBOX_CONDITION, "status": status, "lastTransitionTime": since});
        self
    }

    pub fn waiting(self, reason: &str) -> Self {
        self.container(json!({"state": {"waiting": {"reason": reason}}}))
    }

    pub fn started(self, restarts: u8, state: &str) -> Self {
        let id = format!("containerd://{restarts}");
        let container = json!({"containerID": id, "restartCount": restarts, "state": {state: {}}});
        self.container(container).with(json!({"phase": "Running"}))
    }

    fn container(self, mut container: Value) -> Self {
        merge(
            &mut container,
            &json!({"name": "main", "image": BUSYBOX_IMAGE}),
        );
        self.with(json!({"containerStatuses": [container]}))
    }

    pub fn ready(mut self) -> Self {
        self.0["conditions"][1]["status"] = "True".into();
        self
    }

    pub fn ips(self, ips: &[&str]) -> Self {
        self.with(ip_fields(ips))
    }

    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, &fields);
        self
    }
}

pub fn claim(reason: &str, ips: &[&str], progress: u8, keeps: u8) -> Value {
    let (ips, old) = (ips.join(","), OLD.join(","));
    let message = format!("sandbox=s ips={ips} replaced={old} progress={progress} keeps={keeps}");
    json!({"type": CLAIM, "status": "True", "reason": reason, "message": message})
}

/// Pods of the node whose status only the test writes.
pub struct Bench<'a> {
    pub lab: &'a Lab,
    pub pods: Namespace<'a>,
    pub count: Cell<u32>,
}

impl Bench<'_> {
    pub fn pod(&self, changes: Value, status: &Status, claim: &Value) -> Result<Pod> {
        let name = format!("pod-{}", self.count.replace(self.count.get() + 1));
        let on_node = PodSpec::new(&name).spec(json!({"nodeName": NODE_NAME}));
        self.pods.create(on_node.merge(changes))?;
        let mut status = status.0.clone();
        if let Some(conditions) = status["conditions"]
            .as_array_mut()
            .filter(|_| !claim.is_null())
        {
            conditions.insert(0, claim.clone());
        }
        let path = self.pods.path(&format!("pods/{name}/status"));
        self.lab
            .api()
            .patch(&path, &json!({"status": status}))
            .map(Pod)
    }

    pub fn claimed(&self, status: &Status, claim: &Value) -> Result<Pod> {
        self.pod(json!({}), status, claim)
    }

    /// Like kubelet, it replaces the whole status but for the claim.
    pub fn write(&self, pod: &Pod, status: &Status) -> Result<Pod> {
        let mut status = status.0.clone();
        let claim = self.pods.get(pod.name())?.condition(CLAIM).clone();
        if let Some(conditions) = status["conditions"]
            .as_array_mut()
            .filter(|_| !claim.is_null())
        {
            conditions.insert(0, claim);
        }
        status["$patch"] = "replace".into();
        patch_as_kubelet(self.lab, pod, &json!({"status": status}))
    }
}
