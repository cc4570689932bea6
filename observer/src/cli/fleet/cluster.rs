//! Reaches each node's daemon as `kubectl exec` does, so no port is needed and RBAC decides who may ask.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, future::try_join, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    api::{AttachParams, GetParams, ListParams},
    config::KubeConfigOptions,
    core::Request,
};
use observer_core::PodName;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, timeout, timeout_at},
};

use super::daemon_pod::{CONTAINER, DaemonPod, List};
use crate::{cli::args::Kubectl, cluster::merge_files};

const LABEL: &str = "app.kubernetes.io/name=podip-observer";
const AT_ONCE: usize = 100;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT: u64 = 16 << 20;

/// What the daemon printed, and its standard error; or why there is no answer.
pub type Answer<T> = Result<(T, String), String>;

pub struct Cluster {
    client: Client,
    daemon_namespace: Option<String>,
    timeout: Duration,
}

fn usual_kubeconfig() -> Option<PathBuf> {
    let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let at_home = || Some(env::home_dir()?.join(".kube/config")).filter(|file| file.exists());
    variable.map(PathBuf::from).or_else(at_home)
}

pub fn has_kubeconfig() -> bool {
    usual_kubeconfig().is_some()
}

impl Cluster {
    /// Unlike the daemon's own client, this one follows `proxy-url`, `HTTPS_PROXY` and `NO_PROXY`.
    pub async fn connect(args: &Kubectl) -> Result<Self> {
        let config = match args.kubeconfig.clone().or_else(usual_kubeconfig) {
            Some(paths) => {
                let options = KubeConfigOptions {
                    context: args.context.clone(),
                    ..KubeConfigOptions::default()
                };
                let load = async {
                    Config::from_custom_kubeconfig(merge_files(paths.as_os_str())?, &options).await
                };
                (load.await).map_err(|error| {
                    anyhow!("cannot use the kubeconfig {}: {error}", paths.display())
                })?
            }
            None => Config::incluster()
                .ok()
                .context("no kubeconfig; pass --kubeconfig, or set KUBECONFIG")?,
        };
        Ok(Self {
            client: config.try_into()?,
            daemon_namespace: args.daemon_namespace.clone(),
            timeout: args.timeout,
        })
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// `None` if there is no such pod, or it has no node.
    pub async fn node_of(&self, PodName { namespace, name }: &PodName) -> Result<Option<String>> {
        let request = pods_in(Some(namespace)).get(name, &GetParams::default())?;
        match self.fetch::<Value>(request).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            pod => Ok(pod.map_err(plainly)?["spec"]["nodeName"]
                .as_str()
                .map(Into::into)),
        }
    }

    pub async fn daemons(&self, node: Option<&str>) -> Result<Vec<DaemonPod>> {
        let mut params = ListParams::default().labels(LABEL);
        params.field_selector = node.map(|node| format!("spec.nodeName={node}"));
        let request = pods_in(self.daemon_namespace.as_deref()).list(&params)?;
        let daemons = match self.fetch::<List>(request).await? {
            Err(kube::Error::Api(status))
                if status.code == 403 && self.daemon_namespace.is_none() =>
            {
                bail!(
                    "{}; name the daemons' namespace with --daemon-namespace",
                    status.message
                )
            }
            list => list.map_err(plainly)?.daemons(),
        };
        let place = match (node, &self.daemon_namespace) {
            (Some(node), _) => format!("on node {node}"),
            (_, Some(namespace)) => format!("in namespace {namespace}"),
            _ => "in this cluster".into(),
        };
        ensure!(
            !daemons.is_empty(),
            "podip-observer has no pod {place}; is it installed there?"
        );
        Ok(daemons)
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<kube::Result<T>> {
        let answer = timeout(LIST_TIMEOUT, self.client.request(request)).await;
        answer.ok().context("the apiserver does not answer")
    }

    /// Runs a subcommand with `-o json` in each pod. `keep` trims each answer as it comes.
    pub async fn ask_all<T: DeserializeOwned, K>(
        &self,
        daemons: Vec<DaemonPod>,
        subcommand: &[&str],
        keep: impl Fn(T) -> K,
    ) -> Vec<(String, Answer<K>)> {
        let ask = async |daemon: DaemonPod| {
            let answer = self.ask(&daemon, subcommand).await;
            let answer = answer.map(|(answer, errors)| (keep(answer), errors));
            let answer = answer.map_err(|error| format!("{error:#}"));
            (daemon.node, answer)
        };
        stream::iter(daemons)
            .map(ask)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        daemon: &DaemonPod,
        subcommand: &[&str],
    ) -> Result<(T, String)> {
        if let Some(outage) = &daemon.outage {
            bail!("{outage}");
        }
        let pods = Api::<Pod>::namespaced(self.client.clone(), &daemon.namespace);
        let command = [&["podip-observer"], subcommand, &["-o", "json"]].concat();
        let params = AttachParams::default().container(CONTAINER);
        let (limit, deadline) = (self.timeout, Instant::now() + self.timeout);
        let exec = timeout_at(deadline, pods.exec(&daemon.name, command, &params)).await;
        let exec = exec.map_err(|_| {
            anyhow!("no answer within {limit:?} from the apiserver, kubelet or runtime")
        })?;
        let DaemonPod {
            namespace, name, ..
        } = daemon;
        let mut process = exec.map_err(|error| {
            anyhow!("cannot exec in pod {namespace}/{name}: {}", plainly(error))
        })?;
        // The apiserver accepts an exec before it has reached kubelet.
        let hung = |_| {
            anyhow!("no answer within {limit:?}; the daemon, kubelet or runtime is stopped or hung")
        };
        let both = try_join(read(process.stdout()), read(process.stderr()));
        let (output, errors) = timeout_at(deadline, both).await.map_err(hung)??;
        if let Ok(answer) = serde_json::from_str(&output) {
            return Ok((answer, errors.trim().to_owned()));
        }
        let status = process.take_status().context("no exit status")?;
        let status = timeout_at(deadline, status).await.map_err(hung)?;
        let reason = errors
            .lines()
            .next()
            .map(|line| line.trim_start_matches("error: ").to_owned());
        Err(anyhow!(
            reason
                .or(status.and_then(|it| it.message))
                .unwrap_or("it printed nothing".into())
        ))
    }
}

fn pods_in(namespace: Option<&str>) -> Request {
    Request::new(namespace.map_or("/api/v1/pods".into(), |it| {
        format!("/api/v1/namespaces/{it}/pods")
    }))
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut text = String::new();
    (stream
        .context("no output")?
        .take(MAX_OUTPUT)
        .read_to_string(&mut text))
    .await?;
    Ok(text)
}

/// Without kube's dump of the whole status, and with the root cause of a failed connection.
fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        error => anyhow!(
            "the request to the apiserver failed: {}",
            anyhow!(error).root_cause()
        ),
    }
}
