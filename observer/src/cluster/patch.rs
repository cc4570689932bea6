use std::time::Duration;

use http::{Request, header, request::Builder};
use observer_core::{Outcome, PodName};
use serde_json::Value;

use super::{Api, ApiError, watch::Object};

/// The apiserver is told too, so that it drops a write that we have given up on.
const TIMEOUT: Duration = Duration::from_secs(5);
const THROTTLE_PAUSE: Duration = Duration::from_secs(1);
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

impl Api {
    pub async fn pod_version(&self, pod: &PodName) -> Result<String, ApiError> {
        self.version_after(Request::get(path(pod)), Vec::new())
            .await
    }

    /// Returns the pod's new resource version.
    pub async fn patch_status(&self, pod: &PodName, patch: &Value) -> Result<String, ApiError> {
        let query = format!("fieldManager=podip-observer&timeout={}s", TIMEOUT.as_secs());
        let request = Request::patch(format!("{}/status?{query}", path(pod)))
            .header(header::CONTENT_TYPE, "application/json-patch+json");
        self.version_after(request, serde_json::to_vec(patch)?)
            .await
    }

    async fn version_after(&self, request: Builder, body: Vec<u8>) -> Result<String, ApiError> {
        let request = request.header(header::ACCEPT, METADATA_ONLY).body(body);
        let request = request.map_err(|error| self.unreachable(&error))?;
        // Labels and annotations can take megabytes, in each of the writes in flight.
        let answer = self.fetch_large(request, TIMEOUT);
        let pod: Object = self.within(TIMEOUT, answer).await?;
        Ok(pod.metadata.resource_version)
    }
}

fn path(PodName { namespace, name }: &PodName) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

impl ApiError {
    /// What this means for a write.
    pub fn outcome(&self) -> Outcome {
        let &Self::Refused {
            code,
            has_causes,
            is_status,
            retry_after,
            ..
        } = self
        else {
            return Outcome::Failed;
        };
        match (code, retry_after) {
            (404, _) => Outcome::Gone,
            (409, _) => Outcome::Conflict,
            // A failed test has no causes; a bad value or a policy's denial has.
            (422, _) if !has_causes => Outcome::Conflict,
            (400 | 403 | 422, _) => Outcome::Denied,
            (429, _) | (503, Some(_)) => Outcome::Throttled {
                retry_after: retry_after.unwrap_or(THROTTLE_PAUSE),
                // Flow control and proxies answer in plain text, and admission with a Status.
                concerns_all: !is_status,
            },
            _ => Outcome::Failed,
        }
    }
}
