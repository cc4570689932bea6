//! Requests to the apiserver, for the daemon and for the commands that people run.

mod error;
mod list;
pub mod request;

use std::{
    env,
    error::Error,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::{Client, Config, api::ListParams, client::Body, core::Request as Url};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::timeout;

use self::{error::Route, request::Request};
pub use self::{
    error::{ApiError, CONFINEMENT, Caller},
    list::{List, Metadata, all_pages},
};

const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);
const USER_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: u64 = 60;
/// The largest object that the daemon reads. etcd stores up to 1.5 MiB by default, JSON escapes can
/// make that six times as long, and this allows for twice as much again.
pub const MAX_OBJECT: usize = 20 << 20;
const DAEMON_USER_AGENT: &str = concat!("podip-observer/", env!("CARGO_PKG_VERSION"));

type BuildClient = fn(&Config) -> Result<Client, Box<dyn Error + Send + Sync>>;

#[derive(Clone)]
pub struct Connection {
    caller: Caller,
    config: Arc<Config>,
    client: Arc<Mutex<Client>>,
    /// Replaces the client after a 401. A user's is never replaced, as that could prompt for a login.
    rebuild: Option<BuildClient>,
    has_answered: Arc<AtomicBool>,
}

impl Connection {
    /// Uses kube's own client, which follows `proxy-url`, `HTTPS_PROXY` and `NO_PROXY` as kubectl does.
    pub fn for_user(config: Config) -> kube::Result<Self> {
        Ok(Self {
            caller: Caller::User,
            client: Arc::new(Mutex::new(config.clone().try_into()?)),
            config: Arc::new(config),
            rebuild: None,
            has_answered: Arc::default(),
        })
    }

    pub fn for_daemon(config: Config, build: BuildClient) -> Result<Self, ApiError> {
        let client =
            build(&config).map_err(|cause| ApiError::Credentials(error::with_causes(&*cause)))?;
        Ok(Self {
            caller: Caller::Daemon,
            client: Arc::new(Mutex::new(client)),
            config: Arc::new(config),
            rebuild: Some(build),
            has_answered: Arc::default(),
        })
    }

    pub fn client(&self) -> Client {
        let client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        client.clone()
    }

    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.fetch(request::plain(Method::GET, path)).await
    }

    /// `None` if there is no such object.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, ApiError> {
        none_if_absent(self.get(path).await)
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        params: ListParams,
    ) -> Result<Vec<T>, ApiError> {
        all_pages(params, |params| self.fetch(Url::new(path).list(params))).await
    }

    /// Lists objects with nothing but their metadata.
    pub async fn list_metadata(
        &self,
        path: &str,
        params: ListParams,
    ) -> Result<Vec<Value>, ApiError> {
        let url = Url::new(path);
        all_pages(params, |params| self.fetch(url.list_metadata(params))).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.fetch(request::post(path, object)).await
    }

    pub async fn json_patch(&self, path: &str, patch: &Value) -> Result<(), ApiError> {
        let request = request::patch(path, request::JSON_PATCH, patch);
        self.fetch::<IgnoredAny>(request).await.map(drop)
    }

    /// Deletes an object or a collection, if it exists.
    pub async fn delete(&self, path: &str) -> Result<(), ApiError> {
        let request = request::plain(Method::DELETE, path);
        none_if_absent(self.fetch(request).await).map(drop)
    }

    pub async fn fetch<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        let limit = match self.caller {
            Caller::Daemon => DAEMON_TIMEOUT,
            Caller::User => USER_TIMEOUT,
        };
        let body = async { self.collect(self.open(request).await?).await };
        Ok(serde_json::from_slice(&self.within(limit, body).await?)?)
    }

    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        (timeout(limit, work).await).map_err(|elapsed| match self.caller {
            Caller::Daemon => self.unreachable(&elapsed),
            Caller::User => ApiError::Unreachable("the apiserver does not answer".into()),
        })?
    }

    /// Sends a request, and returns as soon as the headers of a successful answer have arrived.
    pub async fn open(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let mut request = request.map_err(|error| self.unreachable(&error))?;
        if self.caller == Caller::Daemon {
            let agent = HeaderValue::from_static(DAEMON_USER_AGENT);
            request.headers_mut().insert(header::USER_AGENT, agent);
        }
        let response = self.client().send(request.map(Body::from)).await;
        let response = response.map_err(|error| self.unreachable(&error))?;
        self.has_answered.store(true, Ordering::Relaxed);
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        // kube rereads a token file only once a minute, while a new client reads it at once.
        if code == StatusCode::UNAUTHORIZED
            && let Some(Ok(client)) = self.rebuild.map(|build| build(&self.config))
        {
            *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client;
        }
        let retry_after = (response.headers().get(header::RETRY_AFTER))
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok())
            .map(|seconds| Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER)));
        let body = self.collect(response).await?;
        let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
        status.code = Some(code.as_u16().into());
        let text = String::from_utf8_lossy(&body);
        (status.message).get_or_insert_with(|| format!("{:.200}", text.trim()));
        Err(ApiError::from_status(self.caller, status, retry_after))
    }

    async fn collect(&self, response: Response<Body>) -> Result<Bytes, ApiError> {
        // A user's command reads whole pages of a list this way, and has no memory limit to keep.
        let limit = match self.caller {
            Caller::Daemon => MAX_OBJECT,
            Caller::User => usize::MAX,
        };
        let body = Limited::new(response.into_body(), limit).collect().await;
        Ok(body.map_err(|error| self.unreachable(&*error))?.to_bytes())
    }

    pub fn unreachable(&self, error: &dyn Error) -> ApiError {
        ApiError::unreachable(self.caller, &self.config.cluster_url, self.route(), error)
    }

    fn route(&self) -> Route {
        let host = self.config.cluster_url.host().unwrap_or_default();
        let is_service =
            env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|it| it == host.trim_matches(['[', ']']));
        match is_service && !self.has_answered.load(Ordering::Relaxed) {
            true => Route::UnprovenService,
            false => Route::Other,
        }
    }
}

fn none_if_absent(answer: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match answer {
        Err(error) if error.code() == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}
