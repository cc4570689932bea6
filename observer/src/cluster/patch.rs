use std::time::Duration;

use http::{Request, header};
use observer_core::{Outcome, PodName};
use serde_json::Value;

use super::{Api, ApiError, watch::Object};

/// The apiserver is told too, so that it drops a write that we have given up on.
const TIMEOUT: Duration = Duration::from_secs(5);
const THROTTLE_PAUSE: Duration = Duration::from_secs(1);
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

impl Api {
    /// Returns the pod's new resource version.
    pub async fn patch_status(&self, pod: &PodName, patch: &Value) -> Result<String, ApiError> {
        let PodName { namespace, name } = pod;
        let query = format!("fieldManager=podip-observer&timeout={}s", TIMEOUT.as_secs());
        let request = Request::patch(format!(
            "/api/v1/namespaces/{namespace}/pods/{name}/status?{query}"
        ))
        .header(header::CONTENT_TYPE, "application/json-patch+json")
        .header(header::ACCEPT, METADATA_ONLY)
        .body(serde_json::to_vec(patch)?)
        .map_err(|error| self.unreachable(&error))?;
        Ok(self
            .fetch::<Object>(request, TIMEOUT)
            .await?
            .metadata
            .resource_version)
    }
}

impl ApiError {
    /// What this means for a write.
    pub fn outcome(&self) -> Outcome {
        let &Self::Refused {
            code,
            has_causes,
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
            },
            _ => Outcome::Failed,
        }
    }
}
