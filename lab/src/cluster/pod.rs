//! Pods to create, and pods as the apiserver shows them.

use std::ops::Deref;

use machine::options::BUSYBOX_IMAGE;
use serde_json::{Value, json};

use super::merge;
use super::software::IDLE;

/// The daemon's own annotations.
pub const POD_IPS: &str = "podip-observer/pod-ips";
pub const NODE_IPS: &str = "podip-observer/node-ips";
pub const SANDBOX_ID: &str = "podip-observer/sandbox-id";
pub const CLAIM: &str = "podip-observer/Published";
pub const SANDBOX_CONDITION: &str = "PodReadyToStartContainers";
pub(super) const SERVED: &str = "served";

/// What a pod's main container prints first: the time, then its addresses.
const REPORT: &str = "adjtimex; ip -o address show dev eth0 scope global; echo reported";

/// A busybox pod that idles and goes at once when deleted. Scripts are for `sh -c`.
#[derive(Clone, Debug)]
pub struct PodSpec(pub Value);

impl PodSpec {
    pub fn new(name: &str) -> Self {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": BUSYBOX_IMAGE}],
            },
        });
        Self(pod).script(IDLE)
    }

    /// Runs `script` instead of idling, after the report for [`Namespace::own_view`](super::Namespace::own_view).
    pub fn script(self, script: &str) -> Self {
        self.container(json!({"command": ["sh", "-c", format!("{REPORT}; {script}")]}))
    }

    /// Runs `script` before anything else, even the report. Call it after [`Self::script`].
    pub fn first_runs(mut self, script: &str) -> Self {
        let rest = &mut self.0["spec"]["containers"][0]["command"][2];
        *rest = format!("{script}; {}", rest.as_str().unwrap_or_default()).into();
        self
    }

    /// Runs exactly `argv`, with no report before it.
    pub fn command(self, argv: &[&str]) -> Self {
        self.container(json!({"command": argv}))
    }

    pub fn post_start(self, script: &str) -> Self {
        self.container(
            json!({"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", script]}}}}),
        )
    }

    /// Adds a postStart hook that lasts until [`Namespace::release`](super::Namespace::release) or
    /// the pod's deletion. Kubelet cannot publish the pod's IP before then.
    pub fn held(self) -> Self {
        self.post_start("until [ -e /tmp/released ]; do sleep 0.2; done")
    }

    pub fn init_container(self, script: &str) -> Self {
        let init = json!({"name": "init", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script]});
        self.spec(json!({"initContainers": [init]}))
    }

    pub fn image(self, image: &str) -> Self {
        self.container(json!({"image": image}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.merge(json!({"metadata": {"labels": {key: value}}}))
    }

    /// See [`Namespace::expose`](super::Namespace::expose).
    pub fn behind_service(self) -> Self {
        self.label(SERVED, "true")
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.merge(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Makes every sandbox of the pod fail after CNI ADD.
    pub fn failing_sandbox(self) -> Self {
        let sysctl = json!({"name": "net.ipv4.ip_local_port_range", "value": "nonsense"});
        self.spec(json!({"securityContext": {"sysctls": [sysctl]}}))
    }

    pub fn host_network(self) -> Self {
        self.spec(json!({"hostNetwork": true}))
    }

    pub fn restart_policy(self, policy: &str) -> Self {
        self.spec(json!({"restartPolicy": policy}))
    }

    /// A Job of such pods, which bears the pod's name.
    pub fn into_job(self, completions: usize, parallelism: usize) -> Value {
        let pod = self.restart_policy("Never").0;
        json!({
            "metadata": {"name": pod["metadata"]["name"]},
            "spec": {
                "completions": completions,
                "parallelism": parallelism,
                "template": {"spec": pod["spec"]},
            },
        })
    }

    /// Merges `patch` into the main container.
    pub fn container(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"]["containers"][0], &patch);
        self
    }

    /// Merges `patch` into the pod's spec.
    pub fn spec(self, patch: Value) -> Self {
        self.merge(json!({"spec": patch}))
    }

    /// Merges `patch` into the whole pod.
    pub fn merge(mut self, patch: Value) -> Self {
        merge(&mut self.0, &patch);
        self
    }
}

/// A pod from the apiserver. Index it like JSON for whatever has no method.
#[derive(Clone, Debug)]
pub struct Pod(pub Value);

impl Pod {
    pub fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn phase(&self) -> &str {
        self["status"]["phase"].as_str().unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        self.phase() == "Running"
    }

    pub fn has_succeeded(&self) -> bool {
        self.phase() == "Succeeded"
    }

    /// `status.podIPs`, in order.
    pub fn ips(&self) -> Vec<String> {
        let entries = self["status"]["podIPs"].as_array().into_iter().flatten();
        entries
            .filter_map(|entry| Some(entry["ip"].as_str()?.to_owned()))
            .collect()
    }

    pub fn has_ip(&self) -> bool {
        self["status"]["podIP"].is_string()
    }

    /// The IPs that the daemon's receipt names: its claim, or else its annotation.
    pub fn receipt(&self) -> Vec<String> {
        match self.claim_field("ips") {
            Some(ips) => split(ips),
            None => self.annotated_ips(),
        }
    }

    pub fn receipt_sandbox(&self) -> Option<&str> {
        self.claim_field("sandbox").or(self.annotation(SANDBOX_ID))
    }

    pub fn annotated_ips(&self) -> Vec<String> {
        self.annotation(POD_IPS).map(split).unwrap_or_default()
    }

    /// `None` also for a claim whose IPs have been taken back.
    pub fn claim_field(&self, name: &str) -> Option<&str> {
        let claim = Some(self.condition(CLAIM)).filter(|it| it["status"] == "True")?;
        let mut fields = claim["message"].as_str()?.split(' ');
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    /// Null if it has none of this type.
    pub fn condition(&self, kind: &str) -> &Value {
        let mut conditions = tools::chart::items(&self["status"]["conditions"]);
        let found = conditions.find(|condition| condition["type"] == kind);
        found.unwrap_or(&Value::Null)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
}

fn split(list: &str) -> Vec<String> {
    list.split(',').map(str::to_owned).collect()
}

impl Deref for Pod {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
