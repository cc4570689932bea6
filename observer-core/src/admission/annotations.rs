//! The annotations that the rules read.

use serde::Deserialize;

use crate::Key;

/// One field for each key, so that a pod's other annotations take no memory.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "podip-observer/pod-ips")]
    pod_ips: Option<String>,
    #[serde(rename = "podip-observer/sandbox-id")]
    sandbox_id: Option<String>,
    #[serde(rename = "podip-observer/node-ips")]
    node_ips: Option<String>,
    #[serde(rename = "cni.projectcalico.org/podIP")]
    calico_pod_ip: Option<String>,
    #[serde(rename = "cni.projectcalico.org/podIPs")]
    calico_pod_ips: Option<String>,
    #[serde(rename = "vpc.amazonaws.com/pod-ips")]
    aws_pod_ips: Option<String>,
}

impl Annotations {
    pub fn get(&self, key: Key) -> Option<&str> {
        let value = match key {
            Key::PodIps => &self.pod_ips,
            Key::SandboxId => &self.sandbox_id,
            Key::NodeIps => &self.node_ips,
            Key::CalicoPodIp => &self.calico_pod_ip,
            Key::CalicoPodIps => &self.calico_pod_ips,
            Key::AwsPodIps => &self.aws_pod_ips,
        };
        value.as_deref()
    }
}
