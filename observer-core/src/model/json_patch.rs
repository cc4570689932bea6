//! The operations of a JSON Patch on a pod.

use serde_json::{Value, json};

use super::{Claim, Key};

/// The apiserver takes `null` as a test for an absent field.
pub fn test(path: &str, value: Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

pub fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

pub fn remove(path: &str) -> Value {
    json!({"op": "remove", "path": path})
}

pub fn annotation_path(key: Key) -> String {
    format!("/metadata/annotations/{}", key.name().replace('/', "~1"))
}

pub fn condition_path(index: usize, field: &str) -> String {
    format!("/status/conditions/{index}/{field}")
}

pub fn ip_list(ips: &[impl AsRef<str>]) -> Value {
    ips.iter().map(|ip| json!({"ip": ip.as_ref()})).collect()
}

/// Empty `ips` remove the fields, which fails unless the status has them.
pub fn set_pod_ips(ips: &[impl AsRef<str>]) -> [Value; 2] {
    match ips.first() {
        None => [remove("/status/podIP"), remove("/status/podIPs")],
        Some(primary) => [
            add("/status/podIP", primary.as_ref().into()),
            add("/status/podIPs", ip_list(ips)),
        ],
    }
}

pub fn set_not_ready(index: usize) -> [Value; 2] {
    [
        add(&condition_path(index, "status"), "False".into()),
        add(&condition_path(index, "reason"), Claim::NOT_READY.into()),
    ]
}
