//! The trial itself: start the peers, check that the policies are enforced, and then run the
//! clients.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::time::sleep;

use super::{
    args::Verify,
    install::Install,
    objects::Role,
    plan::{Peer, Plan, WrongFor},
    report::Report,
    rows::{Pace, Place, Row, Tally},
    verdict::{self, Gap},
    workspace::Workspace,
};
use crate::{cluster::text, output};

/// Time for an engine to apply the new policies to running pods.
const CONTROL_PATIENCE: Duration = Duration::from_secs(20);
/// Time for the daemon to judge the last start, and to send its Event.
const EVENT_DELAY: Duration = Duration::from_secs(3);

/// Who publishes the IPs of a series of clients.
#[derive(Clone, Copy, PartialEq)]
enum Publisher {
    KubeletAlone,
    Daemon,
}

struct Trial<'a> {
    workspace: &'a Workspace<'a>,
    /// Where the clients run.
    node: &'a str,
    /// An allowed and a forbidden peer on each node.
    peers: Vec<Peer>,
}

pub async fn run(
    args: &Verify,
    install: &Install,
    workspace: &mut Workspace<'_>,
) -> Result<Report> {
    install.ensure_publishes_in(&workspace.namespace)?;
    let nodes = install.nodes.clone();
    output::remark(format_args!(
        "Starting peers and policies in namespace {}, on {}",
        workspace.namespace,
        nodes.join(" and ")
    ));
    workspace.prepare(install).await?;
    let trial = Trial::start_peers(workspace, &install.nodes).await?;
    output::remark("Checking that the policies are enforced");
    if let Some(verdict) = verdict::on_gaps(&trial.control().await?, nodes.len()) {
        let rows = Vec::new();
        return Ok(Report {
            nodes,
            rows,
            verdict,
        });
    }

    let mut rows = Vec::new();
    let counts = [
        (Pace::Single, args.singles),
        (Pace::Burst, args.burst),
        (Pace::Hook, args.hooks),
    ];
    for (pace, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
        // A strict gate ignores the opt-out.
        let without = match install.settings.is_gate_strict {
            true => None,
            false => Some(trial.series(pace, count, Publisher::KubeletAlone).await?),
        };
        let with = trial.series(pace, count, Publisher::Daemon).await?;
        for (index, peers) in Place::ALL.into_iter().take(nodes.len()).enumerate() {
            rows.push(Row {
                clients: pace,
                peers,
                without: without.as_ref().map(|it| it[index]),
                with: with[index],
            });
        }
    }
    let mut events = Vec::new();
    if !rows.iter().all(|row| row.with.is_right()) {
        sleep(EVENT_DELAY).await;
        events = workspace.events(|pod| pod.contains("-with-")).await;
    }
    let verdict = verdict::on_first_packets(&rows, &install.settings, &events);
    Ok(Report {
        nodes,
        rows,
        verdict,
    })
}

impl<'a> Trial<'a> {
    async fn start_peers(workspace: &'a Workspace<'a>, nodes: &'a [String]) -> Result<Self> {
        let (mut pods, mut roles) = (Vec::new(), Vec::new());
        for (number, node) in nodes.iter().enumerate() {
            for role in [Role::Allowed, Role::Forbidden] {
                let name = format!("{}-{number}", role.name());
                pods.push(workspace.objects.peer(&name, role, node));
                roles.push(role);
            }
        }
        let mut peers = Vec::new();
        for (pod, role) in workspace
            .run_until("Running", &pods)
            .await?
            .iter()
            .zip(roles)
        {
            let ip = text(&pod["status"]["podIP"]).parse();
            peers.push(Peer {
                ip: ip.context("a running peer has no IP")?,
                is_allowed: role == Role::Allowed,
            });
        }
        Ok(Self {
            workspace,
            node: &nodes[0],
            peers,
        })
    }

    /// Checks that the policies hold for running pods: each peer must answer one pod and refuse the
    /// other. Later failures are then due to timing alone.
    async fn control(&self) -> Result<Vec<Gap>> {
        let clients_plan = Plan {
            peers: self.peers.clone(),
            patience_ms: CONTROL_PATIENCE.as_millis() as u64,
            is_control: true,
        };
        let mut strangers_plan = clients_plan.clone();
        for peer in &mut strangers_plan.peers {
            peer.is_allowed = !peer.is_allowed;
        }
        let objects = &self.workspace.objects;
        let pods = [
            objects.dialler("control", Role::Client, self.node, &clients_plan),
            objects.dialler("stranger", Role::Stranger, self.node, &strangers_plan),
        ];
        let results = self.results(&pods).await?;
        let mut gaps = Vec::new();
        for (index, place) in Place::ALL
            .into_iter()
            .take(self.peers.len() / 2)
            .enumerate()
        {
            let (allowed, forbidden) = (2 * index, 2 * index + 1);
            let (client, stranger) = (&results[0], &results[1]);
            ensure!(
                client[allowed].is_some() && stranger[forbidden].is_some(),
                "a peer on the {place} never answered, although the policy allows it; the engine is stuck, or another policy or the network is in the way"
            );
            gaps.extend(client[forbidden].is_none().then_some(Gap::Egress(place)));
            gaps.extend(stranger[allowed].is_none().then_some(Gap::Ingress(place)));
        }
        Ok(gaps)
    }

    /// Returns a tally for each place.
    async fn series(&self, pace: Pace, count: u8, publisher: Publisher) -> Result<Vec<Tally>> {
        let (arm, helper, patience) = match publisher {
            Publisher::Daemon => ("with", "with podip-observer", verdict::MAX_LAG),
            Publisher::KubeletAlone => ("alone", "with kubelet alone", Duration::ZERO),
        };
        output::remark(format_args!("Starting {count} {pace}, {helper}"));
        let plan = Plan {
            peers: self.peers.clone(),
            patience_ms: patience.as_millis() as u64,
            is_control: false,
        };
        let objects = &self.workspace.objects;
        let pods = Vec::from_iter((1..=count).map(|number| {
            let name = format!("{arm}-{}-{number}", pace.name());
            let mut pod = match pace {
                Pace::Hook => objects.hooked_client(&name, self.node, &plan),
                _ => objects.dialler(&name, Role::Client, self.node, &plan),
            };
            if publisher == Publisher::KubeletAlone {
                pod["metadata"]["annotations"]["podip-observer/publish"] = "false".into();
            }
            pod
        }));
        let mut tallies = vec![Tally::default(); self.peers.len() / 2];
        for batch in pods.chunks(if pace == Pace::Burst { pods.len() } else { 1 }) {
            for result in self.results(batch).await? {
                for (tally, pair) in tallies.iter_mut().zip(result.chunks(2)) {
                    tally.add(pair[0], pair[1]);
                }
            }
        }
        Ok(tallies)
    }

    /// Runs the pods to their end. Each has an answer for each peer.
    async fn results(&self, pods: &[Value]) -> Result<Vec<Vec<WrongFor>>> {
        let ended = self.workspace.run_until("Succeeded", pods).await?;
        let result = |pod: &Value| {
            let state = &pod["status"]["containerStatuses"][0]["state"];
            let result = serde_json::from_str(text(&state["terminated"]["message"])).ok();
            let result = result.filter(|it: &Vec<WrongFor>| it.len() == self.peers.len());
            result.with_context(|| format!("pod {} left no result", text(&pod["metadata"]["name"])))
        };
        ended.iter().map(result).collect()
    }
}
