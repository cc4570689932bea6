//! Kubernetes Events, which `kubectl describe pod` shows.

use observer_core::{PodName, Warning};
use serde_json::json;

use super::{Api, ApiError};

impl Api {
    /// The Event's name includes `at`, so a retry cannot create a duplicate.
    pub async fn create_event(
        &self,
        warning: &Warning,
        at: jiff::Timestamp,
        node: &str,
    ) -> Result<(), ApiError> {
        let PodName { namespace, name } = &warning.pod.name;
        let time = format!("{at:.0}");
        let event = json!({
            "metadata": {"name": format!("podip-observer-{:.8}-{:x}", warning.pod.uid, at.as_nanosecond())},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": namespace,
                "name": name,
                "uid": warning.pod.uid,
            },
            "type": "Warning",
            "reason": warning.reason,
            "message": warning.message,
            "source": {"component": "podip-observer", "host": node},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let path = format!("/api/v1/namespaces/{namespace}/events");
        self.connection.create(&path, &event).await.map(drop)
    }
}
