//! The model of the apiserver: pods as JSON, real JSON Patches, and a watch.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{Outcome, Pod, PodName, PodRef},
    publish::Input,
};

#[derive(Default)]
pub struct Cluster {
    pods: BTreeMap<PodName, (Value, Arc<Pod>)>,
    version: u64,
    /// What the daemon's watch has yet to deliver.
    pub watch: VecDeque<Input>,
}

impl Cluster {
    pub fn pod(&self, name: &PodName) -> Option<Arc<Pod>> {
        self.pods.get(name).map(|(_, pod)| pod.clone())
    }

    pub fn create(&mut self, pod: &PodRef, annotations: Value) {
        let mut metadata =
            json!({"namespace": *pod.name.namespace, "name": *pod.name.name, "uid": *pod.uid});
        if !annotations.is_null() {
            metadata["annotations"] = annotations;
        }
        self.store(
            json!({"metadata": metadata, "status": {"phase": "Pending", "hostIP": "192.0.2.1"}}),
        );
    }

    pub fn change(&mut self, name: &PodName, change: impl FnOnce(&mut Value)) {
        let mut json = self.pods[name].0.clone();
        change(&mut json);
        if json != self.pods[name].0 {
            self.store(json);
        }
    }

    pub fn set_status(&mut self, name: &PodName, phase: &str, ips: &[String]) {
        self.change(name, |pod| {
            pod["status"] = json!({"phase": phase, "hostIP": "192.0.2.1"});
            if let Some(first) = ips.first() {
                pod["status"]["podIP"] = json!(first);
                pod["status"]["podIPs"] = ips.iter().map(|ip| json!({"ip": ip})).collect();
            }
        });
    }

    pub fn delete(&mut self, name: &PodName) {
        self.pods.remove(name);
        self.watch.push_back(Input::PodDeleted(name.clone()));
    }

    pub fn relist(&mut self) {
        self.watch = [Input::Pods(
            self.pods.values().map(|(_, pod)| pod.clone()).collect(),
        )]
        .into();
    }

    pub fn patch(&mut self, name: &PodName, patch: &Value, with_tests: bool) -> Outcome {
        let Some((json, _)) = self.pods.get(name) else {
            return Outcome::Gone;
        };
        let mut json = json.clone();
        let applies = patch.as_array().unwrap().iter().all(|operation| {
            let path = operation["path"].as_str().unwrap();
            let (parent, key) = path.rsplit_once('/').unwrap();
            let Some(Value::Object(parent)) = json.pointer_mut(parent) else {
                return false;
            };
            let key = key.replace("~1", "/");
            match operation["op"].as_str().unwrap() {
                "test" => {
                    !with_tests || *parent.get(&key).unwrap_or(&Value::Null) == operation["value"]
                }
                "remove" => parent.remove(&key).is_some(),
                _ => {
                    parent.insert(key, operation["value"].clone());
                    true
                }
            }
        });
        if !applies {
            return Outcome::Conflict;
        }
        json["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| *value != json!({}));
        self.store(json);
        Outcome::Written {
            resource_version: self.version.to_string(),
        }
    }

    fn store(&mut self, mut json: Value) {
        self.version += 1;
        json["metadata"]["resourceVersion"] = self.version.to_string().into();
        let pod = Arc::new(Pod::deserialize(&json).unwrap());
        self.watch.push_back(Input::Pod(pod.clone()));
        self.pods.insert(pod.name.clone(), (json, pod));
    }
}
