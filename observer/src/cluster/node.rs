use k8s_openapi::api::core::v1::NodeAddress;
use observer_core::Ips;
use serde::Deserialize;

/// A Node, trimmed to its addresses.
#[derive(Deserialize)]
pub struct NodeIps {
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
}

impl NodeIps {
    /// Those that kubelet gives hostNetwork pods: internal before external, one per family.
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
}
