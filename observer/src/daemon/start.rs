//! Start-up and shutdown. Probes attach before anything is scanned, and nothing here waits for the runtime or
//! the apiserver.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use observer_core::{Connection, Input, Node, Pod};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tracing::{error, info};
use tracing_appender::non_blocking::ErrorCounter;

use super::{Daemon, Settings, State, process, report::Reporter};
use crate::{
    admin::{self, Metrics},
    clients::Limit,
    clock,
    cluster::{Api, Collection, NodeIps, Permission, Update},
    feed::{self, Hub, Instruments, api::StatusResponse},
    kernel::{Belief, Source, Threads},
    runtime,
};

/// Time for subscribers to hear that the daemon is stopping, and for writes in flight to land.
const LAST_WORDS: Duration = Duration::from_millis(50);
const LAST_WRITES: Duration = Duration::from_secs(1);
/// What is installed changes most around the daemon's own installation, and every node asks.
const INSTALLED_PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));

pub async fn run(mut settings: Settings, dropped_log_lines: ErrorCounter) -> anyhow::Result<()> {
    info!(
        version = env!("CARGO_PKG_VERSION"),
        node = settings.node_name,
        "starting"
    );
    process::raise_priority(settings.nice);
    process::return_large_blocks();
    let mut source = Source::attach(&settings.kernel)?;
    settings.core.tier = source.tier;
    source.log_choice();
    process::release_free_memory();

    let api = settings.cluster.clone().map(Api::new).transpose()?;
    let node = Node::new(settings.core.clone(), clock::now());
    let health = watch::Sender::new(node.health());
    let metrics = Arc::new(Metrics::new(source.tier, dropped_log_lines));
    source.muted_events = metrics.muted_events.clone();
    let hub = Hub::new(
        first_status(&settings),
        health.subscribe(),
        instruments(&metrics),
    );
    let hub = Arc::new(hub);
    let options = feed::Options {
        path: settings.socket.clone(),
        group: settings.socket_group,
        max_subscribers: settings.max_subscribers as usize,
    };
    let socket = feed::Server::start(options, hub.clone(), count_refusals(metrics.clone())).await?;
    if let Some(address) = settings.listen {
        let subject = admin::Subject {
            metrics: metrics.clone(),
            health: health.subscribe(),
            socket_fault: socket.fault.clone(),
            runtimes: [Handle::current(), socket.runtime.clone()],
        };
        admin::serve(address, subject).await?;
    }
    match &api {
        Some(api) if settings.core.targets.annotation => {
            drop(tokio::spawn(verify_permission(api.clone())))
        }
        Some(_) => {}
        None => info!("running without an apiserver, so records have no labels"),
    }

    let (threads, kernel) = Threads::prepare().context("cannot prepare the kernel's threads")?;
    let state = State {
        node,
        writes: HashMap::new(),
    };
    let daemon = Arc::new(Daemon {
        deadline: watch::Sender::new(state.node.deadline()),
        state: Mutex::new(state),
        health,
        hub,
        reporter: Reporter::new(metrics),
        kernel,
        runtime: runtime::maintain(settings.cri_socket),
        api,
        tasks: Handle::current(),
    });
    tokio::spawn(daemon.clone().keep_time());
    tokio::spawn(follow_runtime(daemon.clone(), source.take_belief()));
    if let Some(api) = &daemon.api {
        let pods = Collection::pods(Some(&settings.node_name)).follow(api.clone());
        tokio::spawn(forward(daemon.clone(), pods, pod_input));
        if settings.core.targets.status {
            tokio::spawn(follow_installed(daemon.clone(), api.clone()));
        }
        if settings.follow_node {
            let node = Collection::node(&settings.node_name).follow(api.clone());
            tokio::spawn(forward(daemon.clone(), node, node_input));
        }
    }
    let stepper = daemon.clone();
    (threads.spawn(source, move |input| stepper.step(input)))
        .context("cannot start the kernel's threads")?;

    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping");
    daemon.hub.close();
    sleep(LAST_WORDS).await;
    // The next daemon finds whatever lands later by its receipt.
    let _ = timeout(LAST_WRITES, daemon.finish_writes()).await;
    Ok(())
}

async fn follow_runtime(daemon: Arc<Daemon>, mut belief: Belief) {
    let mut current = daemon.runtime.clone();
    while current.changed().await.is_ok() {
        let runtime = current.borrow_and_update().clone();
        let early_identity = belief.believe(runtime.as_ref().and_then(|runtime| runtime.pid.ok()));
        daemon.step(Input::Runtime(runtime.map(|runtime| Connection {
            description: runtime.description.into(),
            early_identity,
        })));
    }
}

async fn follow_installed(daemon: Arc<Daemon>, api: Api) {
    let started_at = clock::now();
    loop {
        // The pod watch reports an apiserver that is down.
        if let Ok(installed) = api.installed().await {
            daemon.step(Input::Installed(installed));
        }
        let pause = (clock::now() - started_at) / 4;
        sleep(pause.clamp(INSTALLED_PAUSES.0, INSTALLED_PAUSES.1)).await;
    }
}

async fn forward<T>(
    daemon: Arc<Daemon>,
    mut updates: mpsc::Receiver<T>,
    input: fn(T) -> Option<Input>,
) {
    while let Some(update) = updates.recv().await {
        if let Some(input) = input(update) {
            daemon.step(input);
        }
    }
}

fn pod_input(update: Update<Arc<Pod>>) -> Option<Input> {
    Some(match update {
        Update::Listed(pods) => Input::Pods(pods),
        Update::Changed(pod) => Input::Pod(pod),
        Update::Deleted(pod) => Input::PodDeleted(pod.name.clone()),
        Update::Connected(state) => Input::Apiserver {
            connected: state.is_ok(),
        },
    })
}

fn node_input(update: Update<NodeIps>) -> Option<Input> {
    let ips = match update {
        Update::Listed(mut nodes) => nodes.pop()?.ips(),
        Update::Changed(node) => node.ips(),
        Update::Deleted(_) | Update::Connected(_) => return None,
    };
    (!ips.is_empty()).then_some(Input::NodeIps(ips))
}

fn first_status(settings: &Settings) -> StatusResponse {
    StatusResponse {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        node_name: settings.node_name.clone(),
        // Random, not zero, and exact as a JSON number.
        epoch: std::hash::RandomState::new().hash_one(()) >> 11 | 1,
        started_at: Some(SystemTime::now().into()),
        tier: settings.core.tier.name().to_owned(),
        ..StatusResponse::default()
    }
}

fn instruments(metrics: &Metrics) -> Instruments {
    Instruments {
        subscribers: metrics.subscribers.clone(),
        lagged: metrics.subscriber_disconnects.get("lagged"),
    }
}

fn count_refusals(metrics: Arc<Metrics>) -> impl Fn(Limit) {
    move |limit| {
        metrics.socket_refusals.get(limit.name()).inc();
        if matches!(limit, Limit::Connections | Limit::Subscribers) {
            metrics.subscriber_disconnects.get("limit").inc();
        }
    }
}

async fn verify_permission(api: Api) {
    let permission = Permission::PATCH_STATUS;
    loop {
        match api.allows(permission).await {
            Ok(true) => return,
            Ok(false) => {
                return error!(
                    "RBAC does not allow `{permission}`, so no IP will reach the apiserver; \
                     grant it with the ClusterRole in deploy/podip-observer.yaml, or pass --publish none"
                );
            }
            // The pod watch reports an apiserver that is down.
            Err(_) => sleep(Duration::from_secs(30)).await,
        }
    }
}
