//! A workload's top owner, such as the CronJob of a Job, and the labels that it gives its pods.

use serde_json::Value;

use super::policies::{Labels, labels_of};
use crate::cluster::{Cluster, items, text};

/// No chain of owners of the known kinds is longer, unless it is a loop.
const MAX_OWNERS: usize = 4;

pub struct Owner {
    /// Like `CronJob/backup`.
    pub name: String,
    pub pod_labels: Option<Labels>,
}

/// Follows the owner references upwards, as far as the objects still exist and may be read.
pub async fn top_owner(cluster: &Cluster, namespace: &str, workload: &str) -> Owner {
    let mut owner = Owner {
        name: workload.to_owned(),
        pod_labels: None,
    };
    let mut object = read(cluster, namespace, workload).await;
    if object.is_none()
        && let Some(cron_job) = cron_job_by_name(workload)
    {
        object = read(cluster, namespace, &cron_job).await;
        if object.is_some() {
            owner.name = cron_job;
        }
    }
    for _ in 0..MAX_OWNERS {
        let Some(found) = object else { break };
        let spec = found
            .pointer("/spec/jobTemplate/spec")
            .unwrap_or(&found["spec"]);
        (owner.pod_labels).get_or_insert_with(|| labels_of(&spec["template"]));
        let mut references = items(&found["metadata"]["ownerReferences"]);
        let Some(above) = references.find(|it| it["controller"] == true) else {
            break;
        };
        owner.name = format!("{}/{}", text(&above["kind"]), text(&above["name"]));
        object = read(cluster, namespace, &owner.name).await;
    }
    owner
}

/// Guesses the CronJob of a Job that has been deleted. Such a Job's name is the CronJob's, followed
/// by its scheduled time in minutes.
pub fn cron_job_by_name(workload: &str) -> Option<String> {
    let (name, minute) = workload.strip_prefix("Job/")?.rsplit_once('-')?;
    (minute.len() >= 8 && minute.parse::<u64>().is_ok()).then(|| format!("CronJob/{name}"))
}

async fn read(cluster: &Cluster, namespace: &str, workload: &str) -> Option<Value> {
    let (kind, name) = workload.split_once('/')?;
    let group = match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apis/apps",
        "Job" | "CronJob" => "apis/batch",
        "ReplicationController" => "api",
        _ => return None,
    };
    let kind = kind.to_lowercase();
    let path = format!("/{group}/v1/namespaces/{namespace}/{kind}s/{name}");
    cluster.find(&path).await.ok()?
}
