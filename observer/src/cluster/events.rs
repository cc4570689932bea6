//! Kubernetes Events, which `kubectl describe pod` shows.

use std::time::Duration;

use http::{Request, header};
use observer_core::{PodName, Warning};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Api, ApiError};

const TIMEOUT: Duration = Duration::from_secs(10);

impl Api {
    pub async fn create_event(&self, warning: &Warning, node: &str) -> Result<(), ApiError> {
        let PodName { namespace, name } = &warning.pod.name;
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "metadata": {"generateName": "podip-observer-"},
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
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let request = Request::post(format!("/api/v1/namespaces/{namespace}/events"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(&event)?)
            .map_err(|error| self.unreachable(&error))?;
        self.fetch::<IgnoredAny>(request, TIMEOUT).await.map(drop)
    }
}
