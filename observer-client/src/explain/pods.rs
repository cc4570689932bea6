//! Finds pods through the apiserver, and learns as much of each as the user's rights allow.

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::ListParams;
use observer_core::{Claim, Key, Pod, PodName};
use serde::Deserialize;
use serde_json::Value;

use super::{Findings, Start, events, findings::COMPLETE_SINCE, start::Source, subject::Subject};
use crate::{
    apiserver::{ApiError, request::pod_path},
    args::Scope,
    cluster::{Cluster, core_path, items, text},
};

const AT_ONCE: usize = 10;
/// Explaining a pod costs an exec on its node.
const MAX_PODS: usize = 100;

/// Every start that any daemon remembers, without its steps. `keep` trims each as it comes.
pub async fn remembered<T>(
    cluster: &Cluster,
    namespace: Option<&str>,
    keep: impl Fn(Start) -> T,
) -> Result<Findings<T>> {
    let namespace = namespace.unwrap_or_default();
    let command = ["explain", "--all", "--namespace", namespace];
    let daemons = cluster.daemons(None).await?;
    let trim = |starts: Vec<Start>| Vec::from_iter(starts.into_iter().map(&keep));
    let mut findings = Findings::default();
    let mut times = Vec::new();
    for (node, answer) in cluster.ask_all(daemons, &command, trim).await {
        match answer {
            Ok((starts, remarks)) => {
                findings.starts.extend(starts);
                let time = remarks
                    .lines()
                    .find_map(|it| it.strip_prefix(COMPLETE_SINCE));
                times.push(time.and_then(|it| it.parse::<Timestamp>().ok()));
            }
            Err(reason) => findings.complaints.push(left_out(&node, &reason)),
        }
    }
    let times = Option::<Vec<_>>::from_iter(times).unwrap_or_default();
    findings.complete_since = times.into_iter().max();
    Ok(findings)
}

pub async fn named(cluster: &Cluster, name: &PodName) -> Result<Findings> {
    let pod = cluster.find(&pod_path(name)).await?;
    Ok(explain(cluster, name, pod.as_ref()).await)
}

pub async fn selected(cluster: &Cluster, scope: &Scope, selector: &str) -> Result<Findings> {
    let default = (!scope.all_namespaces).then_some(cluster.default_namespace());
    let path = core_path(scope.namespace().or(default), "pods");
    let params = ListParams::default().labels(selector);
    let pods = cluster.list_metadata(&path, params).await?;
    let name = |it: &Value| PodName::new(text(&it["namespace"]), text(&it["name"]));
    let mut findings = each(cluster, pods.iter().map(|it| name(&it["metadata"]))).await?;
    if pods.is_empty() {
        let absence = format!("found no pod with the labels {selector}");
        findings.complaints.push(absence);
    }
    Ok(findings)
}

/// Searches the pods that exist, and if none fits, those that the daemons remember.
pub async fn searched(cluster: &Cluster, scope: &Scope, subject: &Subject) -> Result<Findings> {
    let mut namespace = subject.namespace(scope, cluster.default_namespace());
    let mut pods = existing(cluster, namespace, subject).await;
    let is_forbidden = pods.as_ref().is_err_and(|it| it.code() == Some(403));
    if is_forbidden && namespace.is_none() && !scope.all_namespaces {
        namespace = Some(cluster.default_namespace());
        pods = existing(cluster, namespace, subject).await;
    }
    let pods = pods?;
    if !pods.is_empty() {
        return each(cluster, pods).await;
    }
    let all = remembered(cluster, namespace, |it| it).await;
    let mut findings = all.unwrap_or_else(|error| complaint(not_asked(&error)));
    let pods = findings.pods_with(|it| subject.fits(it), subject.absence());
    findings.add(each(cluster, pods).await?);
    Ok(findings)
}

async fn existing(
    cluster: &Cluster,
    namespace: Option<&str>,
    subject: &Subject,
) -> Result<Vec<PodName>, ApiError> {
    let path = core_path(namespace, "pods");
    let list = async |fields: &str| {
        let params = ListParams::default().fields(fields);
        cluster.list::<Pod>(&path, params).await
    };
    let pods = match subject {
        Subject::Pod { name, .. } => list(&format!("metadata.name={name}")).await?,
        Subject::Ip(ip) => {
            let mut pods = list(&format!("status.podIP={ip}")).await?;
            // The apiserver cannot select by a pod's second IP.
            if pods.is_empty() {
                pods = list("status.podIP!=").await?;
            }
            pods.retain(|it| !it.host_network && it.status_ips.contains(&ip.to_string()));
            pods
        }
        Subject::Workload { workload, .. } => {
            // Read without its status, a finished pod still names its controller.
            let pods = cluster.list_metadata(&path, ListParams::default()).await?;
            let pods = pods.iter().filter_map(|it| Pod::deserialize(it).ok());
            let controller = |pod: &Pod| pod.workload.clone().unwrap_or_default();
            Vec::from_iter(pods.filter(|it| workload.owns(&it.name.name, &controller(it))))
        }
    };
    Ok(pods.into_iter().map(|pod| pod.name).collect())
}

async fn each(cluster: &Cluster, pods: impl IntoIterator<Item = PodName>) -> Result<Findings> {
    let pods = Vec::from_iter(pods);
    let count = pods.len();
    ensure!(
        count <= MAX_PODS,
        "that is {count} pods, and at most {MAX_PODS} are explained at once; --all prints a line for each"
    );

    let mut answers = (stream::iter(&pods).map(|pod| named(cluster, pod))).buffered(AT_ONCE);
    let mut findings = Findings::default();
    while let Some(answer) = answers.next().await {
        findings.add(answer?);
    }
    Ok(findings)
}

/// `pod` is `None` if it has been deleted.
async fn explain(cluster: &Cluster, name: &PodName, pod: Option<&Value>) -> Findings {
    let mut findings = match pod.map(|pod| text(&pod["spec"]["nodeName"])) {
        Some("") => complaint("the pod has not been scheduled yet".into()),
        node => {
            let answer = ask_daemons(cluster, name, node).await;
            answer.unwrap_or_else(|error| complaint(not_asked(&error)))
        }
    };
    let events = events::about_pods(cluster, &name.namespace, |it| *it == *name.name).await;
    let has_events = events.as_ref().is_ok_and(|it| !it.is_empty());
    if findings.starts.is_empty() && (pod.is_some() || has_events) {
        let reasons = std::mem::take(&mut findings.complaints).join("; ");
        let start = shown_by(name, pod.unwrap_or(&Value::Null), &reasons);
        findings.starts.push(start);
    }
    let latest = findings
        .starts
        .iter_mut()
        .max_by_key(|it| it.created_at.clone());
    match (latest, events) {
        (Some(start), Ok(events)) => {
            let own = |it: &events::Event| start.uid.is_empty() || it.uid == start.uid;
            start.events = events.into_iter().filter(own).collect();
        }
        (Some(_), Err(error)) => {
            (findings.complaints).push(format!("the pod's Events are left out: {error}"));
        }
        (None, _) => findings
            .complaints
            .insert(0, format!("there is no pod {name}")),
    }
    findings
}

/// Asks the daemon on `node`, or all daemons if the node is unknown.
async fn ask_daemons(cluster: &Cluster, pod: &PodName, node: Option<&str>) -> Result<Findings> {
    let daemons = cluster.daemons(node).await?;
    // `NAMESPACE/NAME` would be misread where the namespace is called like a kind.
    let name = format!("pod/{}", pod.name);
    let command = ["explain", &name, "--namespace", &pod.namespace];
    let answers = cluster
        .ask_all(daemons, &command, |it: Vec<Start>| it)
        .await;
    let (mut findings, mut absences) = (Findings::default(), Vec::new());
    for (node, answer) in answers {
        match answer {
            Ok((starts, absence)) if starts.is_empty() => absences.push(absence),
            Ok((starts, _)) => findings.starts.extend(starts),
            Err(reason) => findings.complaints.push(left_out(&node, &reason)),
        }
    }
    if findings.starts.is_empty() && node.is_some() {
        findings.complaints.extend(absences);
    } else if findings.starts.is_empty() {
        let asked = absences.len();
        let absence = format!("none of {asked} daemons has seen it, or still remembers it");
        findings.complaints.push(absence);
    }
    Ok(findings)
}

/// Describes a start from the pod object alone, which anybody with the `view` role can read.
fn shown_by(name: &PodName, pod: &Value, why_no_more: &str) -> Start {
    let (metadata, status) = (&pod["metadata"], &pod["status"]);
    let annotations = &metadata["annotations"];
    let time = |value: &Value| value.as_str().map(String::from);
    let claim = items(&status["conditions"]).find(|it| it["type"] == Claim::TYPE);
    let claim = claim.filter(|it| it["status"] == "True");
    let claimed = claim.and_then(|it| Claim::parse(text(&it["reason"]), text(&it["message"])));
    // If the daemon does not write the status, only its annotation names the sandbox.
    let annotated = text(&annotations[Key::SandboxId.name()]);
    let sandbox = claimed.as_ref().map_or(annotated, |it| it.sandbox.as_str());
    let first_container = items(&status["initContainerStatuses"])
        .chain(items(&status["containerStatuses"]))
        .next()
        .filter(|it| it["restartCount"] == 0);
    let state = first_container.and_then(|it| it["state"].as_object()?.values().next());
    let static_uid = annotations["kubernetes.io/config.mirror"].as_str();
    Start {
        source: Source::Pod,
        namespace: name.namespace.to_string(),
        name: name.name.to_string(),
        uid: static_uid.unwrap_or(text(&metadata["uid"])).into(),
        node: text(&pod["spec"]["nodeName"]).into(),
        sandbox_id: sandbox.into(),
        ips: Vec::from_iter(items(&status["podIPs"]).map(|it| text(&it["ip"]).into())),
        verdict: "unknown".into(),
        cause: "no-answer".into(),
        detail: why_no_more.into(),
        created_at: text(&metadata["creationTimestamp"]).into(),
        published_at: claim.and_then(|it| time(&it["lastTransitionTime"])),
        app_started_at: state.and_then(|it| time(&it["startedAt"])),
        ..Start::default()
    }
}

fn complaint(text: String) -> Findings {
    Findings {
        complaints: vec![text],
        ..Findings::default()
    }
}

fn left_out(node: &str, reason: &str) -> String {
    format!("node {node} is left out: {reason}")
}

fn not_asked(error: &anyhow::Error) -> String {
    format!("no daemon could be asked, which takes the right to exec in its pod ({error:#})")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_shows_its_sandbox_in_the_claim_or_else_in_the_annotation() {
        let message = "sandbox=claimed ips=10.0.0.7 replaced= progress=0 keeps=3";
        let claim = json!({"type": Claim::TYPE, "status": "True", "message": message});
        for (conditions, sandbox) in [(json!([claim]), "claimed"), (json!([]), "annotated")] {
            let pod = json!({
                "metadata": {"annotations": {"podip-observer/sandbox-id": "annotated"}},
                "status": {"conditions": conditions},
            });
            let start = shown_by(&PodName::new("shop", "web"), &pod, "");
            assert_eq!(start.sandbox_id, sandbox);
        }
    }
}
