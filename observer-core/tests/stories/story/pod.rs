//! A pod as the apiserver has it, put together from small changes.

use std::sync::Arc;

use observer_core::Pod;
use serde_json::{Value, json};

use super::NOON;

pub fn status(ips: &str) -> Value {
    let list = Value::from_iter(ips.split(',').map(|ip| json!({"ip": ip})));
    json!({"status": {"podIP": list[0]["ip"], "podIPs": list}})
}

pub fn phase(phase: &str) -> Value {
    json!({"status": {"phase": phase}})
}

pub fn kubelet_has_sandbox(has: bool) -> Value {
    let status = if has { "True" } else { "False" };
    json!({"status": {"conditions": [{"type": "PodReadyToStartContainers", "status": status}]}})
}

pub fn started() -> Value {
    json!({"status": {"containerStatuses": [{"containerID": "containerd://1"}]}})
}

pub fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

pub fn receipt(sandbox: &str, ips: &str) -> Value {
    json!({"metadata": {"annotations": {"podip-observer/sandbox-id": sandbox, "podip-observer/pod-ips": ips}}})
}

/// A claim with all its keeps, on a pod whose containers have not started.
pub fn claim(sandbox: &str, ips: &str) -> Value {
    claim_with_keeps(sandbox, ips, 3)
}

pub fn claim_with_keeps(sandbox: &str, ips: &str, keeps: u8) -> Value {
    let message = format!("sandbox={sandbox} ips={ips} replaced= progress=0 keeps={keeps}");
    claim_saying(&message)
}

pub fn claim_saying(message: &str) -> Value {
    json!({"status": {"conditions": [{"type": "podip-observer/Published", "message": message}]}})
}

pub fn merge(target: &mut Value, change: &Value) {
    match (target, change) {
        (target, Value::Object(fields)) => {
            for (name, value) in fields {
                merge(&mut target[name], value);
            }
        }
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (target, _) => target.clone_from(change),
    }
}

/// The pod `web`: Pending on an IPv4 node, but for the changes.
pub fn pod_json(changes: &[Value]) -> Value {
    let mut pod = json!({
        "metadata": {"namespace": "default", "name": "web", "uid": "web"},
        "status": {"phase": "Pending", "hostIP": "192.0.2.1"},
    });
    changes.iter().for_each(|change| merge(&mut pod, change));
    pod
}

pub fn parsed(changes: &[Value]) -> Arc<Pod> {
    serde_json::from_value(pod_json(changes)).unwrap()
}

pub fn host_network() -> Value {
    json!({"spec": {"hostNetwork": true}})
}

pub fn ready() -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
}

pub fn deleting() -> Value {
    json!({"metadata": {"deletionTimestamp": NOON}})
}

pub fn opted_out() -> Value {
    annotation("podip-observer/publish", "false")
}
