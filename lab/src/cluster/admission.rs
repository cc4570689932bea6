//! The apiserver loads admission policies once a second, so a change to them is not in force at once.

use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Lab, merge, wait_until};

const GROUP: &str = "/apis/admissionregistration.k8s.io";

impl Lab {
    /// Waits until every change to a policy so far is in force. The apiserver loads each kind in
    /// order, so that is when a policy that is created now has an effect.
    pub fn await_policies(&self) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos();
        let name = format!("marker-{now}");
        let mut mutating = None;
        for version in ["v1alpha1", "v1beta1", "v1"] {
            let prefix = format!("{GROUP}/{version}/mutating");
            if (self.api.find(&format!("{prefix}admissionpolicies"))?).is_some() {
                mutating = Some(prefix);
            }
        }

        // Together they refuse a ConfigMap of that name, and neither does alone.
        let mut markers = Vec::new();
        let mut unless = "false";
        if let Some(prefix) = &mutating {
            let mark = "[JSONPatch{op: 'add', path: '/immutable', value: true}]";
            let mutations = json!([{"patchType": "JSONPatch", "jsonPatch": {"expression": mark}}]);
            let policy = json!({"reinvocationPolicy": "Never", "mutations": mutations});
            markers.extend(self.create_marker(prefix, &name, &policy, json!({}))?);
            unless = "!has(object.immutable)";
        }
        let policy = json!({"validations": [{"expression": unless, "message": "in force"}]});
        let binding = json!({"validationActions": ["Deny"]});
        let prefix = format!("{GROUP}/v1/validating");
        markers.extend(self.create_marker(&prefix, &name, &policy, binding)?);

        let marked = json!({"metadata": {"name": name}});
        wait_until("the admission policies to be in force", || {
            let config_maps = "/api/v1/namespaces/default/configmaps?dryRun=All";
            match self.api.create(config_maps, &marked) {
                Err(refusal) if format!("{refusal:#}").ends_with("in force") => Ok(true),
                other => other.map(|_| false),
            }
        })?;
        markers.iter().try_for_each(|path| self.api.delete(path))
    }

    /// Returns the paths of the policy and its binding.
    fn create_marker(
        &self,
        prefix: &str,
        name: &str,
        rules: &Value,
        mut binding: Value,
    ) -> Result<[String; 2]> {
        let mut policy = json!({"matchConstraints": {"resourceRules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["configmaps"],
            "resourceNames": [name],
        }]}});
        merge(&mut policy, rules);
        binding["policyName"] = name.into();
        let collections = ["policies", "policybindings"].map(|it| format!("{prefix}admission{it}"));
        for (collection, spec) in collections.iter().zip([policy, binding]) {
            let object = json!({"metadata": {"name": name}, "spec": spec});
            self.api.create(collection, &object)?;
        }
        Ok(collections.map(|collection| format!("{collection}/{name}")))
    }
}
