//! Asks the apiserver what we may do, so that a missing permission shows before a pod needs it.

use std::{fmt, time::Duration};

use http::{Request, header};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};

use super::{Api, ApiError};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct Permission {
    verb: &'static str,
    resource: &'static str,
}

impl Permission {
    pub const PATCH_STATUS: Self = Self {
        verb: "patch",
        resource: "pods/status",
    };

    pub const fn to_follow(resource: &'static str) -> [Self; 2] {
        [
            Self {
                verb: "list",
                resource,
            },
            Self {
                verb: "watch",
                resource,
            },
        ]
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}

impl Api {
    pub async fn allows(&self, permission: Permission) -> Result<bool, ApiError> {
        let mut path = permission.resource.split('/').map(str::to_owned);
        let attributes = ResourceAttributes {
            verb: Some(permission.verb.to_owned()),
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
