//! Start-up. Probes attach before anything is scanned, and nothing here waits for the runtime or
//! the apiserver.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use tokio::{task::JoinSet, time::sleep};
use tracing::{error, info};

use super::{Daemon, Settings, process};
use crate::{
    admin::{self, Metrics},
    cluster::{Api, Collection, Permission},
    feed::{self, Hub, Instruments, Socket, api::StatusResponse},
    kernel::{self, Source},
    model::{Tier, Time},
    publish::Publisher,
    runtime,
    tracker::Tracker,
};

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    info!(
        version = env!("CARGO_PKG_VERSION"),
        node = settings.node_name,
        "starting"
    );
    process::raise_priority(settings.nice);
    process::return_large_blocks();
    let source = Source::attach(&settings.kernel)?;
    source.log_choice();
    process::release_free_memory();

    let api = settings.cluster.clone().map(Api::new).transpose()?;
    let (_socket_file, listener) = Socket::bind(&settings.socket, settings.socket_group).await?;
    let metrics = Arc::new(Metrics::new(source.tier));
    let hub = Arc::new(Hub::new(
        first_status(&settings, source.tier),
        instruments(&metrics),
    ));
    feed::serve(listener, hub.clone(), settings.max_subscribers)?;
    if let Some(address) = settings.listen {
        admin::serve(address, metrics.clone()).await?;
    }
    match &api {
        Some(api) if settings.publish.targets.annotation => {
            drop(tokio::spawn(verify_permission(api.clone())))
        }
        Some(_) => {}
        None => info!("running without an apiserver, so records have no labels"),
    }

    let has_bpf = source.without_bpf.is_none();
    let (kernel, observations) = kernel::spawn(source).context("cannot start the kernel thread")?;
    let node = &settings.node_name;
    let daemon = Daemon {
        tracker: Tracker::new(settings.resync_interval, Time::now()),
        publisher: Publisher::new(settings.publish),
        hub,
        metrics,
        kernel,
        has_bpf,
        observations,
        runtime: runtime::maintain(settings.cri_socket),
        answers: JoinSet::new(),
        pods: api
            .clone()
            .map(|api| Collection::pods(Some(node)).follow(api)),
        node: api
            .clone()
            .filter(|_| settings.follow_node)
            .map(|api| Collection::node(node).follow(api)),
        api,
        writes: JoinSet::new(),
        cancellations: HashMap::new(),
        complained_at: Time::LONG_AGO,
    };
    daemon.serve().await
}

fn first_status(settings: &Settings, tier: Tier) -> StatusResponse {
    StatusResponse {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        node_name: settings.node_name.clone(),
        // Random, not zero, and exact as a JSON number.
        epoch: std::hash::RandomState::new().hash_one(()) >> 11 | 1,
        started_at: Some(SystemTime::now().into()),
        tier: tier.name().to_owned(),
        publish: settings
            .publish
            .targets
            .names()
            .into_iter()
            .map(str::to_owned)
            .collect(),
        ..StatusResponse::default()
    }
}

fn instruments(metrics: &Metrics) -> Instruments {
    Instruments {
        provisional: metrics.sandboxes.get("provisional"),
        confirmed: metrics.sandboxes.get("confirmed"),
        subscribers: metrics.subscribers.clone(),
        lagged: metrics.subscriber_disconnects.get("lagged"),
        over_limit: metrics.subscriber_disconnects.get("limit"),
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
