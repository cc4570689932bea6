//! The daemon's own Node.

use k8s_openapi::api::core::v1::{NodeAddress, Taint};
use observer_core::Ips;
use serde::Deserialize;
use serde_json::json;

use super::{Api, ApiError};

/// A Node, trimmed to its addresses and taints.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct OwnNode {
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
}

impl OwnNode {
    /// The IPs that kubelet gives hostNetwork pods: internal before external, one per family.
    pub fn ips(&self) -> Ips {
        let of_type = |kind| {
            self.status
                .addresses
                .iter()
                .filter(move |address| address.type_ == kind)
        };
        of_type("InternalIP")
            .chain(of_type("ExternalIP"))
            .filter_map(|entry| entry.address.parse().ok())
            .collect()
    }

    /// The indexes of the taints with this key, one for each effect. The highest comes first, so
    /// that removing one does not shift the rest.
    pub fn taint_indexes(&self, key: &str) -> Vec<usize> {
        let taints = self.spec.taints.iter().enumerate().rev();
        (taints.filter_map(|(index, taint)| (taint.key == key).then_some(index))).collect()
    }
}

impl Api {
    /// The patch touches only these taints, so it cannot undo a concurrent change to another.
    pub async fn remove_taint(
        &self,
        node: &str,
        key: &str,
        indexes: &[usize],
    ) -> Result<(), ApiError> {
        let patch = indexes.iter().flat_map(|index| {
            [
                json!({"op": "test", "path": format!("/spec/taints/{index}/key"), "value": key}),
                json!({"op": "remove", "path": format!("/spec/taints/{index}")}),
            ]
        });
        let path = format!("/api/v1/nodes/{node}");
        self.connection.json_patch(&path, &patch.collect()).await
    }
}
