//! Lists a collection, then watches it, and lists again whenever the watch cannot go on.
//!
//! Not kube's watcher. That one holds a whole page of objects in memory, and small pages make the
//! apiserver go through all of the cluster's pods for each. It also resumes a broken watch at its
//! old version, which a restored etcd accepts and then never answers.

use std::{hash::BuildHasher, time::Duration};

use bytes::BytesMut;
use http::Request;
use kube::api::{ListParams, WatchParams};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tracing::{error, info, warn};

use super::{Api, ApiError, client::MAX_OBJECT, registration::REGISTRATIONS};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const WATCH_SECONDS: u32 = 290;
/// Twice the time between bookmarks. A watch that says nothing for so long may be deaf.
const SILENCE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const PAGE: u32 = 500;
const QUEUE: usize = 64;

pub enum Update<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    /// The error says why the watch is down.
    Connected(Result<(), String>),
}

pub struct Collection {
    url: kube::core::Request,
    fields: Option<String>,
    silence: Duration,
}

#[derive(Deserialize)]
struct List<T> {
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
pub(super) struct Object {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

enum Position {
    /// A list must be at least this new. "0" lets the apiserver answer from its cache; "" does not.
    Unlisted(String),
    /// The watch goes on from this version.
    Watching(String),
}

impl Collection {
    /// Of one node, or of all.
    pub fn pods(node: Option<&str>) -> Self {
        Self {
            url: kube::core::Request::new("/api/v1/pods"),
            fields: node.map(|node| format!("spec.nodeName={node}")),
            silence: SILENCE,
        }
    }

    pub fn node(name: &str) -> Self {
        Self {
            url: kube::core::Request::new("/api/v1/nodes"),
            fields: Some(format!("metadata.name={name}")),
            silence: SILENCE,
        }
    }

    pub fn registration(name: &str) -> Self {
        Self {
            url: kube::core::Request::new(REGISTRATIONS),
            fields: Some(format!("metadata.name={name}")),
            silence: SILENCE,
        }
    }

    /// A consistent list, fetched in pages.
    pub async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        api: &Api,
    ) -> Result<Vec<T>, ApiError> {
        let mut params = ListParams {
            field_selector: self.fields.clone(),
            ..ListParams::default()
        }
        .limit(PAGE);
        let mut items = Vec::new();
        loop {
            let page: List<T> = api
                .fetch_large(built(api, self.url.list(&params))?, LIST_TIMEOUT)
                .await?;
            items.extend(page.items);
            if page.metadata.r#continue.is_empty() {
                return Ok(items);
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    pub fn follow<T: DeserializeOwned + Send + 'static>(
        self,
        api: Api,
    ) -> mpsc::Receiver<Update<T>> {
        let (updates, receiver) = mpsc::channel(QUEUE);
        let position = Position::Unlisted("0".into());
        tokio::spawn(
            Follower {
                collection: self,
                api,
                updates,
                position,
                complaint: None,
                pause: FIRST_PAUSE,
            }
            .run(),
        );
        receiver
    }
}

fn built(
    api: &Api,
    request: Result<Request<Vec<u8>>, kube::core::request::Error>,
) -> Result<Request<Vec<u8>>, ApiError> {
    request.map_err(|error| api.unreachable(&error))
}

struct Follower<T> {
    collection: Collection,
    api: Api,
    updates: mpsc::Sender<Update<T>>,
    position: Position,
    /// The last failure's status code, so that an outage is logged once.
    complaint: Option<Option<u16>>,
    pause: Duration,
}

impl<T: DeserializeOwned + Send + 'static> Follower<T> {
    async fn run(mut self) {
        while !self.updates.is_closed() {
            let outcome = match &self.position {
                Position::Unlisted(version) => self.list(version.clone()).await,
                Position::Watching(version) => self.watch(version.clone()).await,
            };
            if let Err(error) = outcome {
                self.recover(error).await;
            }
        }
    }

    async fn recover(&mut self, error: ApiError) {
        // 410: the version has expired. 504: the apiserver has not reached it, as after a restore.
        let is_unusable =
            matches!(error.code(), Some(410 | 504)) || matches!(error, ApiError::Malformed(_));
        match self.position {
            Position::Unlisted(_) if is_unusable => {
                self.position = Position::Unlisted(String::new())
            }
            _ => self.list_next(),
        }
        if error.code() != Some(410) {
            self.send(Update::Connected(Err(error.to_string()))).await;
            if self.complaint.replace(error.code()) != Some(error.code()) {
                let collection = &self.collection.url.url_path;
                match error.code() {
                    Some(401 | 403) => {
                        error!(collection, %error, "cannot watch; will try again")
                    }
                    _ => {
                        warn!(collection, %error, "waiting for the apiserver")
                    }
                }
            }
        }
        let asked = if let ApiError::Refused { retry_after, .. } = error {
            retry_after
        } else {
            None
        };
        // Thousands of nodes should not all come back at the same moment.
        let jitter = (std::hash::RandomState::new().hash_one(()) % 512) as u32;
        sleep((self.pause * (512 + jitter) / 1024).max(asked.unwrap_or_default())).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }

    /// Unlike a watch, a list fails if the apiserver has not reached its version.
    fn list_next(&mut self) {
        let (Position::Watching(version) | Position::Unlisted(version)) = &mut self.position;
        self.position = Position::Unlisted(std::mem::take(version));
    }

    async fn list(&mut self, version: String) -> Result<(), ApiError> {
        let resource_version = Some(version).filter(|version| !version.is_empty());
        let params = ListParams {
            field_selector: self.collection.fields.clone(),
            resource_version,
            ..Default::default()
        };
        let list: List<T> = self
            .api
            .fetch_large(
                built(&self.api, self.collection.url.list(&params))?,
                LIST_TIMEOUT,
            )
            .await?;
        self.position = Position::Watching(list.metadata.resource_version);
        self.send(Update::Listed(list.items)).await;
        Ok(())
    }

    async fn watch(&mut self, version: String) -> Result<(), ApiError> {
        let params = WatchParams {
            field_selector: self.collection.fields.clone(),
            ..Default::default()
        };
        let request = built(
            &self.api,
            self.collection
                .url
                .watch(&params.timeout(WATCH_SECONDS), &version),
        )?;
        let api = self.api.clone();
        let term = Instant::now() + Duration::from_secs(WATCH_SECONDS.into());
        let mut body = api
            .within(LIST_TIMEOUT, api.open(request))
            .await?
            .into_body();
        if self.complaint.take().is_some() {
            info!(collection = self.collection.url.url_path, "watching");
        }
        self.send(Update::Connected(Ok(()))).await;

        let least = sleep(self.pause);
        let mut buffer = BytesMut::new();
        loop {
            let data = match timeout(
                self.collection.silence,
                api.next_piece(&mut body, Duration::MAX),
            )
            .await
            {
                Ok(Ok(Some(data))) => data,
                Ok(Err(error)) => return Err(error),
                Ok(Ok(None)) if Instant::now() >= term => return Ok(()),
                // Whichever apiserver answers next may have another history.
                Ok(Ok(None)) | Err(_) => break,
            };
            for piece in data.split_inclusive(|&byte| byte == b'\n') {
                buffer.extend_from_slice(piece);
                if buffer.ends_with(b"\n") || buffer.len() > MAX_OBJECT {
                    self.handle(&std::mem::take(&mut buffer)).await?;
                    self.pause = FIRST_PAUSE;
                }
            }
        }
        self.list_next();
        // An apiserver that is shutting down ends each watch at once.
        least.await;
        Ok(())
    }

    async fn handle(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let event: Event = serde_json::from_slice(line)?;
        let object = event.object.get();
        match event.r#type {
            "ADDED" | "MODIFIED" => {
                self.send(Update::Changed(serde_json::from_str(object)?))
                    .await
            }
            "DELETED" => {
                self.send(Update::Deleted(serde_json::from_str(object)?))
                    .await
            }
            "ERROR" => return Err(ApiError::from_status(serde_json::from_str(object)?, None)),
            _ => {}
        }
        self.position = Position::Watching(
            serde_json::from_str::<Object>(object)?
                .metadata
                .resource_version,
        );
        Ok(())
    }

    async fn send(&self, update: Update<T>) {
        // Without a receiver, `run` ends.
        let _ = self.updates.send(update).await;
    }
}

#[cfg(test)]
mod tests;
