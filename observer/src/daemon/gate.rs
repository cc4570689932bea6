//! Starts the gate's adapters, or takes a gate that is off out of the CNI chain.

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use observer_core::{Input, Part, PodName, chain::ChainEntry};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{Daemon, Settings};
use crate::{
    cluster::{Api, Collection, Update},
    gate::{self, Installer, Paths, Server, engines},
};

pub fn start(
    daemon: &Arc<Daemon>,
    settings: &Settings,
    engine_questions: mpsc::Receiver<Vec<PodName>>,
) -> Result<()> {
    let paths = &settings.gate_paths;
    let Some(gate) = &settings.core.gate else {
        leave_chain(paths);
        return Ok(());
    };
    if let Some(engine) = gate.engine {
        let daemon = daemon.clone();
        let answer = move |found: Result<_, String>| {
            daemon.report(Part::Engine, found.as_ref().err().cloned());
            daemon.step(Input::Engine(found.ok()));
        };
        engines::spawn(engine, engine_questions, answer)
            .context("cannot start the engine's thread")?;
    }
    let (turned_off, is_turned_off) = watch::channel(false);
    if let (Some(api), Some((namespace, name))) = (&daemon.api, &settings.gate_config_map) {
        let config_map = Collection::config_map(namespace, name);
        tokio::spawn(follow_config_map(config_map, api.clone(), turned_off));
    }
    let stepper = daemon.clone();
    let deliver = Arc::new(move |input| stepper.step(input));
    let installer = Installer {
        paths: paths.clone(),
        entry: ChainEntry::new(gate, paths.socket.clone()),
        server: Server::new(
            paths.socket.clone(),
            daemon.gate_calls.clone(),
            deliver.clone(),
        ),
        runtime: daemon.runtime.clone(),
        is_turned_off,
        deliver,
    };
    installer
        .spawn()
        .context("cannot follow the CNI configuration")
}

/// Unless the gate is another daemon's.
fn leave_chain(paths: &Paths) {
    if !gate::was_installed(paths) || gate::is_served(&paths.socket) {
        return;
    }
    match gate::leave_chain(paths, false) {
        Ok(files) if files.is_empty() => {}
        Ok(files) => info!(?files, "the gate is off, and has left the CNI chain"),
        Err(error) => warn!("the gate is off, but cannot leave the CNI chain: {error:#}"),
    }
}

/// A ConfigMap that was never seen, or cannot be read, says nothing.
async fn follow_config_map(config_map: Collection, api: Api, turned_off: watch::Sender<bool>) {
    let mut updates = config_map.follow::<ConfigMap>(api);
    let mut was_seen = false;
    while let Some(update) = updates.recv().await {
        let latest = match update {
            Update::Listed(mut found) => found.pop(),
            Update::Changed(config_map) => Some(config_map),
            Update::Deleted(_) => None,
            Update::Connected(_) => continue,
        };
        was_seen |= latest.is_some();
        let says_off = |it: ConfigMap| {
            it.data
                .is_some_and(|data| data.get("gate").is_some_and(|it| it == "off"))
        };
        turned_off.send_replace(latest.map_or(was_seen, says_off));
    }
}
