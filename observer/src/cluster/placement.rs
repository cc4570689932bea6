//! Whether another daemon will come to this node once this one has stopped.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec, PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use observer_core::chain::DAEMON_LABEL;
use serde::Deserialize;

use super::{Api, Collection};

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

#[derive(Deserialize)]
struct DaemonSet {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    template: PodTemplateSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Dismissal {
    #[strum(to_string = "its namespace is being deleted")]
    Namespace,
    #[strum(to_string = "its DaemonSet is deleted")]
    DaemonSet,
    #[strum(to_string = "its DaemonSet no longer selects this node")]
    Deselected,
}

impl Api {
    /// Why no daemon will replace this one. If the apiserver does not answer, this is `None`, so
    /// that an outage does not look like an uninstall.
    pub async fn dismissal(&self, namespace: &str, node: &str) -> Option<Dismissal> {
        let object =
            async |path: String| Some(self.connection.get::<Object>(&path).await.ok()?.metadata);
        let daemon_sets = Collection::daemon_sets(namespace);
        let (namespace, daemon_sets, node) = tokio::join!(
            object(format!("/api/v1/namespaces/{namespace}")),
            daemon_sets.list::<DaemonSet>(self),
            object(format!("/api/v1/nodes/{node}")),
        );
        if namespace.is_some_and(|it| it.deletion_timestamp.is_some()) {
            return Some(Dismissal::Namespace);
        }
        let ours = Vec::from_iter(daemon_sets.ok()?.into_iter().filter_map(DaemonSet::daemon));
        if ours.is_empty() {
            return Some(Dismissal::DaemonSet);
        }
        let node = node?;
        (!ours.iter().any(|pod| selects(pod, &node))).then_some(Dismissal::Deselected)
    }
}

impl DaemonSet {
    /// The pod's spec, if this is a podip-observer DaemonSet that is not being deleted.
    fn daemon(self) -> Option<PodSpec> {
        let PodTemplateSpec { metadata, spec } = self.spec.template;
        let (key, value) = DAEMON_LABEL;
        let is_ours = metadata?.labels?.get(key)? == value;
        spec.filter(|_| is_ours && self.metadata.deletion_timestamp.is_none())
    }
}

/// Whether the pod's selector and affinity match the node. Taints are ignored, since they are often
/// temporary.
fn selects(pod: &PodSpec, node: &ObjectMeta) -> bool {
    let labels = node.labels.clone().unwrap_or_default();
    let fields = Labels::from_iter(node.name.clone().map(|name| ("metadata.name".into(), name)));
    let matches = |term: &NodeSelectorTerm| {
        let by_label = (term.match_expressions.iter().flatten()).map(|it| holds(it, &labels));
        let by_field = (term.match_fields.iter().flatten()).map(|it| holds(it, &fields));
        by_label.chain(by_field).reduce(|all, this| all && this) == Some(true)
    };
    let affinity = (pod.affinity.as_ref())
        .and_then(|it| it.node_affinity.as_ref())
        .and_then(|it| {
            it.required_during_scheduling_ignored_during_execution
                .as_ref()
        });
    (pod.node_selector.iter().flatten()).all(|(key, value)| labels.get(key) == Some(value))
        && affinity.is_none_or(|it| it.node_selector_terms.iter().any(matches))
}

fn holds(requirement: &NodeSelectorRequirement, labels: &Labels) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let label = labels.get(&requirement.key);
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(label).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => label.is_some_and(|it| values.contains(it)),
        "NotIn" => !label.is_some_and(|it| values.contains(it)),
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        "Gt" => numbers.is_some_and(|(label, bound)| label > bound),
        "Lt" => numbers.is_some_and(|(label, bound)| label < bound),
        // An unknown operator counts as a match, since a mismatch would remove the gate.
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_is_selected_by_its_labels_and_by_any_one_term() {
        let node = json!({"name": "a", "labels": {"pool": "web", "cores": "8"}});
        let rule =
            |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
        let term = |key, operator, value| json!({"matchExpressions": [rule(key, operator, value)]});
        let both = [rule("pool", "In", "web"), rule("cores", "Lt", "8")];
        for (pool, terms, is_selected) in [
            ("web", json!(null), true),
            ("db", json!(null), false),
            ("db", json!([term("pool", "In", "web")]), false),
            ("web", json!([term("type", "NotIn", "virtual")]), true),
            ("web", json!([term("pool", "NotIn", "web")]), false),
            (
                "web",
                json!([term("gpu", "Exists", ""), term("cores", "Gt", "4")]),
                true,
            ),
            ("web", json!([term("pool", "DoesNotExist", "")]), false),
            ("web", json!([{"matchExpressions": both}]), false),
            (
                "web",
                json!([{"matchFields": [rule("metadata.name", "In", "a")]}]),
                true,
            ),
            ("web", json!([{}]), false),
            ("web", json!([term("pool", "Resembles", "x")]), true),
        ] {
            let required = terms
                .is_array()
                .then(|| json!({"nodeSelectorTerms": terms}));
            let pod = json!({
                "containers": [],
                "nodeSelector": {"pool": pool},
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
            });
            let (spec, node) = (
                from_value(pod.clone()).unwrap(),
                from_value(node.clone()).unwrap(),
            );
            assert_eq!(selects(&spec, &node), is_selected, "{pod}");
        }
    }
}
