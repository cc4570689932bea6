//! Lists a collection, then watches it, and lists again whenever the watch cannot go on.
//!
//! kube's watcher is not used. It holds a whole page of objects in memory, and with small pages the
//! apiserver scans all of the cluster's pods for each page. It also resumes a broken watch at its
//! old version, which a restored etcd accepts and then never answers.

use std::{hash::BuildHasher, time::Duration};

use bytes::BytesMut;
use kube::api::{ListParams, WatchParams};
use observer_client::apiserver::{Caller, List, MAX_OBJECT, Metadata, all_pages};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tracing::{error, info, warn};

use super::{Api, ApiError, registration::REGISTRATIONS};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const WATCH_SECONDS: u32 = 290;
/// Twice the time between bookmarks. A watch that is silent for this long may be broken.
const SILENCE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A watch that ends sooner than this, without any event, does not count as having been connected.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// Spreads out the next lists, since an apiserver that shuts down ends the watches of all nodes at
/// once.
const RELIST_SPREAD: Duration = Duration::from_secs(2);
const QUEUE: usize = 64;

pub enum Update<T, L = Vec<T>> {
    Listed(L),
    Changed(T),
    Deleted(T),
    /// The error says why the watch is down.
    Connected(Result<(), String>),
}

pub trait Parsed: DeserializeOwned + Send + 'static {}

impl<T: DeserializeOwned + Send + 'static> Parsed for T {}

pub struct Collection {
    url: kube::core::Request,
    fields: Option<String>,
    silence: Duration,
}

#[derive(Deserialize)]
pub(super) struct Object {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

enum Position {
    /// The next list must be at least as new as this version. With "0" the apiserver may answer
    /// from its cache, and with "" it may not.
    Unlisted(String),
    /// The watch goes on from this version.
    Watching(String),
}

impl Collection {
    /// The pods of one node, or of all nodes.
    pub fn pods(node: Option<&str>) -> Self {
        Self::new(
            "/api/v1/pods",
            node.map(|node| format!("spec.nodeName={node}")),
        )
    }

    pub fn node(name: &str) -> Self {
        Self::one("/api/v1/nodes", name)
    }

    pub fn registration(name: &str) -> Self {
        Self::one(REGISTRATIONS, name)
    }

    pub fn config_map(namespace: &str, name: &str) -> Self {
        Self::one(&format!("/api/v1/namespaces/{namespace}/configmaps"), name)
    }

    pub fn network_policies(namespace: &str) -> Self {
        let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
        Self::new(&path, None)
    }

    pub fn daemon_sets(namespace: &str) -> Self {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets");
        Self::new(&path, None)
    }

    fn one(path: &str, name: &str) -> Self {
        Self::new(path, Some(format!("metadata.name={name}")))
    }

    fn new(path: &str, fields: Option<String>) -> Self {
        Self {
            url: kube::core::Request::new(path),
            fields,
            silence: SILENCE,
        }
    }

    pub async fn list<T: Parsed>(&self, api: &Api) -> Result<Vec<T>, ApiError> {
        let fetch_page = |params: &_| api.fetch_large(self.url.list(params), LIST_TIMEOUT);
        all_pages(self.list_params(), fetch_page).await
    }

    fn list_params(&self) -> ListParams {
        ListParams {
            field_selector: self.fields.clone(),
            ..ListParams::default()
        }
    }

    pub fn follow<T: Parsed>(self, api: Api) -> mpsc::Receiver<Update<T>> {
        self.follow_into(api)
    }

    /// Lists are parsed into an `L`, which need not keep every item.
    pub fn follow_into<T: Parsed, L: Parsed>(self, api: Api) -> mpsc::Receiver<Update<T, L>> {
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
                was_cut_short: false,
            }
            .run(),
        );
        receiver
    }
}

/// A random time from half of the pause to all of it, so that thousands of nodes do not retry at
/// once.
fn jittered(pause: Duration) -> Duration {
    let jitter = (std::hash::RandomState::new().hash_one(()) % 512) as u32;
    pause * (512 + jitter) / 1024
}

struct Follower<T, L> {
    collection: Collection,
    api: Api,
    updates: mpsc::Sender<Update<T, L>>,
    position: Position,
    /// The last failure's status code, so that an outage is logged once.
    complaint: Option<Option<u16>>,
    pause: Duration,
    /// The last watch ended at once, so the next counts as connected only after `SHORTEST_WATCH`.
    was_cut_short: bool,
}

impl<T: Parsed, L: Parsed> Follower<T, L> {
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
        sleep(jittered(self.pause).max(asked.unwrap_or_default())).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }

    /// Makes the next request a list. If the apiserver is behind our version, a list fails, while a
    /// watch would stay silent.
    fn list_next(&mut self) {
        let (Position::Watching(version) | Position::Unlisted(version)) = &mut self.position;
        self.position = Position::Unlisted(std::mem::take(version));
    }

    async fn list(&mut self, version: String) -> Result<(), ApiError> {
        let mut params = self.collection.list_params();
        params.resource_version = Some(version).filter(|version| !version.is_empty());
        let request = self.collection.url.list(&params);
        let list: List<L> = self.api.fetch_large(request, LIST_TIMEOUT).await?;
        self.position = Position::Watching(list.metadata.resource_version);
        self.send(Update::Listed(list.items)).await;
        Ok(())
    }

    async fn watch(&mut self, version: String) -> Result<(), ApiError> {
        let params = WatchParams {
            field_selector: self.collection.fields.clone(),
            ..Default::default()
        };
        let params = params.timeout(WATCH_SECONDS);
        let request = self.collection.url.watch(&params, &version);
        let api = self.api.clone();
        let term = Instant::now() + Duration::from_secs(WATCH_SECONDS.into());
        let mut body = api.open(request, LIST_TIMEOUT).await?;
        let lasted_at = Instant::now() + SHORTEST_WATCH;
        if !self.was_cut_short {
            self.connected().await;
        }
        let mut has_told = false;
        let mut buffer = BytesMut::new();
        loop {
            let piece = api.next_piece(&mut body, Duration::MAX);
            let data = tokio::select! {
                piece = piece => piece?,
                () = sleep_until(lasted_at), if self.was_cut_short => {
                    self.connected().await;
                    continue;
                }
                () = sleep(self.collection.silence) => {
                    self.list_next();
                    return Ok(());
                }
            };
            let Some(data) = data else { break };
            for piece in data.split_inclusive(|&byte| byte == b'\n') {
                buffer.extend_from_slice(piece);
                if buffer.ends_with(b"\n") || buffer.len() > MAX_OBJECT {
                    self.handle(&std::mem::take(&mut buffer)).await?;
                    self.pause = FIRST_PAUSE;
                    has_told = true;
                }
            }
        }
        if Instant::now() >= term {
            return Ok(());
        }
        // The next apiserver may have been restored from a backup, so list before watching again.
        self.was_cut_short = !has_told && Instant::now() < lasted_at;
        if !self.was_cut_short {
            self.pause = self.pause.max(RELIST_SPREAD);
        }
        Err(ApiError::WatchEnded)
    }

    async fn connected(&mut self) {
        self.was_cut_short = false;
        if self.complaint.take().is_some() {
            info!(collection = self.collection.url.url_path, "watching");
        }
        self.send(Update::Connected(Ok(()))).await;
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
            "ERROR" => {
                return Err(ApiError::from_status(
                    Caller::Daemon,
                    serde_json::from_str(object)?,
                    None,
                ));
            }
            _ => {}
        }
        self.position = Position::Watching(
            serde_json::from_str::<Object>(object)?
                .metadata
                .resource_version,
        );
        Ok(())
    }

    async fn send(&self, update: Update<T, L>) {
        // If the receiver is gone, `run` ends at its next turn.
        let _ = self.updates.send(update).await;
    }
}

#[cfg(test)]
mod tests;
