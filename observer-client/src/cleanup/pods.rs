//! Undoes the daemon's writes to pods.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use anyhow::Result;
use kube::api::ListParams;
use observer_core::{Pod, Write};
use serde::Serialize;

use super::args::Cleanup;
use crate::{apiserver::request::pod_path, args::Format, cluster::Cluster, output};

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

/// Whether a daemon answers on the machine that runs the command.
pub enum LocalDaemon {
    Running,
    Absent,
}

pub async fn pods(args: &Cleanup, local_daemon: LocalDaemon) -> Result<bool> {
    let params = ListParams {
        field_selector: args.node()?.map(|node| format!("spec.nodeName={node}")),
        ..ListParams::default()
    };
    let cluster = args.connect().await?;

    let pods: Vec<Pod> = cluster.list("/api/v1/pods", params.clone()).await?;
    let daemon_pod = pods.into_iter().find(Pod::is_daemon);
    let daemon = match local_daemon {
        LocalDaemon::Running => Some("this machine's daemon is still running".to_owned()),
        LocalDaemon::Absent => {
            daemon_pod.map(|pod| format!("the daemon's pod {} still exists", pod.name))
        }
    };
    if let Some(daemon) = daemon {
        output::remark(format_args!(
            "warning: {daemon}. A daemon that runs publishes again, and a pod that is starting loses its IP until then; stop it first"
        ));
    }

    let mut removed = BTreeMap::new();
    let cleaned = clean(&cluster, &params, args.dry_run, &mut removed).await;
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
    cleaned.map(|()| true)
}

/// Cleans the pods in rounds until none fails, and otherwise returns the last failure.
async fn clean(
    cluster: &Cluster,
    params: &ListParams,
    dry_run: bool,
    removed: &mut BTreeMap<String, Removed>,
) -> Result<()> {
    let mut failure = None;
    for _ in 0..ROUNDS {
        failure = None;
        let pods: Vec<Arc<Pod>> = cluster.list("/api/v1/pods", params.clone()).await?;
        for write in pods.iter().filter_map(observer_core::cleanup) {
            let pod = &write.pod.name;
            let path = format!("{}/status", pod_path(pod));
            let patch = write.json_patch(&output::timestamp(SystemTime::now()));
            let result = match dry_run {
                true => Ok(()),
                false => cluster.json_patch(&path, &patch).await,
            };
            match result {
                Ok(()) => {
                    removed.insert(pod.to_string(), describe(&write));
                }
                Err(error) if error.code() == Some(404) => {}
                Err(error) => {
                    failure =
                        Some(anyhow::Error::new(error).context(format!("cannot clean {pod}")));
                }
            }
        }
        if failure.is_none() {
            break;
        }
    }
    failure.map_or(Ok(()), Err)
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
