//! `/healthz`, `/readyz` and `/metrics`. None of them depends on the apiserver.

mod metrics;
mod process;

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::{Response, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use observer_core::Health;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

pub use self::metrics::Metrics;

const MAX_CONNECTIONS: usize = 128;
/// Each connection serves one request, so that idle clients cannot crowd out kubelet's probes.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another with --listen")]
pub struct ListenError {
    address: SocketAddr,
    cause: io::Error,
}

pub async fn serve(
    address: SocketAddr,
    metrics: Arc<Metrics>,
    health: watch::Receiver<Health>,
) -> Result<(), ListenError> {
    let listener = match TcpListener::bind(address).await {
        Err(error)
            if error.raw_os_error() == Some(libc::EAFNOSUPPORT)
                && address.ip() == Ipv6Addr::UNSPECIFIED =>
        {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        listener => listener,
    };
    let listener = listener.map_err(|cause| ListenError { address, cause })?;
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let (metrics, health) = (metrics.clone(), health.clone());
            let service = service_fn(move |request: http::Request<_>| {
                let health = health.borrow().clone();
                std::future::ready(Ok::<_, Infallible>(respond(
                    request.uri().path(),
                    &metrics,
                    &health,
                )))
            });
            tokio::spawn(async move {
                let mut http = http1::Builder::new();
                let connection = http
                    .keep_alive(false)
                    .max_buf_size(16 << 10)
                    .serve_connection(TokioIo::new(stream), service);
                // A client's failure is its own.
                let _ = timeout(CONNECTION_TIMEOUT, connection).await;
                drop(place);
            });
        }
    });
    Ok(())
}

fn respond(path: &str, metrics: &Metrics, health: &Health) -> Response<String> {
    let (status, kind, body) = match path {
        "/metrics" => (StatusCode::OK, OPENMETRICS, metrics.encode(health)),
        "/readyz" if !health.ready => (
            StatusCode::SERVICE_UNAVAILABLE,
            "text/plain",
            "waiting for the runtime\n".into(),
        ),
        "/healthz" | "/readyz" => (StatusCode::OK, "text/plain", "ok\n".into()),
        _ => (
            StatusCode::NOT_FOUND,
            "text/plain",
            "try /healthz, /readyz or /metrics\n".into(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}
