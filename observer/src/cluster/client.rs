//! The daemon's connection to the apiserver. It differs from kube's default in three ways:
//!
//! - HTTP/2, so that writes share the connection that the watch keeps open.
//! - No Nagle delay.
//! - No automatic retries, since the core plans a failed write again from the pod's latest state.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use observer_client::apiserver::{ApiError, Connection, request::Request};
use serde::de::DeserializeOwned;
use tower::{BoxError, ServiceBuilder};

use super::JsonStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Api {
    pub(super) connection: Connection,
}

impl Api {
    /// Does not connect yet.
    pub fn new(config: Config) -> Result<Self, ApiError> {
        let connection = Connection::for_daemon(config, build)?;
        Ok(Self { connection })
    }

    /// Fetches an answer of any size. It is parsed as it arrives, so only the fields that `T` keeps
    /// take memory. `patience` limits the wait for each piece, not for the whole.
    pub(super) async fn fetch_large<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
        patience: Duration,
    ) -> Result<T, ApiError> {
        let mut body = self.open(request, patience).await?;
        let mut answer = JsonStream::new(|_| true);
        while let Some(piece) = self.next_piece(&mut body, patience).await?
            && answer.feed(&piece).await
        {}
        Ok(answer.finish().await?)
    }

    pub(super) async fn open(
        &self,
        request: Request,
        patience: Duration,
    ) -> Result<Body, ApiError> {
        let response = self.connection.open(request);
        Ok(self
            .connection
            .within(patience, response)
            .await?
            .into_body())
    }

    pub(super) async fn next_piece(
        &self,
        body: &mut Body,
        patience: Duration,
    ) -> Result<Option<Bytes>, ApiError> {
        let next = async {
            (body.frame().await.transpose()).map_err(|error| self.connection.unreachable(&error))
        };
        let frame = self.connection.within(patience, next).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

fn build(config: &Config) -> Result<Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build::<_, Body>(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
