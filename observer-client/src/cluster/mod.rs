//! The cluster as a user's command sees it: the apiserver, and through it the daemons' pods.

mod daemon_pod;
mod daemons;

use std::ops::Deref;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

pub use self::daemon_pod::{CONTAINER, DaemonPod};
use crate::{
    apiserver::Connection,
    args::{Access, Kubectl},
    kubeconfig::{ConfigError, Target},
};

pub struct Cluster {
    connection: Connection,
    access: Access,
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
            connection: Connection::for_user(config)?,
            access: access.clone(),
        })
    }
}

impl Deref for Cluster {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

/// The path of a resource of the core group, in one namespace or in all.
pub fn core_path(namespace: Option<&str>, resource: &str) -> String {
    match namespace {
        Some(namespace) => format!("/api/v1/namespaces/{namespace}/{resource}"),
        None => format!("/api/v1/{resource}"),
    }
}

/// The value as a string, or "" if it is not one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array. Any other value has none.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
