//! `/healthz`, `/readyz` and `/metrics`. None of them depends on the apiserver.

mod liveness;
mod metrics;
mod process;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{Router, extract::State, response::IntoResponse, routing::any};
use http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use observer_core::{Health, Named};
use tokio::{net::TcpListener, runtime::Handle, sync::watch, task::yield_now, time::sleep};

pub use self::{liveness::Liveness, metrics::Metrics};
use crate::clients::{Client, Clients, Limits};

/// A connection serves one request, so the limit on connections also bounds the memory. `silence`
/// is never reset here, so it limits a connection's whole life.
const LIMITS: Limits = Limits {
    connections: 128,
    watches: 0,
    bytes: 0,
    silence: Duration::from_secs(5),
};
const MAX_REQUEST: usize = 16 << 10;
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another with --listen")]
pub struct ListenError {
    address: SocketAddr,
    cause: io::Error,
}

/// What the routes report on.
#[derive(Clone)]
pub struct RouteState {
    pub metrics: Arc<Metrics>,
    pub health: watch::Receiver<Health>,
    pub liveness: Liveness,
    pub runtimes: [Handle; 2],
}

/// On a kernel without IPv6, `[::]` falls back to `0.0.0.0`.
pub async fn listen(address: SocketAddr) -> Result<TcpListener, ListenError> {
    let listener = match TcpListener::bind(address).await {
        Err(error)
            if error.raw_os_error() == Some(libc::EAFNOSUPPORT)
                && address.ip() == Ipv6Addr::UNSPECIFIED =>
        {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        listener => listener,
    };
    listener.map_err(|cause| ListenError { address, cause })
}

/// `axum::serve` is not used, as it accepts without limit and cannot close a single connection.
pub async fn serve(address: SocketAddr, state: RouteState) -> Result<(), ListenError> {
    let listener = listen(address).await?;
    let counters = state.metrics.clone();
    let clients = Clients::new("health port", LIMITS, move |limit| {
        counters.health_port_refusals.get(limit.name()).inc();
    });
    let routes = Router::new()
        .route("/healthz", any(healthz))
        .route("/readyz", any(readyz))
        .route("/metrics", any(metrics))
        .fallback((StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"))
        .with_state(state);
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(MAX_REQUEST);
    tokio::spawn(async move {
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let service = TowerToHyperService::new(routes.clone());
            let connection = http.serve_connection(TokioIo::new(stream), service);
            // A failed connection affects only its client, so the error is ignored.
            clients.admit(Client::Address(peer.ip().to_canonical()), |_| async {
                drop(connection.await)
            });
            // Let this connection run before later ones can evict it.
            yield_now().await;
        }
    });
    Ok(())
}

async fn healthz(State(state): State<RouteState>) -> (StatusCode, String) {
    answer(state.liveness.fault())
}

async fn readyz(State(state): State<RouteState>) -> (StatusCode, String) {
    let health = state.health.borrow().clone();
    answer(state.liveness.reason_not_ready(&health))
}

fn answer(fault: Option<String>) -> (StatusCode, String) {
    match fault {
        Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(state): State<RouteState>) -> impl IntoResponse {
    let health = state.health.borrow().clone();
    let tasks = state
        .runtimes
        .iter()
        .map(|it| it.metrics().num_alive_tasks());
    let page = state.metrics.encode(&health, tasks.sum());
    ([(header::CONTENT_TYPE, OPENMETRICS)], page)
}
