//! The apiserver, reached as kubectl reaches it: through `proxy-url`, `HTTPS_PROXY` and `NO_PROXY` too.

mod daemon_pod;
mod daemons;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use http::{Request, header};
use kube::{Client, api::ListParams, core::Request as Collection};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

pub use self::daemon_pod::{CONTAINER, DaemonPod};
use crate::{
    args::{Access, Kubectl},
    kubeconfig::{ConfigError, Target},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

pub struct Cluster {
    client: Client,
    access: Access,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the request to the apiserver failed: {0}")]
    Failed(String),
    #[error("the apiserver does not answer")]
    Silent,
}

impl RequestError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    fn failed(error: impl Into<anyhow::Error>) -> Self {
        Self::Failed(error.into().root_cause().to_string())
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            error => Self::failed(error),
        }
    }
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: Value,
    items: Option<Vec<T>>,
}

impl Cluster {
    pub async fn connect(args: &Kubectl) -> Result<Self> {
        Self::new(args.target(), &args.access).await
    }

    pub async fn new(target: Target<'_>, access: &Access) -> Result<Self> {
        let mut config = match target.load().await {
            Err(ConfigError::None) => bail!("no kubeconfig; pass --kubeconfig, or set KUBECONFIG"),
            config => config.map_err(|error| anyhow!("{error}"))?,
        };
        if access.user.is_some() {
            config.auth_info.impersonate.clone_from(&access.user);
            config.auth_info.impersonate_groups = Some(access.groups.clone());
        }
        Ok(Self {
            client: config.try_into()?,
            access: access.clone(),
        })
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// `None` if there is no such object.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, RequestError> {
        unless_absent(self.send(Request::get(path).body(Vec::new())).await)
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        params: ListParams,
    ) -> Result<Vec<T>, RequestError> {
        (self.pages(params, |params| Collection::new(path).list(params))).await
    }

    /// Objects with nothing but their metadata.
    pub async fn list_metadata(
        &self,
        path: &str,
        params: ListParams,
    ) -> Result<Vec<Value>, RequestError> {
        (self.pages(params, |params| Collection::new(path).list_metadata(params))).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        params: ListParams,
        request: impl Fn(&ListParams) -> Result<Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Vec<T>, RequestError> {
        let mut params = params.limit(PAGE);
        let mut items = Vec::new();
        loop {
            let page: Page<T> = self.send(request(&params)).await?;
            items.extend(page.items.unwrap_or_default());
            match text(&page.metadata["continue"]) {
                "" => return Ok(items),
                token => params.continue_token = Some(token.to_owned()),
            }
        }
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, RequestError> {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        self.send(request.body(object.to_string().into())).await
    }

    pub async fn json_patch(&self, path: &str, patch: &Value) -> Result<Value, RequestError> {
        let request = Request::patch(format!("{path}?fieldManager=podip-observer"))
            .header(header::CONTENT_TYPE, "application/json-patch+json");
        self.send(request.body(patch.to_string().into())).await
    }

    /// Deletes an object or a collection, if it exists.
    pub async fn delete(&self, path: &str) -> Result<(), RequestError> {
        unless_absent(self.send(Request::delete(path).body(Vec::new())).await).map(drop)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Result<Request<Vec<u8>>, impl Into<anyhow::Error>>,
    ) -> Result<T, RequestError> {
        let request = request.map_err(RequestError::failed)?;
        let answer = timeout(TIMEOUT, self.client.request(request)).await;
        Ok(answer.map_err(|_| RequestError::Silent)??)
    }
}

fn unless_absent(answer: Result<Value, RequestError>) -> Result<Option<Value>, RequestError> {
    match answer {
        Err(error) if error.code() == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The path of a resource of the core group, in one namespace or in all.
pub fn core_path(namespace: Option<&str>, resource: &str) -> String {
    match namespace {
        Some(namespace) => format!("/api/v1/namespaces/{namespace}/{resource}"),
        None => format!("/api/v1/{resource}"),
    }
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// None for anything but an array.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
