//! Starts the gate's adapters, and takes the gate out of the chain if the daemon stops for good.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use observer_core::{
    Engine, GateSettings, Health, Input, Ips, Node, Part, PodName, chain::ChainEntry,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{Daemon, Settings};
use crate::{
    cluster::{Api, Collection, Permission, Update},
    gate::{Installer, Server, engines::Monitor, leave_chain},
};

/// Well within the pod's termination grace period.
const DISMISSAL_TIMEOUT: Duration = Duration::from_secs(4);
const BETWEEN_CHECKS_OF_POLICIES: Duration = Duration::from_secs(30);

/// Returns the installer, which has yet to run.
pub fn start(
    daemon: &Arc<Daemon>,
    settings: &Settings,
    gate: &GateSettings,
    engine_questions: mpsc::Receiver<Vec<PodName>>,
) -> Result<Installer> {
    if let Some(engine) = gate.engine {
        watch_engine(daemon, engine, engine_questions)?;
    }
    let (turned_off, is_turned_off) = watch::channel(false);
    if let (Some(api), Some((namespace, name))) = (&daemon.api, &settings.gate_config_map) {
        let config_map = Collection::config_map(namespace, name);
        tokio::spawn(follow_config_map(
            config_map,
            api.clone(),
            gate.strictness.strict,
            turned_off,
        ));
    }
    let stepper = daemon.clone();
    let deliver = Arc::new(move |input| stepper.step(input));
    let socket = &settings.gate_socket;
    Ok(Installer {
        entry: ChainEntry::new(gate, socket.clone()),
        server: Server::new(socket.clone(), daemon.gate_calls.clone(), deliver.clone()),
        runtime: daemon.runtime.clone(),
        is_turned_off,
        own_pod_uid: settings.runtime.own_pod_uid.clone(),
        orphan_timeout: settings.gate_orphan_timeout,
        deliver,
    })
}

fn watch_engine(
    daemon: &Arc<Daemon>,
    engine: Engine,
    questions: mpsc::Receiver<Vec<PodName>>,
) -> Result<()> {
    if engine.needs_policies()
        && let Some(api) = &daemon.api
    {
        tokio::spawn(clear_problem_with_policies(daemon.clone(), api.clone()));
    }
    let (sampled, told, answered) = (daemon.clone(), daemon.clone(), daemon.clone());
    Monitor::new(daemon.engine_search.clone(), engine)
        .spawn(
            questions,
            move || youngest_ips(&sampled.lock().node),
            move |problem| told.report(Part::Engine, problem),
            move |found| answered.step(Input::Engine(found)),
        )
        .context("cannot start the engine's thread")
}

/// Policies are listed only for held pods, so on an idle node the problem would outlast its cure.
async fn clear_problem_with_policies(daemon: Arc<Daemon>, api: Api) {
    let mut health = daemon.health.subscribe();
    let has_problem = |it: &Health| it.problems.contains_key(&Part::Policies);
    while health.wait_for(has_problem).await.is_ok() {
        sleep(BETWEEN_CHECKS_OF_POLICIES).await;
        if api.allows(Permission::LIST_POLICIES).await.unwrap_or(false) {
            daemon.report(Part::Policies, None);
        }
    }
}

fn youngest_ips(node: &Node) -> Ips {
    let with_ips = node.starts().filter(|it| !it.ips.is_empty());
    let youngest = with_ips.max_by_key(|it| it.created_at);
    youngest.map(|it| it.ips).unwrap_or_default()
}

/// At shutdown, takes the gate out of the CNI chain if no other daemon will come to this node.
pub async fn leave_if_dismissed(daemon: &Daemon, settings: &Settings) {
    let runtime = daemon.runtime.borrow().clone();
    let ask = async {
        let (runtime, api, _) = (runtime?, daemon.api.as_ref()?, settings.core.gate.as_ref()?);
        let own = runtime.own_sandbox(settings.runtime.own_pod_uid.as_deref());
        let own = own.await.ok()?.filter(|it| it.has_daemon_set())?;
        let dismissal = api.dismissal(&own.pod.namespace, &daemon.node_name).await?;
        Some((dismissal, runtime.cni_dirs().await.ok()?))
    };
    if let Ok(Some((dismissal, dirs))) = timeout(DISMISSAL_TIMEOUT, ask).await {
        match leave_chain(&dirs) {
            Ok(files) => info!(?files, "the gate has left the CNI chain, as {dismissal}"),
            Err(error) => {
                warn!("the gate cannot leave the CNI chain, although {dismissal}: {error:#}")
            }
        }
    }
}

/// Turns the gate off when the ConfigMap says so or is deleted. One that has never been seen, or
/// cannot be read, changes nothing.
async fn follow_config_map(
    config_map: Collection,
    api: Api,
    is_strict: bool,
    turned_off: watch::Sender<bool>,
) {
    let mut updates = config_map.follow::<ConfigMap>(api);
    let (mut was_seen, mut has_said_strict) = (false, false);
    while let Some(update) = updates.recv().await {
        let latest = match update {
            Update::Listed(mut found) => found.pop(),
            Update::Changed(config_map) => Some(config_map),
            Update::Deleted(_) => None,
            Update::Connected(_) => continue,
        };
        was_seen |= latest.is_some();
        let mode = latest.map(|it| {
            it.data
                .unwrap_or_default()
                .remove("gate")
                .unwrap_or_default()
        });
        has_said_strict |= mode.as_deref() == Some("strict");
        turned_off.send_replace(match mode.as_deref() {
            None => was_seen,
            // Going from strict to on also removes the backstop policy, and without it this strict
            // daemon would refuse every pod until it is replaced.
            Some("on") => is_strict && has_said_strict,
            Some(mode) => mode == "off",
        });
    }
}
