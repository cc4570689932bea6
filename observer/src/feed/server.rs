//! Accepts connections, within limits, and routes their calls.

use std::{sync::Arc, time::Duration};

use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::UnixListener, sync::Semaphore, time::sleep};
use tonic_reflection::server::{Builder, Error};
use tower::ServiceExt;
use tracing::{debug, warn};

use super::{
    Hub,
    api::{DESCRIPTORS, observer_server::ObserverServer},
    service::Service,
};

const MAX_REQUEST: usize = 4 << 10;
/// Room for calls other than `Watch`.
const SPARE: u32 = 256;
/// What is held for a subscriber that does not read.
const SEND_BUFFER: usize = 32 << 10;

pub fn serve(listener: UnixListener, hub: Arc<Hub>, max_subscribers: u32) -> Result<(), Error> {
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let v1 = reflection()
        .build_v1()?
        .max_decoding_message_size(MAX_REQUEST);
    let v1alpha = reflection()
        .build_v1alpha()?
        .max_decoding_message_size(MAX_REQUEST);
    let over_limit = hub.instruments.over_limit.clone();
    let observer = ObserverServer::new(Service {
        hub,
        max_subscribers,
    })
    .max_decoding_message_size(MAX_REQUEST);
    let route = service_fn(move |request: http::Request<Incoming>| {
        let (v1, v1alpha, observer) = (v1.clone(), v1alpha.clone(), observer.clone());
        async move {
            match request.uri().path().split('/').nth(1) {
                Some("grpc.reflection.v1.ServerReflection") => v1.oneshot(request).await,
                Some("grpc.reflection.v1alpha.ServerReflection") => v1alpha.oneshot(request).await,
                _ => observer.oneshot(request).await,
            }
        }
    });

    let limit = max_subscribers.saturating_add(SPARE);
    let places = Arc::new(Semaphore::new(limit as usize));
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(limit)
        .max_send_buf_size(SEND_BUFFER)
        .auto_date_header(false);
    tokio::spawn(async move {
        loop {
            match (listener.accept().await, places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => {
                    let connection = http.serve_connection(TokioIo::new(stream), route.clone());
                    tokio::spawn(async move {
                        if let Err(error) = connection.await {
                            debug!(%error, "a socket connection failed");
                        }
                        drop(place);
                    });
                }
                (Ok(_), Err(_)) => drop(over_limit.inc()),
                (Err(error), _) => {
                    warn!(%error, "cannot accept on the socket");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    Ok(())
}
