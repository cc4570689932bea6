//! Starts the gate's adapters.

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use observer_core::{GateSettings, Input, Part, PodName, chain::ChainEntry};
use tokio::sync::watch;

use super::{Daemon, Settings};
use crate::{
    cluster::{Api, Collection, Update},
    gate::{Installer, Server, engines},
};

/// Returns the installer, which has yet to run.
pub fn start(
    daemon: &Arc<Daemon>,
    settings: &Settings,
    gate: &GateSettings,
    engine_questions: mpsc::Receiver<Vec<PodName>>,
) -> Result<Installer> {
    if let Some(engine) = gate.engine {
        let daemon = daemon.clone();
        let answer = move |found: Result<_, String>| {
            daemon.report(Part::Engine, found.as_ref().err().cloned());
            daemon.step(Input::Engine(found.ok()));
        };
        engines::spawn(
            settings.kernel.host.clone(),
            engine,
            engine_questions,
            answer,
        )
        .context("cannot start the engine's thread")?;
    }
    let (turned_off, is_turned_off) = watch::channel(false);
    if let (Some(api), Some((namespace, name))) = (&daemon.api, &settings.gate_config_map) {
        let config_map = Collection::config_map(namespace, name);
        tokio::spawn(follow_config_map(config_map, api.clone(), turned_off));
    }
    let stepper = daemon.clone();
    let deliver = Arc::new(move |input| stepper.step(input));
    let socket = &settings.gate_socket;
    Ok(Installer {
        entry: ChainEntry::new(gate, socket.clone()),
        server: Server::new(socket.clone(), daemon.gate_calls.clone(), deliver.clone()),
        runtime: daemon.runtime.clone(),
        is_turned_off,
        deliver,
    })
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
