//! The chart's admission rules without the rest of the chart, and the API that serves them as policies.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use tools::chart;

use super::{Lab, PodSpec, Process, Service, wait_until};

const WEBHOOK_ADDRESS: &str = "127.0.0.1:10260";
const TRIAL_POD: &str = "/api/v1/namespaces/default/pods/keep-rule-trial";

impl Lab {
    /// Restarts the apiserver with these versions of MutatingAdmissionPolicy, in place of its flags.
    pub fn serve_mutating_policies(&mut self, versions: &[&str]) -> Result<()> {
        let serve =
            |version| format!("--runtime-config=admissionregistration.k8s.io/{version}=true");
        let gate = "--feature-gates=MutatingAdmissionPolicy=true".to_owned();
        self.options.apiserver_flags = versions.iter().map(serve).chain([gate]).collect();
        self.restart_service(Service::Apiserver)
    }

    /// Denies writes to a pod's status unless this CEL holds. The policy stays, so use a lab of your own.
    pub fn deny_status_writes(&self, name: &str, unless: &str) -> Result<()> {
        let policy = json!({
            "matchConstraints": {"resourceRules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["UPDATE"],
                "resources": ["pods/status"],
            }]},
            "validations": [{"expression": unless, "message": name}],
        });
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (collection, spec) in [
            ("validatingadmissionpolicies", policy),
            ("validatingadmissionpolicybindings", binding),
        ] {
            let path = format!("/apis/admissionregistration.k8s.io/v1/{collection}");
            self.api
                .create(&path, &json!({"metadata": {"name": name}, "spec": spec}))?;
        }
        Ok(())
    }

    /// Whether the keep rule answers a dry run on the pod at this API path.
    pub fn keep_rule_answers(&self, pod: &str) -> Result<bool> {
        let trial =
            json!({"type": "podip-observer/Published", "status": "Unknown", "reason": "Trial"});
        let patch = json!({"status": {"conditions": [trial]}});
        let answer = self
            .api
            .patch(&format!("{pod}/status?dryRun=All"), &patch)?;
        Ok(answer["status"]["conditions"][0]["reason"] == "TrialAnswered")
    }
}

/// All three rules, in force until this drops.
pub struct Rules<'a> {
    lab: &'a Lab,
    manifest: PathBuf,
    _webhook: Option<Process<'a>>,
}

impl<'a> Rules<'a> {
    /// With the webhook as a process on the node, so that it needs no kubelet and adds no pod.
    pub fn in_webhook(lab: &'a Lab) -> Result<Self> {
        Self::in_webhook_for(lab, chart::NAME)
    }

    /// For a daemon whose service account has this name.
    pub fn in_webhook_for(lab: &'a Lab, account: &str) -> Result<Self> {
        let objects = Self::render("none", account)?;
        let mut registration = objects.get("MutatingWebhookConfiguration")?.clone();
        for webhook in registration["webhooks"]
            .as_array_mut()
            .into_iter()
            .flatten()
        {
            let path = webhook["clientConfig"]["service"]["path"].as_str();
            let url = format!("https://{WEBHOOK_ADDRESS}{}", path.unwrap_or_default());
            webhook["clientConfig"] = json!({"url": url});
        }
        let webhook = lab.spawn(lab.daemon_binary()?, |command| {
            command.args(["webhook", "--pod-name=lab", "--listen", WEBHOOK_ADDRESS])
        })?;
        Self::apply(lab, vec![registration], Some(webhook))
    }

    pub fn as_policies(lab: &'a Lab, version: &str, account: &str) -> Result<Self> {
        let mut objects = Self::render(version, account)?.0;
        objects.retain(|it| {
            it["kind"]
                .as_str()
                .is_some_and(|kind| kind.starts_with("Mutating"))
        });
        Self::apply(lab, objects, None)
    }

    /// The backstop, and the rules of a strict gate if they are policies of this version.
    pub fn of_strict_gate(lab: &'a Lab, version: &str) -> Result<Self> {
        let gate = json!({"enabled": true, "strict": true});
        let values = json!({"gate": gate, "policies": {"mutatingAPIVersion": version}});
        let mut objects = chart::render(&values)?.0;
        objects.retain(|it| {
            let is_rule = it["kind"].to_string().contains("MutatingAdmission");
            is_rule || it["metadata"]["name"] == "podip-observer-backstop"
        });
        Self::apply_only(lab, objects, None)
    }

    fn render(version: &str, account: &str) -> Result<chart::Objects> {
        chart::render(&json!({
            "followHostIP": true,
            "serviceAccount": {"name": account},
            "policies": {"mutatingAPIVersion": version},
        }))
    }

    fn apply_only(lab: &'a Lab, objects: Vec<Value>, webhook: Option<Process<'a>>) -> Result<Self> {
        let rules = Self {
            lab,
            manifest: lab.path("rules.json"),
            _webhook: webhook,
        };
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        tools::write(&rules.manifest, list.to_string())?;
        rules.kubectl("apply").map(|()| rules)
    }

    fn apply(lab: &'a Lab, objects: Vec<Value>, webhook: Option<Process<'a>>) -> Result<Self> {
        let rules = Self::apply_only(lab, objects, webhook)?;
        let pod = PodSpec::new("keep-rule-trial").spec(json!({"schedulerName": "nobody"}));
        lab.api.create("/api/v1/namespaces/default/pods", &pod.0)?;
        let answered = wait_until("the keep rule", || lab.keep_rule_answers(TRIAL_POD));
        lab.api.delete(TRIAL_POD)?;
        answered.map(|()| rules)
    }

    fn kubectl(&self, verb: &str) -> Result<()> {
        let file = format!("--filename={}", self.manifest.display());
        self.lab.kubectl(&[verb, &file])?;
        self.lab.await_policies()
    }
}

impl Drop for Rules<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.kubectl("delete") {
            eprintln!("cannot remove the admission rules: {error:#}");
        }
    }
}
