//! Kubelet leaves a hostNetwork pod's IPs as they were when it started. This rule sets them to the
//! node's current IPs.

use serde_json::Value;

use super::Request;
use crate::model::json_patch::set_pod_ips;

pub fn patch(request: &Request) -> Option<Vec<Value>> {
    request.status_before_kubelet()?;
    let status = &request.object.status;
    let lags = request.object.spec.host_network
        && !status.pod_ips.is_empty()
        && !status.host_ips.is_empty()
        && status.pod_ips != status.host_ips;
    let host_ips = Vec::from_iter(status.host_ips.iter().map(|it| &it.ip));
    lags.then(|| set_pod_ips(&host_ips).into())
}
