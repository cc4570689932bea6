//! The objects of a trial. Its pods meet the `restricted` pod security level.

use serde_json::{Value, json};

use super::plan::{PORT, Plan};

pub const TRIAL_LABEL: &str = "podip-observer/trial";
const ROLE_LABEL: &str = "podip-observer/role";
/// If `verify` is killed, its pods end by themselves.
const MAX_POD_SECONDS: u32 = 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A peer that admits only clients. A client reaches it once the engine on the peer's node
    /// knows the client's IP.
    Allowed,
    /// A peer that admits anybody. Only the client's egress policy blocks it, once the engine on
    /// the client's node enforces that.
    Forbidden,
    Client,
    /// A pod that no policy selects.
    Stranger,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Forbidden => "forbidden",
            Self::Client => "client",
            Self::Stranger => "stranger",
        }
    }
}

pub struct Objects {
    /// Names and labels everything of one trial.
    pub id: String,
    pub image: String,
    pub pull_secrets: Vec<String>,
}

impl Objects {
    fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.id)
    }

    pub fn metadata(&self, suffix: &str) -> Value {
        json!({
            "name": self.name(suffix),
            "labels": {"app.kubernetes.io/name": "podip-observer-verify", TRIAL_LABEL: self.id},
        })
    }

    pub fn namespace(&self) -> Value {
        let mut metadata = self.metadata("");
        metadata["name"] = self.id.clone().into();
        metadata["labels"]["pod-security.kubernetes.io/enforce"] = "restricted".into();
        json!({"metadata": metadata})
    }

    /// Clients may reach the allowed peers, and nothing else. Only clients may reach those.
    pub fn policies(&self) -> [Value; 2] {
        let pods = |role| json!({"matchLabels": self.selector(role)});
        let clients = json!({
            "podSelector": pods(Role::Client),
            "policyTypes": ["Ingress", "Egress"],
            "egress": [{"to": [{"podSelector": pods(Role::Allowed)}]}],
        });
        let allowed = json!({
            "podSelector": pods(Role::Allowed),
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": pods(Role::Client)}]}],
        });
        [("clients", clients), ("allowed", allowed)]
            .map(|(name, spec)| json!({"metadata": self.metadata(name), "spec": spec}))
    }

    /// The Service of the allowed peers. Annotated clients name it, but still dial the pods' IPs.
    pub fn service(&self) -> Value {
        let spec = json!({
            "selector": self.selector(Role::Allowed),
            "ports": [{"port": PORT}],
            "ipFamilyPolicy": "PreferDualStack",
        });
        json!({"metadata": self.metadata(Role::Allowed.name()), "spec": spec})
    }

    /// The value of the annotation with which a client waits for [`Self::service`].
    pub fn awaited_peers(&self) -> String {
        format!("{}:{PORT}", self.name(Role::Allowed.name()))
    }

    fn selector(&self, role: Role) -> Value {
        json!({TRIAL_LABEL: self.id, ROLE_LABEL: role.name()})
    }

    pub fn peer(&self, name: &str, role: Role, node: &str) -> Value {
        let mut pod = self.pod(name, role, node, command(&["serve", "$(POD_IPS)"]));
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "POD_IPS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIPs"}}}]);
        pod
    }

    pub fn dialler(&self, name: &str, role: Role, node: &str, plan: &Plan) -> Value {
        self.pod(name, role, node, dial(plan))
    }

    /// A client that dials from a postStart hook. Kubelet publishes no IP until that hook has
    /// ended.
    pub fn hooked_client(&self, name: &str, node: &str, plan: &Plan) -> Value {
        let mut pod = self.pod(name, Role::Client, node, command(&["await-hook"]));
        pod["spec"]["containers"][0]["lifecycle"] =
            json!({"postStart": {"exec": {"command": dial(plan)}}});
        pod
    }

    fn pod(&self, name: &str, role: Role, node: &str, command: Value) -> Value {
        let mut metadata = self.metadata(name);
        metadata["labels"][ROLE_LABEL] = role.name().into();
        let pull_secrets = Value::from_iter(self.pull_secrets.iter().map(|it| json!({"name": it})));
        json!({
            "metadata": metadata,
            "spec": {
                "nodeName": node,
                "tolerations": [{"operator": "Exists"}],
                "restartPolicy": "Never",
                "activeDeadlineSeconds": MAX_POD_SECONDS,
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "dnsPolicy": "Default",
                "imagePullSecrets": pull_secrets,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65532,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [{
                    "name": "verify",
                    "image": self.image,
                    "imagePullPolicy": "IfNotPresent",
                    "command": command,
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "resources": {
                        "requests": {"cpu": "10m", "memory": "16Mi"},
                        "limits": {"memory": "64Mi"},
                    },
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }],
            },
        })
    }
}

fn dial(plan: &Plan) -> Value {
    command(&["dial", &json!(plan).to_string()])
}

fn command(words: &[&str]) -> Value {
    [&["podip-observer", "verify-pod"], words].concat().into()
}
