//! The namespace of a trial: starting pods in it, and leaving nothing behind.

use std::{
    cell::Cell,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::try_join_all;
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    install::Install,
    objects::{Objects, TRIAL_LABEL},
    routes::{self, Route},
};
use crate::{
    cluster::{Cluster, core_path, items, text},
    explain::events::{self, Event},
    output,
};

const POLL: Duration = Duration::from_millis(300);
/// The limit for each wait. A burst gets one more second for each pod.
const PATIENCE: Duration = Duration::from_secs(120);
/// The limit for a Service's endpoints, whose pods run already.
const ENDPOINTS_PATIENCE: Duration = Duration::from_secs(30);
/// A container that waits for one of these reasons will not start.
const HOPELESS: [&str; 4] = [
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
];

pub struct Workspace<'a> {
    cluster: &'a Cluster,
    pub namespace: String,
    /// The namespace was made for this trial.
    is_own: bool,
    /// Few trials make a Service, and only those need the right to delete one.
    may_have_service: Cell<bool>,
    pub objects: Objects,
}

impl<'a> Workspace<'a> {
    /// Creates a namespace unless one is given. The caller must call [`Self::remove`] afterwards.
    pub async fn open(cluster: &'a Cluster, namespace: Option<&str>, image: &str) -> Result<Self> {
        let objects = Objects {
            id: format!("podip-verify-{:06x}", RandomState::new().hash_one(()) >> 40),
            image: image.to_owned(),
            pull_secrets: Vec::new(),
        };
        match namespace {
            Some(namespace) => {
                let account = cluster.find(&default_account(namespace)).await?;
                account.with_context(|| {
                    format!(
                        "there is no namespace {namespace}, or it has no default service account"
                    )
                })
            }
            None => {
                let created = cluster
                    .create("/api/v1/namespaces", &objects.namespace())
                    .await;
                created.map_err(|error| match error.code() {
                    // RBAC, a quota or an admission rule is against it.
                    Some(400 | 403 | 422) => anyhow!(
                        "cannot make a namespace: {error}; name an existing one with --namespace"
                    ),
                    _ => anyhow!("cannot make a namespace: {error}"),
                })
            }
        }?;
        Ok(Self {
            cluster,
            namespace: namespace.unwrap_or(&objects.id).to_owned(),
            is_own: namespace.is_none(),
            may_have_service: Cell::new(false),
            objects,
        })
    }

    pub async fn prepare(&mut self, install: &Install) -> Result<()> {
        for (number, name) in install.pull_secrets.iter().enumerate() {
            // A failure is not fatal: the image is on the node already, so most clusters need no
            // secret.
            if let Err(error) = self.copy_secret(&install.namespace, name, number).await {
                output::remark(format_args!(
                    "going on without the pull secret {name}: {error:#}"
                ));
            }
        }
        for policy in self.objects.policies() {
            self.cluster
                .create(&self.path("networkpolicies"), &policy)
                .await?;
        }
        let account = default_account(&self.namespace);
        let has_account = async || Ok(self.cluster.find(&account).await?);
        let account = poll(PATIENCE, has_account).await?;
        account.context("the new namespace got no default service account")?;
        Ok(())
    }

    async fn copy_secret(&mut self, namespace: &str, name: &str, number: usize) -> Result<()> {
        let path = core_path(Some(namespace), &format!("secrets/{name}"));
        let secret = self
            .cluster
            .find(&path)
            .await?
            .context("it does not exist")?;
        let metadata = self.objects.metadata(&format!("pull-{number}"));
        let copy = json!({"metadata": metadata, "type": secret["type"], "data": secret["data"]});
        self.cluster.create(&self.path("secrets"), &copy).await?;
        self.objects
            .pull_secrets
            .push(text(&metadata["name"]).into());
        Ok(())
    }

    /// Makes the allowed peers' Service, and waits until they all serve it. No pod may name it
    /// sooner: the daemon would find too few endpoints, and use that read for the next pods too.
    pub async fn expose_allowed_peers(&self, routes: &[Route]) -> Result<()> {
        // An interrupt may come while the request is in flight.
        self.may_have_service.set(true);
        let path = self.path("services");
        let created = self.cluster.create(&path, &self.objects.service()).await;
        if (created.as_ref()).is_err_and(|it| matches!(it.code(), Some(400..500))) {
            self.may_have_service.set(false);
        }
        let service = created?;
        let name = text(&service["metadata"]["name"]);
        let params = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        let path = self.path("endpointslices");
        let is_served = async || {
            let slices: Vec<Value> = self.cluster.list(&path, params.clone()).await?;
            Ok(routes::are_served(routes, &service, &slices).then_some(()))
        };
        let served = poll(ENDPOINTS_PATIENCE, is_served).await?;
        served.with_context(|| {
            format!("the EndpointSlices of {name} still lacked a peer after {ENDPOINTS_PATIENCE:?}")
        })
    }

    /// Creates the pods at once, and returns them in the same order when all are in `phase`.
    pub async fn run_until(&self, phase: &str, pods: &[Value]) -> Result<Vec<Value>> {
        let path = self.path("pods");
        try_join_all(pods.iter().map(|pod| self.cluster.create(&path, pod))).await?;
        let names = Vec::from_iter(pods.iter().map(|pod| text(&pod["metadata"]["name"])));
        let mut params = ListParams::default().labels(&self.selector());
        if let [name] = names[..] {
            params = params.fields(&format!("metadata.name={name}"));
        }
        let arrived = async || {
            let all: Vec<Value> = self.cluster.list(&path, params.clone()).await?;
            all.iter().try_for_each(ensure_alive)?;
            let arrived = |name: &&str| {
                let pod = all.iter().find(|pod| pod["metadata"]["name"] == **name)?;
                (pod["status"]["phase"] == phase).then(|| pod.clone())
            };
            Ok(names.iter().map(arrived).collect())
        };
        let patience = PATIENCE + Duration::from_secs(pods.len() as u64);
        if let Some(pods) = poll(patience, arrived).await? {
            return Ok(pods);
        }
        let events = self.events(|pod| names.contains(&pod)).await;
        let cause = events
            .iter()
            .flatten()
            .last()
            .map_or(String::new(), |it| format!(": {it}"));
        bail!(
            "pod {} or another of its kind did not run within {patience:?}{cause}",
            names[0]
        )
    }

    /// The Events of the trial's pods. They only add detail, so an error gives `None`.
    pub async fn events(&self, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<Event>> {
        let is_wanted = |pod: &str| pod.starts_with(&self.objects.id) && is_wanted(pod);
        let events = events::about_pods(self.cluster, &self.namespace, is_wanted).await;
        events.ok()
    }

    pub async fn remove(&self) -> Result<()> {
        let selector = self.selector();
        let delete_all = async |resource| {
            let path = format!("{}?labelSelector={selector}", self.path(resource));
            self.cluster.delete(&path).await
        };
        let namespace = format!("/api/v1/namespaces/{}", self.namespace);
        if self.is_own {
            self.cluster.delete(&namespace).await?;
        } else if !self.objects.pull_secrets.is_empty() {
            delete_all("secrets").await?;
        }
        // Delete repeatedly, since a pod whose creation was in flight at an interrupt may appear
        // late.
        let is_gone = async || {
            if self.is_own && self.cluster.find(&namespace).await?.is_none() {
                return Ok(Some(()));
            }
            delete_all("pods").await?;
            delete_all("networkpolicies").await?;
            if !self.is_own && self.may_have_service.get() {
                delete_all("services").await?;
            }
            sleep(POLL).await;
            let params = ListParams::default().labels(&selector);
            let pods = self
                .cluster
                .list_metadata(&self.path("pods"), params)
                .await?;
            Ok((!self.is_own && pods.is_empty()).then_some(()))
        };
        poll(PATIENCE, is_gone)
            .await?
            .context("it is still being deleted")
    }

    /// The command that does what [`Self::remove`] does.
    pub fn removal_command(&self) -> String {
        let (namespace, selector) = (&self.namespace, self.selector());
        let services = if self.may_have_service.get() {
            ",services"
        } else {
            ""
        };
        match self.is_own {
            true => format!("kubectl delete namespace {namespace}"),
            false => format!(
                "kubectl -n {namespace} delete pods,networkpolicies,secrets{services} -l {selector}"
            ),
        }
    }

    fn selector(&self) -> String {
        format!("{TRIAL_LABEL}={}", self.objects.id)
    }

    fn path(&self, resource: &str) -> String {
        let namespace = &self.namespace;
        let group = match resource {
            "networkpolicies" => "networking.k8s.io",
            "endpointslices" => "discovery.k8s.io",
            _ => return core_path(Some(namespace), resource),
        };
        format!("/apis/{group}/v1/namespaces/{namespace}/{resource}")
    }
}

fn default_account(namespace: &str) -> String {
    core_path(Some(namespace), "serviceaccounts/default")
}

fn ensure_alive(pod: &Value) -> Result<()> {
    let (name, status) = (text(&pod["metadata"]["name"]), &pod["status"]);
    for state in items(&status["containerStatuses"]).map(|it| &it["state"]) {
        if HOPELESS.contains(&text(&state["waiting"]["reason"])) {
            bail!(
                "pod {name} cannot start: {}",
                text(&state["waiting"]["message"])
            );
        }
        if state["terminated"]["exitCode"]
            .as_i64()
            .is_some_and(|code| code != 0)
        {
            let message = text(&state["terminated"]["message"]);
            let reason = text(&state["terminated"]["reason"]);
            // The program points to its help only when it does not understand its command line.
            let cure = match message.contains("--help") {
                true => "; use an image and a plugin of the same version",
                false => "",
            };
            let cause = message.lines().next().unwrap_or(reason);
            bail!("pod {name} failed: {cause}{cure}");
        }
    }
    if status["phase"] == "Failed" {
        bail!("pod {name} failed: {}", text(&status["message"]));
    }
    Ok(())
}

/// `None` if there is no answer within the time.
async fn poll<T>(limit: Duration, ask: impl AsyncFn() -> Result<Option<T>>) -> Result<Option<T>> {
    let deadline = Instant::now() + limit;
    loop {
        let answer = ask().await?;
        if answer.is_some() || Instant::now() > deadline {
            return Ok(answer);
        }
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pod_that_rejects_its_command_line_is_put_down_to_its_version() {
        let failure = |ended: Value| {
            let status = json!({"containerStatuses": [{"state": {"terminated": ended}}]});
            let pod = json!({"metadata": {"name": "peer"}, "status": status});
            ensure_alive(&pod).unwrap_err().to_string()
        };
        let usage = "error: invalid value\n\nFor more information, try '--help'.\n";
        assert!(failure(json!({"exitCode": 2, "message": usage})).contains("same version"));
        assert_eq!(
            failure(json!({"exitCode": 137, "reason": "OOMKilled"})),
            "pod peer failed: OOMKilled"
        );
    }
}
