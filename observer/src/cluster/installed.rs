//! Finds out what is installed in the cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use observer_core::{Installed, admission::Rule};

use super::{Api, ApiError};

const CALICO_GROUPS: [&str; 2] = ["crd.projectcalico.org", "projectcalico.org"];
const ADMISSION: &str = "/apis/admissionregistration.k8s.io";

impl Api {
    pub async fn installed(&self) -> Result<Installed, ApiError> {
        let served: APIGroupList = self.connection.get("/apis").await?;
        let mut groups = served.groups.iter();
        Ok(Installed {
            calico: groups.any(|group| CALICO_GROUPS.contains(&&*group.name)),
        })
    }

    /// Whether the rule is installed, as a mutating policy of any API version or as a webhook.
    pub async fn has_rule(&self, rule: Rule) -> Result<bool, ApiError> {
        let name = rule.name();
        for version in ["v1", "v1beta1", "v1alpha1"] {
            let bindings = format!("{ADMISSION}/{version}/mutatingadmissionpolicybindings");
            let path = format!("{bindings}/podip-observer-{name}");
            if self.connection.find(&path).await?.is_some() {
                return Ok(true);
            }
        }
        let path = format!("{ADMISSION}/v1/mutatingwebhookconfigurations/podip-observer");
        let registration = self.connection.find(&path).await?.unwrap_or_default();
        let webhooks = registration["webhooks"].as_array().into_iter().flatten();
        Ok(webhooks
            .filter_map(|it| it["name"].as_str())
            .any(|it| it.starts_with(name)))
    }
}
