//! Asks the apiserver who we are and what we may do, so that a mistake shows before a pod meets it.

use std::{fmt, time::Duration};

use http::{Request, header};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Api, ApiError};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct Permission {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
}

impl Permission {
    pub const PATCH_STATUS: Self = Self::core("patch", "pods/status");
    pub const CREATE_EVENTS: Self = Self::core("create", "events");
    pub const PATCH_NODES: Self = Self::core("patch", "nodes");
    pub const LIST_POLICIES: Self = Self {
        verb: "list",
        group: "networking.k8s.io",
        resource: "networkpolicies",
    };

    pub const fn to_follow(resource: &'static str) -> [Self; 2] {
        [Self::core("list", resource), Self::core("watch", resource)]
    }

    const fn core(verb: &'static str, resource: &'static str) -> Self {
        Self {
            verb,
            group: "",
            resource,
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}

impl Api {
    /// Why the name cannot be this node's, as far as the credentials let us tell.
    pub async fn doubts_node_name(&self, name: &str) -> Result<Option<String>, ApiError> {
        let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
            .header(header::CONTENT_TYPE, "application/json")
            .body(b"{}".to_vec())
            .map_err(|error| self.unreachable(&error))?;
        let review = match self.fetch::<Value>(request, TIMEOUT).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Value::Null,
            review => review?,
        };
        // A pod's token names its node.
        let claim =
            &review["status"]["userInfo"]["extra"]["authentication.kubernetes.io/node-name"];
        if let Some(own) = claim[0].as_str() {
            return Ok((own != name).then(|| format!("the daemon's pod runs on node {own}")));
        }
        match self
            .get::<IgnoredAny>(&format!("/api/v1/nodes/{name}?resourceVersion=0"))
            .await
        {
            Err(error) if error.code() == Some(404) => {
                Ok(Some("the cluster has no such node".into()))
            }
            Err(error) if error.code() != Some(403) => Err(error),
            _ => Ok(None),
        }
    }

    pub async fn allows(&self, permission: Permission) -> Result<bool, ApiError> {
        let mut path = permission.resource.split('/').map(str::to_owned);
        let attributes = ResourceAttributes {
            verb: Some(permission.verb.to_owned()),
            group: Some(permission.group.to_owned()),
            resource: path.next(),
            subresource: path.next(),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(&SelfSubjectAccessReview {
                spec,
                ..Default::default()
            })?)
            .map_err(|error| self.unreachable(&error))?;
        let review: SelfSubjectAccessReview = self.fetch(request, TIMEOUT).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
