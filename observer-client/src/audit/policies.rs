//! Whether a NetworkPolicy needs a pod's IP: it selects the pod, or names it as a peer.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    api::ListParams,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    apiserver::ApiError,
    cluster::{Cluster, items, text},
};

pub type Labels = BTreeMap<String, String>;

/// The API groups of engines that have their own kinds of policy.
const OTHER_POLICY_GROUPS: [&str; 4] = [
    "crd.projectcalico.org",
    "cilium.io",
    "crd.antrea.io",
    "policy.networking.k8s.io",
];

pub struct Policies {
    selections: Vec<Selection>,
    namespaces: BTreeMap<String, Labels>,
    /// The served API groups whose policies are not read.
    pub unread_groups: Vec<&'static str>,
}

/// The pods that one part of a policy is about.
struct Selection {
    policy_namespace: String,
    /// `None` means the policy's own namespace.
    namespaces: Option<Selector>,
    pods: Selector,
}

impl Policies {
    pub async fn read(cluster: &Cluster) -> Result<Self, ApiError> {
        let path = "/apis/networking.k8s.io/v1/networkpolicies";
        let policies = cluster.list(path, ListParams::default()).await?;
        let namespaces = cluster.list_metadata("/api/v1/namespaces", ListParams::default());
        let mut this = Self::new(&policies, &namespaces.await?);
        let served = cluster.find("/apis").await?.unwrap_or_default();
        let is_served = |group: &&str| items(&served["groups"]).any(|it| it["name"] == *group);
        this.unread_groups = OTHER_POLICY_GROUPS.into_iter().filter(is_served).collect();
        Ok(this)
    }

    fn new(policies: &[Value], namespaces: &[Value]) -> Self {
        let named = |it: &Value| (text(&it["metadata"]["name"]).to_owned(), labels_of(it));
        Self {
            selections: policies.iter().flat_map(selections).collect(),
            namespaces: namespaces.iter().map(named).collect(),
            unread_groups: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.selections.is_empty()
    }

    /// Whether any policy selects or names a pod with these labels. `None` if that depends on
    /// labels that are not known.
    pub fn concern(&self, namespace: &str, labels: Option<&Labels>) -> Option<bool> {
        let namespace_labels = self.namespaces.get(namespace);
        let mut answer = Some(false);
        for selection in &self.selections {
            let in_namespace = match &selection.namespaces {
                None => Some(selection.policy_namespace == namespace),
                Some(selector) => matches(selector, namespace_labels),
            };
            match (in_namespace, matches(&selection.pods, labels)) {
                (Some(true), Some(true)) => return Some(true),
                (Some(false), _) | (_, Some(false)) => {}
                _ => answer = None,
            }
        }
        answer
    }
}

fn matches(selector: &Selector, labels: Option<&Labels>) -> Option<bool> {
    match labels {
        Some(labels) => Some(selector.matches(labels)),
        None => selector.selects_all().then_some(true),
    }
}

fn selections(policy: &Value) -> Vec<Selection> {
    let spec = &policy["spec"];
    let sources = items(&spec["ingress"]).flat_map(|rule| items(&rule["from"]));
    let destinations = items(&spec["egress"]).flat_map(|rule| items(&rule["to"]));
    // An `ipBlock` matches by address alone, so the engine needs no pod's IP for it.
    let peers = sources
        .chain(destinations)
        .filter(|it| it["ipBlock"].is_null());
    let selection = |part: &Value| Selection {
        policy_namespace: text(&policy["metadata"]["namespace"]).into(),
        namespaces: part.get("namespaceSelector").map(selector),
        pods: selector(&part["podSelector"]),
    };
    [spec].into_iter().chain(peers).map(selection).collect()
}

/// A missing selector selects everything.
fn selector(value: &Value) -> Selector {
    let selector = LabelSelector::deserialize(value).unwrap_or_default();
    selector.try_into().unwrap_or_default()
}

/// The labels of an object or a pod template.
pub fn labels_of(object: &Value) -> Labels {
    Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_concerns_the_pods_that_it_selects_or_names() {
        let app = |name| json!({"matchLabels": {"app": name}});
        let spec = json!({
            "podSelector": app("db"),
            "ingress": [{"from": [
                {"podSelector": app("web")},
                {"namespaceSelector": {"matchLabels": {"team": "ops"}}},
                {"ipBlock": {"cidr": "10.0.0.0/8"}},
            ]}],
            "egress": [{"to": [{"namespaceSelector": app("dns"), "podSelector": app("dns")}]}],
        });
        let namespace = |name, labels| json!({"metadata": {"name": name, "labels": labels}});
        let policies = Policies::new(
            &[json!({"metadata": {"namespace": "shop"}, "spec": spec})],
            &[
                namespace("shop", json!({})),
                namespace("blog", json!({})),
                namespace("tools", json!({"team": "ops"})),
                namespace("dns", json!({"app": "dns"})),
            ],
        );
        for (namespace, app, answer) in [
            ("shop", Some("db"), Some(true)),
            ("shop", Some("web"), Some(true)),
            ("shop", Some("cache"), Some(false)),
            ("shop", None, None),
            ("blog", Some("web"), Some(false)),
            ("blog", None, Some(false)),
            ("tools", None, Some(true)),
            ("dns", Some("dns"), Some(true)),
            ("dns", Some("web"), Some(false)),
            ("deleted", Some("web"), None),
        ] {
            let labels = app.map(|app| Labels::from([("app".into(), app.into())]));
            let concern = policies.concern(namespace, labels.as_ref());
            assert_eq!(concern, answer, "{app:?} in {namespace}");
        }
    }
}
