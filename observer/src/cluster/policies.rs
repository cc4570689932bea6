//! The NetworkPolicies that select a pod.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use observer_core::Identity;
use serde::Deserialize;

use super::{Api, ApiError, Collection};

#[derive(Deserialize)]
struct Policy {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(default)]
    pod_selector: LabelSelector,
}

impl Api {
    pub async fn count_policies(&self, namespace: &str, pod: &Identity) -> Result<usize, ApiError> {
        let policies = Collection::network_policies(namespace)
            .list::<Policy>(self)
            .await?;
        let selectors = policies
            .into_iter()
            .map(|it| Selector::try_from(it.spec.pod_selector));
        // A selector that cannot be parsed counts as a match, since too high a count only makes the
        // pod wait.
        let selecting =
            selectors.filter(|it| it.as_ref().map_or(true, |it| it.matches(&pod.labels)));
        Ok(selecting.count())
    }
}
