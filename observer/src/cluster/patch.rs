//! Writes a pod's status, and reads its resource version.

use std::time::Duration;

use http::{HeaderValue, Method, header::ACCEPT};
use observer_client::apiserver::request::{self, JSON_PATCH, Request, pod_path};
use observer_core::PodName;
use serde_json::Value;

use super::{Api, ApiError, watch::Object};

/// A write also passes this to the apiserver, which then drops a write that the daemon has given up on.
const TIMEOUT: Duration = Duration::from_secs(5);
const METADATA_ONLY: HeaderValue = HeaderValue::from_static(
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
);

impl Api {
    pub async fn pod_version(&self, pod: &PodName) -> Result<String, ApiError> {
        self.version_after(request::plain(Method::GET, &pod_path(pod)))
            .await
    }

    /// Returns the pod's new resource version.
    pub async fn patch_status(&self, pod: &PodName, patch: &Value) -> Result<String, ApiError> {
        let path = format!("{}/status?timeout={}s", pod_path(pod), TIMEOUT.as_secs());
        self.version_after(request::patch(&path, JSON_PATCH, patch))
            .await
    }

    async fn version_after(&self, mut request: Request) -> Result<String, ApiError> {
        if let Ok(request) = &mut request {
            request.headers_mut().insert(ACCEPT, METADATA_ONLY);
        }
        // Even a pod's metadata can take megabytes, and many writes can be in flight at once.
        let answer = self.fetch_large(request, TIMEOUT);
        let pod: Object = self.connection.within(TIMEOUT, answer).await?;
        Ok(pod.metadata.resource_version)
    }
}
