//! The connection. It differs from kube's default in three ways: HTTP/2, so that the watch keeps
//! warm the connection that writes use; no Nagle delay; and no retries, since a retry must be
//! planned anew.

use std::{
    error::Error,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tower::{BoxError, ServiceBuilder};

use super::JsonStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: u64 = 60;
/// Etcd stores 1.5 MiB by default, and JSON can take six bytes for each. This leaves room for twice that.
pub(super) const MAX_OBJECT: usize = 20 << 20;
const USER_AGENT: &str = concat!("podip-observer/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot use the apiserver credentials: {0}")]
    Credentials(String),
    #[error(
        "cannot reach the apiserver at {url}: {cause}; on a node without kube-proxy, pass --apiserver"
    )]
    Unreachable { url: String, cause: String },
    #[error("the apiserver answered {code}: {message}{}", cure(*code, message))]
    Refused {
        code: u16,
        message: String,
        has_causes: bool,
        /// The body was a Status object.
        is_status: bool,
        retry_after: Option<Duration>,
    },
    #[error("the apiserver, or a proxy before it, has ended the watch early")]
    WatchEnded,
    #[error("cannot understand the apiserver's answer: {0}")]
    Malformed(#[from] serde_json::Error),
}

fn cure(code: u16, message: &str) -> &'static str {
    let is_admission = ["AdmissionPolicy '", "admission webhook"]
        .iter()
        .any(|it| message.contains(it));
    match code {
        _ if is_confinement(message) && message.contains("only remove its startup taint") => {
            "; another admission rule changes the Node during this write, so exempt the daemon's service account from that rule"
        }
        _ if is_confinement(message) && message.contains("no metadata but") => {
            "; another admission rule changes the pod during this write, so exempt the daemon's service account from that rule"
        }
        _ if is_confinement(message) => {
            "; set modes through the chart's values, which that policy follows, and use the pod's own token"
        }
        _ if is_admission => "; exempt the daemon's service account from that policy",
        401 => "; check the token or client certificate",
        403 => "; grant this with the ClusterRole in deploy/podip-observer.yaml",
        _ => "",
    }
}

/// The names of all policies that confine the daemon begin so.
pub(super) const CONFINEMENT: &str = "podip-observer-confine";

fn is_confinement(message: &str) -> bool {
    is_denial_by(CONFINEMENT, message)
}

fn is_denial_by(policy: &str, message: &str) -> bool {
    message.contains("AdmissionPolicy '") && message.contains(policy)
}

impl ApiError {
    pub(super) fn is_denial_by(&self, policy: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if is_denial_by(policy, message))
    }

    pub(super) fn from_status(status: Status, retry_after: Option<Duration>) -> Self {
        Self::Refused {
            code: status
                .code
                .and_then(|code| code.try_into().ok())
                .unwrap_or(500),
            is_status: status.status.is_some(),
            message: status.message.unwrap_or_default(),
            has_causes: status
                .details
                .and_then(|details| details.causes)
                .is_some_and(|causes| !causes.is_empty()),
            retry_after,
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |&error| error.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[derive(Clone)]
pub struct Api {
    config: Arc<Config>,
    client: Arc<Mutex<Client>>,
}

impl Api {
    /// Does not connect yet.
    pub fn new(config: Config) -> Result<Self, ApiError> {
        let client = build(&config).map_err(|error| ApiError::Credentials(with_causes(&*error)))?;
        Ok(Self {
            config: Arc::new(config),
            client: Arc::new(Mutex::new(client)),
        })
    }

    pub async fn fetch<T: DeserializeOwned>(
        &self,
        request: Request<Vec<u8>>,
        limit: Duration,
    ) -> Result<T, ApiError> {
        let body = self
            .within(limit, async {
                self.collect(self.open(request).await?).await
            })
            .await?;
        Ok(serde_json::from_slice(&body)?)
    }

    /// Like `fetch`, for an answer of any size. It is parsed as it arrives, so only what `T` keeps
    /// takes memory. `patience` is for each piece.
    pub(super) async fn fetch_large<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request<Vec<u8>>,
        patience: Duration,
    ) -> Result<T, ApiError> {
        let mut body = self.within(patience, self.open(request)).await?.into_body();
        let mut answer = JsonStream::new(|_| true);
        while let Some(piece) = self.next_piece(&mut body, patience).await?
            && answer.feed(&piece).await
        {}
        Ok(answer.finish().await?)
    }

    pub(super) async fn next_piece(
        &self,
        body: &mut Body,
        patience: Duration,
    ) -> Result<Option<Bytes>, ApiError> {
        let next =
            async { (body.frame().await.transpose()).map_err(|error| self.unreachable(&error)) };
        let frame = self.within(patience, next).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        timeout(limit, work)
            .await
            .map_err(|elapsed| self.unreachable(&elapsed))?
    }

    /// Returns once the headers of a successful answer are in.
    pub(super) async fn open(
        &self,
        mut request: Request<Vec<u8>>,
    ) -> Result<Response<Body>, ApiError> {
        request
            .headers_mut()
            .insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let client = self
            .client
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let response = client
            .send(request.map(Body::from))
            .await
            .map_err(|error| self.unreachable(&error))?;
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        // Kube reads a token file once a minute. A new client reads it now.
        if code == StatusCode::UNAUTHORIZED
            && let Ok(client) = build(&self.config)
        {
            *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client;
        }
        let seconds = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|v| v.to_str().ok()?.parse::<u64>().ok());
        let body = self.collect(response).await?;
        let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
        status.code = Some(code.as_u16().into());
        status.message.get_or_insert_with(|| {
            String::from_utf8_lossy(&body)
                .trim()
                .chars()
                .take(200)
                .collect()
        });
        Err(ApiError::from_status(
            status,
            seconds.map(|s| Duration::from_secs(s.min(LONGEST_RETRY_AFTER))),
        ))
    }

    async fn collect(&self, response: Response<Body>) -> Result<Bytes, ApiError> {
        let body = Limited::new(response.into_body(), MAX_OBJECT)
            .collect()
            .await
            .map_err(|error| self.unreachable(&*error))?;
        Ok(body.to_bytes())
    }

    pub(super) fn unreachable(&self, error: &dyn Error) -> ApiError {
        ApiError::Unreachable {
            url: self.config.cluster_url.to_string(),
            cause: with_causes(error),
        }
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
