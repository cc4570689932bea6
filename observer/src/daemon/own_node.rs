//! Follows the daemon's own Node: its IPs for hostNetwork pods, and the startup taint.

use std::{sync::Arc, time::Duration};

use observer_core::{Health, Input, Outcome, Part};
use tokio::{sync::watch, time::timeout};
use tracing::info;

use super::Daemon;
use crate::cluster::{Api, Collection, OwnNode, Update};

const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// The Node as last seen, or why the watch on it is down.
type Latest = Result<OwnNode, String>;

pub async fn follow(daemon: Arc<Daemon>, api: Api, tells_ips: bool, taint: Option<String>) {
    let mut updates = Collection::node(&daemon.node_name).follow::<OwnNode>(api.clone());
    let latest = watch::Sender::new(Ok(OwnNode::default()));
    if let Some(key) = taint {
        tokio::spawn(remove_taint(daemon.clone(), api, key, latest.subscribe()));
    }
    let mut last = OwnNode::default();
    while let Some(update) = updates.recv().await {
        match update {
            Update::Listed(mut nodes) => last = nodes.pop().unwrap_or_default(),
            Update::Changed(node) => last = node,
            Update::Deleted(_) => last = OwnNode::default(),
            Update::Connected(Ok(())) => {}
            Update::Connected(Err(reason)) => {
                drop(latest.send_replace(Err(reason)));
                continue;
            }
        }
        if tells_ips && !last.ips().is_empty() {
            daemon.step(Input::NodeIps(last.ips()));
        }
        drop(latest.send_replace(Ok(last.clone())));
    }
}

/// Removes the taint whenever the Node has it and the daemon is ready for pods.
async fn remove_taint(
    daemon: Arc<Daemon>,
    api: Api,
    key: String,
    mut latest: watch::Receiver<Latest>,
) {
    let mut health = daemon.health.subscribe();
    let report = |error: Option<String>| {
        daemon.report(
            Part::Taint,
            error.map(|error| format!("cannot remove the taint {key}: {error}")),
        );
    };
    loop {
        let indexes = (latest.borrow_and_update().clone()).map(|node| node.taint_indexes(&key));
        let mut pause = Duration::MAX;
        match indexes {
            Ok(indexes) if !indexes.is_empty() => {
                tokio::select! {
                    _ = health.wait_for(Health::can_take_pods) => {}
                    _ = latest.changed() => continue,
                }
                match api.remove_taint(&daemon.node_name, &key, &indexes).await {
                    Ok(()) => info!(taint = key, "removed the startup taint"),
                    // The taints have changed, and the watch is about to say how.
                    Err(error) if error.outcome() == Outcome::Conflict => {}
                    Err(error) => report(Some(error.to_string())),
                }
                pause = RETRY_PAUSE;
            }
            unknown_or_gone => report(unknown_or_gone.err()),
        }
        let _ = timeout(pause, latest.changed()).await;
    }
}
