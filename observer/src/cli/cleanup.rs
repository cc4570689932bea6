//! `cleanup`: undoes the daemon's writes, with no need for the daemon or the node.

use std::{collections::BTreeMap, os::unix::net::UnixStream, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use observer_core::{Outcome, Pod, Write};
use serde::Serialize;

use super::{
    args::{Cleanup, Format},
    output,
};
use crate::{
    cluster::{Api, Collection, ConfigError},
    feed::DEFAULT_SOCKET,
};

/// A pod that changes while it is cleaned is planned again from a new list.
const ROUNDS: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Removed {
    namespace: Arc<str>,
    name: Arc<str>,
    annotations: Vec<&'static str>,
    status_ips: Vec<String>,
}

pub async fn run(mut args: Cleanup) -> Result<()> {
    let node = (!args.all_nodes)
        .then(|| args.cluster.node_name())
        .transpose();
    let pods = Collection::pods(
        node.context("say whose pods to clean, or pass --all-nodes")?
            .as_deref(),
    );
    if let Err(ConfigError::None) = args.cluster.config().await {
        args.cluster.kubeconfig = std::env::home_dir()
            .map(|home| home.join(".kube/config"))
            .filter(|file| file.exists());
    }
    let api = Api::new(args.cluster.config().await?)?;

    if let Some(daemon) = running_daemon(&api, &pods).await? {
        output::remark(format_args!(
            "warning: {daemon} is still running. It will publish again, and a pod that is starting loses its IP until then; stop the daemon first"
        ));
    }

    let mut removed = BTreeMap::new();
    let cleaned = clean(&api, &pods, args.dry_run, &mut removed).await;
    let removed: Vec<_> = removed.into_values().collect();
    if args.print.output == Format::Json {
        output::json(&removed)?;
    } else if cleaned.is_ok() || !removed.is_empty() {
        let row = |r: &Removed| {
            output::cells(&[
                &r.namespace,
                &r.name,
                &r.status_ips.join(","),
                &r.annotations.join(","),
            ])
        };
        output::table(
            &["NAMESPACE", "NAME", "STATUS IPS", "ANNOTATIONS"],
            removed.iter().map(row),
        )?;
        output::line(format!(
            "{} {} pods",
            if args.dry_run {
                "would clean"
            } else {
                "cleaned"
            },
            removed.len()
        ))?;
    }
    cleaned
}

async fn running_daemon(api: &Api, pods: &Collection) -> Result<Option<String>> {
    if UnixStream::connect(DEFAULT_SOCKET).is_ok() {
        return Ok(Some("this machine's daemon".into()));
    }
    let pods = pods.list::<Arc<Pod>>(api).await?;
    Ok(pods
        .iter()
        .find(|pod| pod.is_daemon())
        .map(|pod| format!("the daemon {}", pod.name)))
}

async fn clean(
    api: &Api,
    pods: &Collection,
    dry_run: bool,
    removed: &mut BTreeMap<String, Removed>,
) -> Result<()> {
    for _ in 0..ROUNDS {
        let mut is_clean = true;
        let mut denial = None;
        for write in pods
            .list::<Arc<Pod>>(api)
            .await?
            .iter()
            .filter_map(observer_core::cleanup)
        {
            let pod = &write.pod.name;
            let result = if dry_run {
                Ok(String::new())
            } else {
                api.patch_status(pod, &write.json_patch()).await
            };
            match result.map_err(|error| (error.outcome(), error)) {
                Ok(_) => drop(removed.insert(pod.to_string(), describe(&write))),
                Err((Outcome::Gone, _)) => {}
                Err((Outcome::Denied, error)) => {
                    denial = Some(anyhow::Error::new(error).context(format!("cannot clean {pod}")))
                }
                Err((outcome, _)) => {
                    is_clean = false;
                    let pause = if let Outcome::Throttled { retry_after } = outcome {
                        retry_after
                    } else {
                        Duration::ZERO
                    };
                    tokio::time::sleep(pause).await;
                }
            }
        }
        if is_clean {
            return denial.map_or(Ok(()), Err);
        }
    }
    bail!(
        "some pods could not be cleaned in {ROUNDS} tries; stop the daemon, and run cleanup again"
    )
}

fn describe(write: &Write) -> Removed {
    Removed {
        namespace: write.pod.name.namespace.clone(),
        name: write.pod.name.name.clone(),
        annotations: write.annotations.keys().map(|key| key.name()).collect(),
        status_ips: write
            .status
            .as_ref()
            .map(|_| write.pod.status_ips.clone())
            .unwrap_or_default(),
    }
}
