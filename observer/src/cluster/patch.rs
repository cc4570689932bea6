//! Writes a pod's status, and reads its metadata.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, header::ACCEPT};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use observer_client::apiserver::request::{self, JSON_PATCH, pod_path};
use observer_core::{Pod, PodName};
use serde_json::Value;

use super::{
    Api, ApiError,
    watch::{Object, Parsed},
};

/// A write also passes this to the apiserver, which then drops a write that the daemon has given up on.
const TIMEOUT: Duration = Duration::from_secs(5);
const METADATA_ONLY: HeaderValue = HeaderValue::from_static(
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
);
/// Far above a usual pod. A larger one is left to the watch, since many writes can be in flight at once.
const MAX_REPLY: usize = 128 << 10;

impl Api {
    pub async fn pod_version(&self, pod: &PodName) -> Result<String, ApiError> {
        let pod: Object = self.pod_metadata(pod).await?;
        Ok(pod.metadata.resource_version)
    }

    pub(super) async fn pod_metadata<T: Parsed>(&self, pod: &PodName) -> Result<T, ApiError> {
        let mut request = request::plain(Method::GET, &pod_path(pod));
        if let Ok(request) = &mut request {
            request.headers_mut().insert(ACCEPT, METADATA_ONLY);
        }
        // Even a pod's metadata can take megabytes.
        let answer = self.fetch_large(request, TIMEOUT);
        self.connection.within(TIMEOUT, answer).await
    }

    /// Returns the pod as it was stored, unless that is too large.
    pub async fn patch_status(
        &self,
        pod: &PodName,
        patch: &Value,
    ) -> Result<Option<Arc<Pod>>, ApiError> {
        let path = format!("{}/status?timeout={}s", pod_path(pod), TIMEOUT.as_secs());
        let request = request::patch(&path, JSON_PATCH, patch);
        let write = async {
            let reply = self.connection.open(request).await?.into_body();
            match Limited::new(reply, MAX_REPLY).collect().await {
                Ok(reply) => Ok(Some(serde_json::from_slice(&reply.to_bytes())?)),
                Err(error) if error.is::<LengthLimitError>() => Ok(None),
                Err(error) => Err(self.connection.unreachable(&*error)),
            }
        };
        self.connection.within(TIMEOUT, write).await
    }
}
