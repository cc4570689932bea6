//! Asks the apiserver who the daemon is and what it may do, so that a wrong setting shows before it
//! affects a pod.

use std::fmt;

use serde_json::{Value, json};

use super::{Api, ApiError};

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

    pub const TO_FIND_PEERS: [Self; 2] = [
        Self::core("get", "services"),
        Self {
            verb: "list",
            group: "discovery.k8s.io",
            resource: "endpointslices",
        },
    ];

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
    /// Says why `name` is not this node's name. `None` if it is, or if the credentials do not allow
    /// checking.
    pub async fn node_name_mismatch(&self, name: &str) -> Result<Option<String>, ApiError> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review = match self.connection.create(path, &json!({})).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Value::Null,
            review => review?,
        };
        // A pod's service account token names the pod's node.
        let claim =
            &review["status"]["userInfo"]["extra"]["authentication.kubernetes.io/node-name"];
        if let Some(own) = claim[0].as_str() {
            return Ok((own != name).then(|| format!("the daemon's pod runs on node {own}")));
        }
        let path = format!("/api/v1/nodes/{name}?resourceVersion=0");
        match self.connection.find(&path).await {
            Ok(None) => Ok(Some("the cluster has no such node".into())),
            Err(error) if error.code() != Some(403) => Err(error),
            _ => Ok(None),
        }
    }

    pub async fn allows(&self, permission: Permission) -> Result<bool, ApiError> {
        let Permission {
            verb,
            group,
            resource,
        } = permission;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let review = json!({"spec": {"resourceAttributes": attributes}});
        Ok(self.connection.create(path, &review).await?["status"]["allowed"] == true)
    }
}
