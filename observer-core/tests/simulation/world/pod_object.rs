//! A pod as the apiserver stores it, and JSON Patch as the apiserver applies it.

use std::{fmt, net::IpAddr, rc::Rc};

use serde_json::{Value, json};

pub const RECEIPT_IPS: &str = "podip-observer/pod-ips";
pub const RECEIPT_SANDBOX: &str = "podip-observer/sandbox-id";
pub const CALICO_KEYS: [&str; 2] = [
    "cni.projectcalico.org/podIP",
    "cni.projectcalico.org/podIPs",
];
pub const AWS_KEY: &str = "vpc.amazonaws.com/pod-ips";
/// Every annotation that holds a pod's IPs.
pub const IP_KEYS: [&str; 4] = [RECEIPT_IPS, CALICO_KEYS[0], CALICO_KEYS[1], AWS_KEY];
pub const NODE_IPS: &str = "podip-observer/node-ips";
pub const CLAIM: &str = "podip-observer/Published";
pub const SANDBOX_CONDITION: &str = "PodReadyToStartContainers";
pub const OPT_OUT: &str = "podip-observer/publish";
/// NetworkPolicies select by it. Its value is the number of the pod.
pub const POLICY_LABEL: &str = "app";

#[derive(Clone, PartialEq)]
pub struct PodObject(pub Rc<Value>);

impl PodObject {
    pub fn edit(&mut self) -> &mut Value {
        Rc::make_mut(&mut self.0)
    }

    pub fn ips(&self) -> Vec<IpAddr> {
        let entries = self.0["status"]["podIPs"].as_array().into_iter().flatten();
        (entries.map(|entry| parse(entry["ip"].as_str().unwrap_or_default()))).collect()
    }

    pub fn set_ips(&mut self, ips: &[IpAddr]) {
        let status = &mut self.edit()["status"];
        if let Some(first) = ips.first() {
            status["podIP"] = json!(first);
            status["podIPs"] = ip_list(ips);
        } else if let Some(status) = status.as_object_mut() {
            status.remove("podIP");
            status.remove("podIPs");
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.edit()["metadata"]["annotations"][key] = value.into();
    }

    pub fn remove_annotation(&mut self, key: &str) {
        if self.annotation(key).is_some() {
            let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
            let removal = json!([{"op": "remove", "path": path}]);
            *self = self.patched(&removal).expect("it tests nothing");
        }
    }

    pub fn claim_field(&self, name: &str) -> Option<&str> {
        let mut fields = self.condition(CLAIM)["message"].as_str()?.split(' ');
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn claimed_ips(&self) -> Vec<IpAddr> {
        let list = self.claim_field("ips").unwrap_or_default();
        list.split_terminator(',').map(parse).collect()
    }

    pub fn count_claims(&self) -> usize {
        let conditions = self.0["status"]["conditions"].as_array().into_iter();
        conditions
            .flatten()
            .filter(|it| it["type"] == CLAIM)
            .count()
    }

    pub fn ips_in(&self, key: &str) -> Vec<IpAddr> {
        let items = self
            .annotation(key)
            .unwrap_or_default()
            .split_terminator(',');
        (items.map(|item| parse(item.split('/').next().unwrap_or(item)))).collect()
    }

    pub fn phase(&self) -> &str {
        self.0["status"]["phase"].as_str().unwrap_or_default()
    }

    pub fn version(&self) -> &str {
        (self.0["metadata"]["resourceVersion"].as_str()).unwrap_or_default()
    }

    pub fn is_live(&self) -> bool {
        matches!(self.phase(), "Pending" | "Running")
    }

    /// Null if it has none of this type.
    pub fn condition(&self, kind: &str) -> &Value {
        let conditions = self.0["status"]["conditions"].as_array().into_iter();
        let found = conditions.flatten().find(|it| it["type"] == kind);
        found.unwrap_or(&Value::Null)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    /// `None` if a test fails. Panics on a patch that the apiserver would call invalid.
    pub fn patched(&self, patch: &Value) -> Option<Self> {
        let mut pod = self.clone();
        for operation in patch.as_array().expect("a patch is a list") {
            let path = operation["path"].as_str().expect("each op has a path");
            let (parent, key) = path.rsplit_once('/').expect("a path has a slash");
            let key = key.replace("~1", "/").replace("~0", "~");
            let value = &operation["value"];
            if operation["op"] == "test" {
                // Null equals an absent field, but only in a parent that exists.
                (pod.0.pointer(parent)?[&key] == *value).then_some(())?;
                continue;
            }
            let index = key.parse::<usize>().unwrap_or(usize::MAX);
            match (operation["op"].as_str(), pod.edit().pointer_mut(parent)) {
                (Some("add"), Some(Value::Object(fields))) => {
                    fields.insert(key, value.clone());
                }
                (Some("remove"), Some(Value::Object(fields))) if fields.contains_key(&key) => {
                    fields.remove(&key);
                }
                (Some("add"), Some(Value::Array(items))) if index <= items.len() => {
                    items.insert(index, value.clone());
                }
                (Some("remove"), Some(Value::Array(items))) if index < items.len() => {
                    items.remove(index);
                }
                _ => panic!("the apiserver cannot apply {operation}"),
            }
        }
        pod.validate();
        if pod.0["metadata"]["annotations"] == json!({}) {
            pod.edit()["metadata"]
                .as_object_mut()?
                .remove("annotations");
        }
        if pod.0["status"]["conditions"] == json!([]) {
            pod.edit()["status"].as_object_mut()?.remove("conditions");
        }
        Some(pod)
    }

    fn validate(&self) {
        let status = &self.0["status"];
        let is_one_of_each = match self.ips()[..] {
            [] | [_] => true,
            [first, second] => first.is_ipv4() != second.is_ipv4(),
            _ => false,
        };
        assert!(
            is_one_of_each && status["podIP"] == status["podIPs"][0]["ip"],
            "the apiserver refuses the status {status}"
        );
    }
}

pub fn ip_list(ips: &[IpAddr]) -> Value {
    ips.iter().map(|ip| json!({"ip": ip})).collect()
}

fn parse(text: &str) -> IpAddr {
    (text.parse()).unwrap_or_else(|_| panic!("{text:?} was written as an IP"))
}

impl fmt::Display for PodObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{} {} {:?}", self.version(), self.phase(), self.ips())?;
        if let Some(ready) = self.condition(SANDBOX_CONDITION)["status"].as_str() {
            write!(f, ", sandbox ready: {ready}, Ready: {}", self.is_ready())?;
        }
        let claim = self.condition(CLAIM);
        if let (Some(reason), Some(message)) = (claim["reason"].as_str(), claim["message"].as_str())
        {
            write!(f, ", {reason}: {message}")?;
        }
        if let Some(sandbox) = self.annotation(RECEIPT_SANDBOX) {
            write!(f, ", receipt {sandbox} {:?}", self.ips_in(RECEIPT_IPS))?;
        }
        if let Some(ips) = self.annotation(CALICO_KEYS[1]) {
            write!(f, ", Calico {ips:?}")?;
        }
        Ok(())
    }
}
