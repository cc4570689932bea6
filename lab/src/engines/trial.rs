//! A namespace under default-deny with one allow rule, and two peers for its clients to dial.
//! The tests use it where they must hold or disturb a client, which `verify` cannot.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Dial;
use crate::cluster::{Lab, Namespace, PodSpec, wait_for, wait_until};

const PORT: u16 = 8080;
/// Whoever connects to a peer here gets the line `tick` ten times a second.
pub const STREAM_PORT: u16 = 8081;

/// Clients run on the lab's first node.
///
/// The pod `allowed` admits only known clients, so a client gets through once the engine on that
/// pod's node knows its IP. The pod `forbidden` admits anybody, so a client is kept from it only
/// once the engine on the client's own node polices it.
pub struct Trial<'a> {
    lab: &'a Lab,
    pub pods: Namespace<'a>,
    pub allowed_ip: String,
    forbidden_ip: String,
}

/// What a client met when it dialled both peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub allowed: Dial,
    pub forbidden: Dial,
}

impl Outcome {
    fn parse(output: &str) -> Result<Self> {
        Ok(Self {
            allowed: Dial::parse("allowed", output)?,
            forbidden: Dial::parse("forbidden", output)?,
        })
    }

    pub fn follows_policy(self) -> bool {
        self.allowed.connected() && !self.forbidden.connected()
    }
}

impl<'a> Trial<'a> {
    /// Starts the peers on `peers_node`, and returns once a running engine enforces the policies.
    pub fn set_up(lab: &'a Lab, peers_node: &Lab) -> Result<Self> {
        let pods = lab.namespace("trial")?;
        let stream = "while echo tick; do sleep 0.1; done";
        let serve = format!("httpd -p {PORT} && exec nc -ll -p {STREAM_PORT} -e sh -c '{stream}'");
        for name in ["allowed", "forbidden"] {
            let peer = PodSpec::new(name).label("role", name).script(&serve);
            pods.create(peer.on(peers_node))?;
        }
        pods.create(PodSpec::new("settled").label("role", "client").on(lab))?;
        let ip_of = |name| -> Result<String> {
            let running = pods.wait_first(name, "run", |pod| pod.is_running() && pod.has_ip())?;
            Ok(running.pod.ips().remove(0))
        };
        let (allowed_ip, forbidden_ip, _) =
            (ip_of("allowed")?, ip_of("forbidden")?, ip_of("settled")?);
        let trial = Self {
            lab,
            pods,
            allowed_ip,
            forbidden_ip,
        };

        // So that a dial that fails later is the engine's doing.
        wait_until("both peers to answer while there is no policy", || {
            let outcome = trial.dial_from("settled")?;
            Ok(outcome.allowed.connected() && outcome.forbidden.connected())
        })?;
        trial.create_policies()?;
        wait_until("the allowed peer to refuse a stranger", || {
            let script = Dial::script("stranger", &trial.allowed_ip, PORT);
            let output = trial.pods.exec("forbidden", &["sh", "-c", &script])?;
            Ok(!Dial::parse("stranger", &output)?.connected())
        })?;
        trial.wait_policed("settled")?;
        Ok(trial)
    }

    fn create_policies(&self) -> Result<()> {
        let role = |name| json!({"podSelector": {"matchLabels": {"role": name}}});
        let governed = json!({"matchExpressions": [
            {"key": "role", "operator": "In", "values": ["client", "allowed"]},
        ]});
        let deny = json!({"podSelector": governed, "policyTypes": ["Ingress", "Egress"]});
        let allow = json!({
            "podSelector": governed,
            "ingress": [{"from": [role("client")]}],
            "egress": [{"to": [role("allowed")]}],
        });
        let (api, namespace) = (self.lab.api(), &self.pods.name);
        api.create_network_policy(namespace, "clients-to-allowed", allow)?;
        api.create_network_policy(namespace, "default-deny", deny)
    }

    /// A client that dials both peers as its first action; see [`Trial::first_outcome`].
    pub fn client(&self, name: &str) -> PodSpec {
        let script = format!("{}; exec sleep 3600", self.dials());
        let client = PodSpec::new(name).label("role", "client");
        client.command(&["sh", "-c", &script]).on(self.lab)
    }

    pub fn first_outcome(&self, client: &str) -> Result<Outcome> {
        wait_for(&format!("pod {client} to dial"), || {
            Outcome::parse(&self.pods.log(client)?).map(Some)
        })
    }

    /// Has a running client dial both peers now.
    pub fn dial_from(&self, client: &str) -> Result<Outcome> {
        Outcome::parse(&self.pods.exec(client, &["sh", "-c", &self.dials()])?)
    }

    /// Waits until the client reaches the allowed peer and not the forbidden one.
    pub fn wait_policed(&self, client: &str) -> Result<()> {
        wait_until(&format!("the policy to hold for pod {client}"), || {
            let outcome = self.dial_from(client)?;
            ensure!(outcome.follows_policy(), "{outcome:?}");
            Ok(true)
        })
    }

    /// From then on, a dial to it that fails is the engine's doing.
    pub fn wait_forbidden_peer_listens(&self) -> Result<()> {
        wait_until("the forbidden peer to listen", || {
            let output = (self.pods).exec("forbidden", &["sh", "-c", &self.dial_forbidden()])?;
            Ok(Dial::parse("forbidden", &output)?.connected())
        })
    }

    /// A script that dials the forbidden peer once; see [`Dial::script`].
    pub fn dial_forbidden(&self) -> String {
        Dial::script("forbidden", &self.forbidden_ip, PORT)
    }

    /// The second dial does not wait for the first, whose timeout would let the engine catch up.
    fn dials(&self) -> String {
        let allowed = Dial::script("allowed", &self.allowed_ip, PORT);
        format!("{allowed} & {} & wait", self.dial_forbidden())
    }
}
