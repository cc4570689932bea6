//! The trial itself: start the peers, check that the policies are enforced, and then run the
//! clients.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use observer_core::AWAIT_PEERS;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    args::Verify,
    gaps::{self, Direction, Gap},
    install::Install,
    objects::Role,
    plan::{Peer, Plan, WrongFor},
    report::Report,
    routes::{self, Route, family_name},
    rows::{Pace, Place, Row, Tally, longest},
    verdict::{self, Findings},
    workspace::Workspace,
};
use crate::{cluster::text, output};

/// Time for an engine to apply the new policies to running pods.
const CONTROL_PATIENCE: Duration = Duration::from_secs(20);
/// Time for the daemon to judge the last start, and to send its Event.
const EVENT_DELAY: Duration = Duration::from_secs(3);

/// What help a series of clients gets.
#[derive(Clone, Copy)]
enum Help {
    KubeletAlone,
    Daemon,
    DaemonAndAnnotation,
}

struct Trial<'a> {
    workspace: &'a Workspace<'a>,
    /// Where the clients run.
    node: &'a str,
    routes: Vec<Route>,
}

/// What one pod's dials met on one route.
struct Dials {
    route: Route,
    allowed: WrongFor,
    forbidden: WrongFor,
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
    let gaps = trial.control().await?;
    let engine = install.settings.found_engine.clone();
    let (rows, verdict) = match gaps::judge(&gaps, &trial.routes, engine.as_deref()) {
        Some(verdict) => (Vec::new(), verdict),
        None => {
            let findings = first_packets(args, install, &trial).await?;
            let verdict = verdict::on_first_packets(&findings, &install.settings);
            (findings.rows, verdict)
        }
    };
    Ok(Report {
        nodes,
        families: routes::families(&trial.routes).map(family_name).collect(),
        engine,
        gaps,
        rows,
        verdict,
    })
}

async fn first_packets(args: &Verify, install: &Install, trial: &Trial<'_>) -> Result<Findings> {
    let mut rows = Vec::new();
    let counts = [
        (Pace::Single, args.singles),
        (Pace::Burst, args.burst),
        (Pace::Hook, args.hooks),
    ];
    for (pace, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
        let count = usize::from(count);
        // A strict gate ignores the opt-out.
        let without = match install.settings.is_gate_strict {
            true => None,
            false => Some(trial.series(pace, count, Help::KubeletAlone).await?),
        };
        let with = trial.series(pace, count, Help::Daemon).await?;
        for (index, peers) in trial.places().enumerate() {
            rows.push(Row {
                clients: pace,
                peers,
                without: without.as_ref().map(|it| it[index]),
                with: with[index],
                with_peers: None,
            });
        }
    }
    let mut service_error = None;
    if verdict::should_try_annotation(&rows, &install.settings) {
        output::remark(
            "The other node is late, so making a Service for annotated pods to wait for",
        );
        // Without a Service the advice still stands, though unproven.
        match trial.workspace.expose_allowed_peers(&trial.routes).await {
            Ok(()) => trial.repeat_with_annotation(&mut rows).await?,
            Err(error) => service_error = Some(format!("{error:#}")),
        }
    }
    let mut events = None;
    if !rows.iter().all(|row| row.with.is_right()) && !install.settings.has_events_off {
        sleep(EVENT_DELAY).await;
        events = trial.workspace.events(|pod| pod.contains("-with-")).await;
    }
    Ok(Findings {
        rows,
        events,
        service_error,
    })
}

impl<'a> Trial<'a> {
    async fn start_peers(workspace: &'a Workspace<'a>, nodes: &'a [String]) -> Result<Self> {
        let mut pods = Vec::new();
        for (number, node) in nodes.iter().enumerate() {
            for role in [Role::Allowed, Role::Forbidden] {
                let name = format!("{}-{number}", role.name());
                pods.push(workspace.objects.peer(&name, role, node));
            }
        }
        Ok(Self {
            workspace,
            node: &nodes[0],
            routes: Route::to_all(&workspace.run_until("Running", &pods).await?)?,
        })
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        let is_tried = |&place: &Place| self.routes.iter().any(|it| it.place == place);
        Place::ALL.into_iter().filter(is_tried)
    }

    fn peers(&self) -> Vec<Peer> {
        self.routes.iter().flat_map(|it| it.peers()).collect()
    }

    /// Checks that the policies hold for running pods: each peer must answer one pod and refuse the
    /// other. Later failures are then due to timing alone.
    async fn control(&self) -> Result<Vec<Gap>> {
        let clients_plan = Plan {
            peers: self.peers(),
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
        for (client, stranger) in results[0].iter().zip(&results[1]) {
            let route = &client.route;
            ensure!(
                client.allowed.is_some() && stranger.forbidden.is_some(),
                "a peer on the {} never answered over {}, although the policy allows it; the engine is stuck, or another policy or the network is in the way",
                route.place,
                family_name(route.family)
            );
            let gap = |direction| Gap::on(route, direction);
            gaps.extend(client.forbidden.is_none().then(|| gap(Direction::Egress)));
            gaps.extend(stranger.allowed.is_none().then(|| gap(Direction::Ingress)));
        }
        Ok(gaps)
    }

    /// Repeats each series in which the other node dropped a client.
    async fn repeat_with_annotation(&self, rows: &mut [Row]) -> Result<()> {
        for series in rows.chunk_by_mut(|one, next| one.clients == next.clients) {
            let is_failed = |row: &&Row| row.peers == Place::OtherNode && row.with.dropped > 0;
            let Some(failed) = series.iter().find(is_failed) else {
                continue;
            };
            let (pace, count) = (failed.clients, failed.with.clients);
            let tallies = self.series(pace, count, Help::DaemonAndAnnotation).await?;
            for (row, tally) in series.iter_mut().zip(tallies) {
                row.with_peers = Some(tally);
            }
        }
        Ok(())
    }

    /// Returns a tally for each place. A client counts once there, by its worse family.
    async fn series(&self, pace: Pace, count: usize, help: Help) -> Result<Vec<Tally>> {
        let (arm, helper, patience) = match help {
            Help::KubeletAlone => ("alone", "with kubelet alone", Duration::ZERO),
            Help::Daemon => ("with", "with podip-observer", verdict::MAX_LAG),
            Help::DaemonAndAnnotation => ("with-peers", "with the annotation", verdict::MAX_LAG),
        };
        output::remark(format_args!("Starting {count} {pace}, {helper}"));
        let plan = Plan {
            peers: self.peers(),
            patience_ms: patience.as_millis() as u64,
            is_control: false,
        };
        let objects = &self.workspace.objects;
        let annotations = match help {
            Help::KubeletAlone => json!({"podip-observer/publish": "false"}),
            Help::Daemon => json!({}),
            Help::DaemonAndAnnotation => json!({AWAIT_PEERS: objects.awaited_peers()}),
        };
        let pods = Vec::from_iter((1..=count).map(|number| {
            let name = format!("{arm}-{}-{number}", pace.name());
            let mut pod = match pace {
                Pace::Hook => objects.hooked_client(&name, self.node, &plan),
                _ => objects.dialler(&name, Role::Client, self.node, &plan),
            };
            pod["metadata"]["annotations"] = annotations.clone();
            pod
        }));
        let mut tallies = vec![Tally::default(); self.places().count()];
        for batch in pods.chunks(if pace == Pace::Burst { pods.len() } else { 1 }) {
            for result in self.results(batch).await? {
                for (tally, place) in tallies.iter_mut().zip(self.places()) {
                    let dials = result.iter().filter(|it| it.route.place == place);
                    tally.add(
                        longest(dials.clone().map(|it| it.allowed)),
                        longest(dials.map(|it| it.forbidden)),
                    );
                }
            }
        }
        Ok(tallies)
    }

    /// Runs the pods to their end. Each has an answer for each route.
    async fn results(&self, pods: &[Value]) -> Result<Vec<Vec<Dials>>> {
        let ended = self.workspace.run_until("Succeeded", pods).await?;
        let result = |pod: &Value| {
            let state = &pod["status"]["containerStatuses"][0]["state"];
            let result = serde_json::from_str(text(&state["terminated"]["message"])).ok();
            let result = result.filter(|it: &Vec<WrongFor>| it.len() == 2 * self.routes.len());
            let name = text(&pod["metadata"]["name"]);
            let result = result.with_context(|| format!("pod {name} left no result"))?;
            let dials = |(&route, pair): (&Route, &[WrongFor])| Dials {
                route,
                allowed: pair[0],
                forbidden: pair[1],
            };
            Ok(self
                .routes
                .iter()
                .zip(result.chunks(2))
                .map(dials)
                .collect())
        };
        ended.iter().map(result).collect()
    }
}
