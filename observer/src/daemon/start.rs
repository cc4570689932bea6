//! Start-up and shutdown. Probes attach before anything is scanned, and nothing here waits for the runtime or
//! the apiserver.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    sync::{Arc, Mutex, Weak, mpsc},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use observer_core::{Connection, Input, MAX_OPEN_DIALS, Named, Node, Part, Pauses, Pod, PodList};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::{info, warn};
use tracing_appender::non_blocking::NonBlocking;

use super::{
    Daemon, Settings, State, chain, events, gate, own_node, process,
    report::{RecordPrinter, Reporter},
};
use crate::{
    admin::{self, Metrics},
    clients::Limit,
    clock,
    clock_steps::ClockSteps,
    cluster::{Api, Collection, Permission, Update},
    feed::{self, Hub, Instruments, api::StatusResponse},
    gate::engines::EngineSearch,
    kernel::{Heartbeat, RuntimeFilter, Source, Threads},
};

/// Time for subscribers to hear that the daemon is stopping, and for writes in flight to land.
const SUBSCRIBERS_GRACE: Duration = Duration::from_millis(50);
const WRITES_GRACE: Duration = Duration::from_secs(1);
/// File descriptors that the socket's clients may not use up: those of the health port, the probes,
/// and short-lived sockets and files.
const OTHER_DESCRIPTORS: usize = 384;
/// The pauses grow, since the cluster changes most around the daemon's installation, and every node
/// polls.
const INSTALLED_PAUSES: Pauses = Pauses::between(Duration::from_secs(5), Duration::from_secs(300));
const ACCESS_PAUSES: Pauses = Pauses::between(Duration::from_millis(500), Duration::from_secs(30));

pub async fn run(mut settings: Settings, log: NonBlocking) -> anyhow::Result<()> {
    info!(
        version = env!("CARGO_PKG_VERSION"),
        node = settings.node_name,
        "starting"
    );
    if let Some(denial) = &settings.kernel.host.denial {
        warn!("{denial}");
    }
    process::raise_priority(settings.nice);
    process::return_large_blocks();
    let descriptors = process::raise_descriptor_limit();
    // Start the blocking thread now. Later, another pod may have used up the node's PIDs.
    spawn_blocking(|| ()).await?;
    let mut source = Source::attach(&settings.kernel)?;
    settings.core.tier = source.tier;
    source.log_choice();
    process::release_free_memory();

    let api = settings.cluster.clone().map(Api::new).transpose()?;
    let clock_steps = ClockSteps::watch().context("cannot watch the wall clock")?;
    let started_at = clock::now();
    let node = Node::new(settings.core.clone(), started_at);
    let health = watch::Sender::new(node.health());
    let metrics = Arc::new(Metrics::new(source.tier, log.error_counter()));
    let record = RecordPrinter::new(log, settings.node_name.clone(), started_at);
    source.muted_events = metrics.muted_events.clone();
    let (threads, kernel) = Threads::prepare().context("cannot prepare the kernel's threads")?;
    let (engine_questions, asked_of_engine) = mpsc::channel();
    let (events, queued_events) = events::queue();
    let daemon = Arc::new_cyclic(|daemon: &Weak<Daemon>| Daemon {
        deadline: watch::Sender::new(node.deadline()),
        state: Mutex::new(State {
            node,
            writes: HashMap::new(),
        }),
        hub: Arc::new(Hub::new(
            first_status(&settings),
            health.subscribe(),
            settings.kernel.host.findings.clone(),
            instruments(&metrics),
            daemon.clone(),
        )),
        health: health.clone(),
        reporter: Reporter::new(metrics.clone(), record),
        host: settings.kernel.host.clone(),
        kernel,
        runtime: settings.runtime.clone().maintain(),
        clock_steps,
        api,
        node_name: settings.node_name.clone(),
        gate_calls: Arc::default(),
        engine_questions,
        engine_search: EngineSearch::new(settings.kernel.host.clone(), settings.core.gate.as_ref()),
        events,
        tasks: Handle::current(),
    });
    let awaits_peers = (settings.core.gate.as_ref()).is_some_and(|it| it.awaits_peers);
    let reserved = OTHER_DESCRIPTORS + if awaits_peers { MAX_OPEN_DIALS } else { 0 };
    let options = feed::Options {
        path: settings.socket.clone(),
        group: settings.socket_group,
        max_subscribers: settings.max_subscribers as usize,
        descriptors: descriptors.saturating_sub(reserved),
    };
    let socket =
        feed::Server::start(options, daemon.hub.clone(), count_refusals(metrics.clone())).await?;
    let heartbeat = Heartbeat::new(clock::now());
    let liveness = admin::Liveness {
        socket_fault: socket.fault.clone(),
        kernel_thread: heartbeat.clone(),
    };
    daemon.hub.set_liveness(liveness.clone());
    if let Some(address) = settings.listen {
        let state = admin::RouteState {
            metrics: metrics.clone(),
            health: health.subscribe(),
            liveness,
            runtimes: [Handle::current(), socket.runtime.clone()],
        };
        admin::serve(address, state).await?;
    }

    tokio::spawn(daemon.clone().keep_time());
    tokio::spawn(follow_runtime(daemon.clone(), source.take_runtime_filter()));
    if let Some(api) = &daemon.api {
        tokio::spawn(follow_pods(daemon.clone(), api.clone()));
        tokio::spawn(daemon.clone().send_events(api.clone(), queued_events));
        tokio::spawn(verify_access(
            daemon.clone(),
            api.clone(),
            settings.core.targets.writes(),
        ));
        if settings.core.targets.auto {
            tokio::spawn(follow_installed(daemon.clone(), api.clone()));
        }
        if settings.follow_node || settings.startup_taint.is_some() {
            let (tells_ips, taint) = (settings.follow_node, settings.startup_taint.clone());
            tokio::spawn(own_node::follow(
                daemon.clone(),
                api.clone(),
                tells_ips,
                taint,
            ));
        }
    } else {
        info!("running without an apiserver, so records have no labels");
    }
    chain::start(&daemon, &settings, asked_of_engine)?;
    let stepper = daemon.clone();
    (threads.spawn(source, heartbeat, move |input| stepper.step(input)))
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
    gate::leave_if_dismissed(&daemon, &settings).await;
    daemon.hub.close();
    sleep(SUBSCRIBERS_GRACE).await;
    // If a write lands after this, the next daemon finds it by the receipt on the pod.
    let _ = timeout(WRITES_GRACE, daemon.finish_writes()).await;
    daemon.step(Input::Stopping);
    Ok(())
}

async fn follow_runtime(daemon: Arc<Daemon>, mut runtime_filter: RuntimeFilter) {
    let mut current = daemon.runtime.clone();
    while current.changed().await.is_ok() {
        let runtime = current.borrow_and_update().clone();
        let early_identity =
            runtime_filter.set(runtime.as_ref().and_then(|runtime| runtime.pid.ok()));
        let is_lost = runtime.is_none();
        daemon.report(
            Part::Runtime,
            is_lost.then(|| "the connection to the runtime is lost".into()),
        );
        daemon.step(Input::Runtime(runtime.map(|runtime| Connection {
            description: runtime.description.into(),
            early_identity,
        })));
    }
}

async fn follow_installed(daemon: Arc<Daemon>, api: Api) {
    let started_at = clock::now();
    loop {
        // An error is ignored here, since the watch on pods already reports an unreachable
        // apiserver.
        if let Ok(installed) = api.installed().await {
            daemon.step(Input::Installed(installed));
        }
        sleep(INSTALLED_PAUSES.after_steady(clock::now() - started_at)).await;
    }
}

async fn follow_pods(daemon: Arc<Daemon>, api: Api) {
    let mut updates =
        Collection::pods(Some(&daemon.node_name)).follow_into::<Arc<Pod>, PodList>(api);
    while let Some(update) = updates.recv().await {
        daemon.step(match update {
            Update::Listed(pods) => Input::Pods(pods),
            Update::Changed(pod) => Input::Pod(pod),
            Update::Deleted(pod) => Input::PodDeleted(pod.name.clone()),
            Update::Connected(state) => Input::Apiserver(state.map_err(Into::into)),
        });
    }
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

/// Checks RBAC and the node's name until both are right, so that fixing either needs no restart.
async fn verify_access(daemon: Arc<Daemon>, api: Api, writes: bool) {
    let (permission, name) = (Permission::PATCH_STATUS, &daemon.node_name);
    let started_at = clock::now();
    loop {
        // An error is ignored here, since the watch on pods already reports an unreachable
        // apiserver.
        if let Ok((is_allowed, mismatch)) =
            tokio::try_join!(api.allows(permission), api.node_name_mismatch(name))
        {
            let denial = (writes && !is_allowed).then(|| {
                format!(
                    "RBAC does not allow `{permission}`, so no IP will reach the apiserver; \
                     grant it with the ClusterRole in deploy/podip-observer.yaml, or pass --publish none"
                )
            });
            let misnomer = mismatch.map(|mismatch| {
                format!(
                    "the node name {name} is wrong: {mismatch}; correct --node-name or NODE_NAME"
                )
            });
            let is_well = denial.is_none() && misnomer.is_none();
            daemon.report(Part::Permission, denial);
            daemon.report(Part::NodeName, misnomer);
            if is_well {
                return;
            }
        }
        sleep(ACCESS_PAUSES.after(clock::now() - started_at)).await;
    }
}
