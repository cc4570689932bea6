//! Reaches each node's daemon as `kubectl exec` does, so no port is needed and RBAC decides who may ask.

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, future::try_join, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{AttachParams, ListParams},
};
use observer_core::chain::DAEMON_LABEL;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, timeout_at},
};

use super::{CONTAINER, Cluster, DaemonPod, core_path};

const AT_ONCE: usize = 100;
const MAX_OUTPUT: u64 = 16 << 20;

/// What the daemon printed, and its standard error; or why there is no answer.
pub type Answer<T> = Result<(T, String), String>;

/// The output and exit status of a command in the daemon's pod.
pub struct Output {
    pub printed: String,
    pub remarks: String,
    pub has_succeeded: bool,
}

impl Cluster {
    pub async fn daemons_if_any(&self, node: Option<&str>) -> Result<Vec<DaemonPod>> {
        let namespace = self.access.daemon_namespace.as_deref();
        let (key, value) = DAEMON_LABEL;
        let mut params = ListParams::default().labels(&format!("{key}={value}"));
        params.field_selector = node.map(|node| format!("spec.nodeName={node}"));
        let pods = match self.list(&core_path(namespace, "pods"), params).await {
            Err(error) if error.code() == Some(403) && namespace.is_none() => {
                bail!("{error}; name the daemons' namespace with --daemon-namespace")
            }
            pods => pods?,
        };
        Ok(pods.iter().filter_map(DaemonPod::parse).collect())
    }

    pub async fn daemons(&self, node: Option<&str>) -> Result<Vec<DaemonPod>> {
        let daemons = self.daemons_if_any(node).await?;
        let place = match (node, &self.access.daemon_namespace) {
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

    /// Runs a subcommand with `-o json` in each pod. `keep` trims each answer as it comes.
    pub async fn ask_all<T: DeserializeOwned, K>(
        &self,
        daemons: Vec<DaemonPod>,
        subcommand: &[&str],
        keep: impl Fn(T) -> K,
    ) -> Vec<(String, Answer<K>)> {
        let subcommand = [subcommand, &["-o", "json"]].concat();
        let ask = async |daemon: DaemonPod| {
            let answer = self.exec(&daemon, &subcommand).await.and_then(|output| {
                let answer = serde_json::from_str(&output.printed);
                let answer = answer.context("cannot understand the daemon's answer")?;
                Ok((keep(answer), output.remarks))
            });
            (daemon.node, answer.map_err(|error| format!("{error:#}")))
        };
        stream::iter(daemons)
            .map(ask)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await
    }

    /// A command that fails without printing anything is an error.
    pub async fn exec(&self, daemon: &DaemonPod, subcommand: &[&str]) -> Result<Output> {
        let DaemonPod {
            namespace, name, ..
        } = daemon;
        if let Some(outage) = &daemon.outage {
            bail!("{outage}");
        }
        let pods = Api::<Pod>::namespaced(self.client(), namespace);
        let command = [&["podip-observer"], subcommand].concat();
        let params = AttachParams::default().container(CONTAINER);
        let limit = self.access.timeout;
        let deadline = Instant::now() + limit;
        let exec = timeout_at(deadline, pods.exec(name, command, &params)).await;
        let exec = exec.map_err(|_| {
            anyhow!("no answer within {limit:?} from the apiserver, kubelet or runtime")
        })?;
        let mut process = exec.map_err(|error| {
            let error = match error {
                kube::Error::Api(status) => status.message,
                error => self.unreachable(&error).to_string(),
            };
            anyhow!("cannot exec in pod {namespace}/{name}: {error}")
        })?;
        // The apiserver accepts an exec before it has reached kubelet, so the rest can still hang.
        let hung = |_| {
            anyhow!("no answer within {limit:?}; the daemon, kubelet or runtime is stopped or hung")
        };
        let both = try_join(read(process.stdout()), read(process.stderr()));
        let (printed, remarks) = timeout_at(deadline, both).await.map_err(hung)??;
        let status = process.take_status().context("no exit status")?;
        let status = timeout_at(deadline, status).await.map_err(hung)?;
        let status = status.unwrap_or_default();
        let has_succeeded = status.status.as_deref() == Some("Success");
        if printed.is_empty() && !has_succeeded {
            let first_remark = remarks.lines().next();
            let reason = first_remark.map(|line| line.trim_start_matches("error: "));
            let reason = reason.or(status.message.as_deref());
            bail!("{}", reason.unwrap_or("it printed nothing"));
        }
        Ok(Output {
            printed,
            remarks: remarks.trim().to_owned(),
            has_succeeded,
        })
    }
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut text = String::new();
    let mut stream = stream.context("no output")?.take(MAX_OUTPUT);
    stream.read_to_string(&mut text).await?;
    Ok(text)
}
