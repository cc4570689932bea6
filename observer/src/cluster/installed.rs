//! Finds out what is installed in the cluster.

use std::time::Duration;

use k8s_openapi::{
    api::admissionregistration::v1::MutatingWebhookConfiguration,
    apimachinery::pkg::apis::meta::v1::APIGroupList,
};
use observer_core::{Installed, admission::Rule};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Api, ApiError};

const TIMEOUT: Duration = Duration::from_secs(10);
const CALICO_GROUPS: [&str; 2] = ["crd.projectcalico.org", "projectcalico.org"];
const ADMISSION: &str = "/apis/admissionregistration.k8s.io";

impl Api {
    pub async fn installed(&self) -> Result<Installed, ApiError> {
        let served: APIGroupList = self.get("/apis").await?;
        let mut groups = served.groups.iter();
        Ok(Installed {
            calico: groups.any(|group| CALICO_GROUPS.contains(&&*group.name)),
        })
    }

    /// Whether the rule is there as a policy, in any version that is served, or as a webhook.
    pub async fn has_rule(&self, rule: Rule) -> Result<bool, ApiError> {
        let name = rule.name();
        for version in ["v1", "v1beta1", "v1alpha1"] {
            let bindings = format!("{ADMISSION}/{version}/mutatingadmissionpolicybindings");
            match self
                .get::<IgnoredAny>(&format!("{bindings}/podip-observer-{name}"))
                .await
            {
                Err(error) if error.code() == Some(404) => {}
                found => return found.map(|_| true),
            }
        }
        let url = format!("{ADMISSION}/v1/mutatingwebhookconfigurations/podip-observer");
        match self.get::<MutatingWebhookConfiguration>(&url).await {
            Err(error) if error.code() == Some(404) => Ok(false),
            found => Ok((found?.webhooks.iter().flatten()).any(|it| it.name.starts_with(name))),
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, ApiError> {
        let request = http::Request::get(url).body(Vec::new());
        self.fetch(request.map_err(|error| self.unreachable(&error))?, TIMEOUT)
            .await
    }
}
