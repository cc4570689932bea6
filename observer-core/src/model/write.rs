//! A write to one pod, and the conditional JSON Patch that carries it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Map, Value, json};

use crate::{Ips, Key, Pod, SandboxId};

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// The version that this was planned from.
    pub pod: Arc<Pod>,
    /// The sandbox whose IPs this publishes, if any.
    pub sandbox: Option<SandboxId>,
    pub published: Ips,
    /// `None` leaves the status IPs alone; an empty list clears them.
    pub status: Option<Vec<String>>,
    /// For a status that has none yet; empty otherwise.
    pub host_ips: Vec<String>,
    /// `None` removes a key.
    pub annotations: BTreeMap<Key, Option<String>>,
    /// A Calico or AWS key names other IPs, and is not ours to change.
    pub leaves_wrong_key: bool,
}

impl Write {
    pub(crate) fn nothing(pod: &Arc<Pod>) -> Self {
        Self {
            pod: pod.clone(),
            sandbox: None,
            published: Ips::default(),
            status: None,
            host_ips: Vec::new(),
            annotations: BTreeMap::new(),
            leaves_wrong_key: false,
        }
    }

    pub(crate) fn annotate(&mut self, key: Key, value: Option<&str>) {
        if self.pod.annotation(key) == value {
            self.annotations.remove(&key);
        } else {
            self.annotations.insert(key, value.map(str::to_owned));
        }
    }

    pub(crate) fn unless_empty(self) -> Option<Self> {
        (self.status.is_some() || !self.annotations.is_empty()).then_some(self)
    }

    /// Whether this takes an IP back and publishes none.
    pub fn is_retraction(&self) -> bool {
        self.sandbox.is_none() && self.annotations.contains_key(&Key::PodIps)
    }

    /// The pod as it is after this write.
    pub(crate) fn applied(&self, resource_version: String) -> Pod {
        let mut pod = Pod {
            resource_version,
            ..Pod::clone(&self.pod)
        };
        if let Some(ips) = &self.status {
            pod.status_ips.clone_from(ips);
        }
        pod.host_ips.extend_from_slice(&self.host_ips);
        for (&key, value) in &self.annotations {
            match value {
                Some(value) => pod.annotations.insert(key, value.clone()),
                None => pod.annotations.remove(&key),
            };
        }
        pod
    }

    /// Tests everything that the plan rested on, then changes it. The apiserver takes `null` as a
    /// test for an absent field.
    pub fn json_patch(&self) -> Value {
        let pod = &self.pod;
        let planned_ips = Some(&pod.status_ips[..])
            .filter(|ips| !ips.is_empty())
            .map(pod_ips);
        let mut patch = vec![
            op("test", "/metadata/uid", json!(*pod.uid)),
            op(
                "test",
                "/metadata/deletionTimestamp",
                json!(pod.deletion_timestamp),
            ),
            op("test", "/status/phase", json!(pod.raw_phase)),
            op("test", "/status/podIPs", json!(planned_ips)),
        ];

        if pod.annotations.is_empty() && !pod.has_other_annotations {
            patch.push(op("test", "/metadata/annotations", Value::Null));
            patch.push(op("add", "/metadata/annotations", Map::new().into()));
        } else {
            let receipt = [Key::PodIps, Key::SandboxId];
            let others = self
                .annotations
                .keys()
                .copied()
                .filter(|key| !receipt.contains(key));
            let tested = receipt.into_iter().chain(others);
            patch.extend(tested.map(|key| op("test", &path_of(key), json!(pod.annotation(key)))));
        }
        patch.extend(self.annotations.iter().map(|(&key, value)| match value {
            Some(value) => op("add", &path_of(key), json!(value)),
            None => remove(&path_of(key)),
        }));

        match self.status.as_deref() {
            None => {}
            Some([]) => patch.extend([remove("/status/podIP"), remove("/status/podIPs")]),
            Some(ips @ [primary, ..]) => patch.extend([
                op("add", "/status/podIP", json!(primary)),
                op("add", "/status/podIPs", pod_ips(ips)),
            ]),
        }
        if let ips @ [primary, ..] = &self.host_ips[..] {
            patch.push(op("add", "/status/hostIP", json!(primary)));
            patch.push(op("add", "/status/hostIPs", pod_ips(ips)));
        }
        patch.into()
    }
}

fn op(op: &str, path: &str, value: Value) -> Value {
    json!({"op": op, "path": path, "value": value})
}

fn remove(path: &str) -> Value {
    json!({"op": "remove", "path": path})
}

fn path_of(key: Key) -> String {
    format!("/metadata/annotations/{}", key.name().replace('/', "~1"))
}

fn pod_ips(ips: &[String]) -> Value {
    ips.iter().map(|ip| json!({"ip": ip})).collect()
}
