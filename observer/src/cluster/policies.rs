//! The NetworkPolicies that select a pod.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use observer_core::{Identity, PodName, Policies};
use serde::Deserialize;

use super::{Api, ApiError, Collection};

#[derive(Deserialize)]
struct Policy {
    metadata: Name,
    spec: Spec,
}

#[derive(Deserialize)]
struct Name {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_selector: LabelSelector,
    policy_types: Vec<String>,
}

#[derive(Deserialize)]
struct Labelled {
    metadata: Labels,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

impl Api {
    pub async fn policies_of(
        &self,
        pod: &PodName,
        identity: Option<Arc<Identity>>,
    ) -> Result<Policies, ApiError> {
        let all = Collection::network_policies(&pod.namespace);
        let all = all.list::<Policy>(self).await?;
        let labels = match identity {
            Some(identity) => identity.labels.clone(),
            None => self.pod_metadata::<Labelled>(pod).await?.metadata.labels,
        };
        let mut policies = Policies::default();
        for Policy { metadata, spec } in all {
            // A selector that cannot be parsed counts as a match, which only makes the pod wait.
            if Selector::try_from(spec.pod_selector).map_or(true, |it| it.matches(&labels)) {
                policies.add(&format!("{}/{}", pod.namespace, metadata.name));
                policies.isolates_ingress |= spec.policy_types.iter().any(|it| it == "Ingress");
                policies.isolates_egress |= spec.policy_types.iter().any(|it| it == "Egress");
            }
        }
        Ok(policies)
    }
}
