//! Finds out whether the cluster has Calico and the keep policy.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use observer_core::Installed;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Api, ApiError};

const TIMEOUT: Duration = Duration::from_secs(10);
const CALICO_GROUPS: [&str; 2] = ["crd.projectcalico.org", "projectcalico.org"];
const KEEP_POLICY: &str = "podip-observer-keep-early-ip";

impl Api {
    pub async fn installed(&self) -> Result<Installed, ApiError> {
        let served: APIGroupList = self.get("/apis").await?;
        let has = |resource| self.has_admission_object(resource, KEEP_POLICY);
        let keep_policy = match has("mutatingadmissionpolicybindings").await {
            Ok(true) => has("mutatingadmissionpolicies").await,
            unbound => unbound,
        };
        Ok(Installed {
            calico: served
                .groups
                .iter()
                .any(|group| CALICO_GROUPS.contains(&&*group.name)),
            keep_policy: match keep_policy {
                Err(error) if error.code() == Some(403) => None,
                answer => Some(answer?),
            },
        })
    }

    /// Whether an object of admissionregistration.k8s.io exists, in any version that is served.
    pub async fn has_admission_object(&self, resource: &str, name: &str) -> Result<bool, ApiError> {
        for version in ["v1", "v1beta1", "v1alpha1"] {
            let url = format!(
                "/apis/admissionregistration.k8s.io/{version}/{resource}/{name}?resourceVersion=0"
            );
            match self.get::<IgnoredAny>(&url).await {
                Err(error) if error.code() == Some(404) => {}
                found => return found.map(|_| true),
            }
        }
        Ok(false)
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, ApiError> {
        let request = http::Request::get(url).body(Vec::new());
        self.fetch(request.map_err(|error| self.unreachable(&error))?, TIMEOUT)
            .await
    }
}
