//! `explain` and `audit` on a node, where the daemon is asked through its socket.

use std::{
    env,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use observer_client::{
    args::Kubectl,
    audit::{self, Audit},
    explain::{self, Explain, Findings, Start, Step},
    kubeconfig::Target,
};
use observer_core::PodName;

use super::{
    args::OnSocket,
    output,
    socket::{self, Client},
};
use crate::feed::{DEFAULT_SOCKET, api};

pub async fn explain(OnSocket { command, socket }: OnSocket<Explain>) -> Result<bool> {
    if command.selector.is_some() || !is_local(&command.cluster, &socket.path) {
        return explain::run(&command).await;
    }
    explain::run_on_node(&command, async |pod| ask(&socket.path, pod).await).await
}

pub async fn audit(OnSocket { command, socket }: OnSocket<Audit>) -> Result<bool> {
    if !is_local(&command.cluster, &socket.path) {
        return audit::run(&command).await;
    }
    let all = PodName::new(command.scope.namespace().unwrap_or_default(), "");
    let Findings {
        starts,
        complete_since,
        ..
    } = ask(&socket.path, &all).await?;
    let findings = Findings {
        starts: starts.into_iter().map(Into::into).collect(),
        complaints: Vec::new(),
        complete_since,
    };
    audit::run_on_node(&command, findings).await
}

/// Whether to ask this machine's daemon, rather than the cluster's.
pub fn is_local(cluster: &Kubectl, socket: &Path) -> bool {
    let program = PathBuf::from(env::args_os().next().unwrap_or_default());
    let is_plugin =
        (program.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"kubectl-"));
    // In the daemon's pod this variable sets `--kubeconfig`, which then does not mean that the user
    // has chosen a cluster.
    let is_daemons_own = env::var_os("PODIP_OBSERVER_KUBECONFIG").is_some();
    let names_cluster = (cluster.kubeconfig.is_some() && !is_daemons_own)
        || cluster.access.context.is_some()
        || cluster.access.user.is_some();
    let usual = Target {
        reads_home: true,
        ..Target::default()
    };
    !is_plugin
        && !names_cluster
        && (socket != Path::new(DEFAULT_SOCKET) || socket.exists() || usual.kubeconfig().is_none())
}

async fn ask(socket: &Path, pod: &PodName) -> Result<Findings> {
    let request = api::ExplainRequest {
        namespace: pod.namespace.to_string(),
        name: pod.name.to_string(),
    };
    let method = async |client: &mut Client| client.explain(request.clone()).await;
    let answer = socket::call(socket, Duration::ZERO, method).await?;
    let api::ExplainResponse {
        node_name,
        starts,
        absence,
        complete_since,
    } = answer.map_err(socket::failure)?;
    let absence =
        (!absence.is_empty()).then(|| format!("node {node_name} has nothing on {pod}: {absence}"));
    Ok(Findings {
        starts: Vec::from_iter(starts.into_iter().map(|it| from_wire(it, &node_name))),
        complaints: Vec::from_iter(absence),
        complete_since: complete_since.and_then(time),
    })
}

fn from_wire(start: api::Start, node: &str) -> Start {
    let text = |time: Option<_>| time.is_some().then(|| output::wire_timestamp(time));
    let step = |step: api::Step| Step {
        time: output::wire_timestamp(step.time),
        after_ms: millis(start.created_at, step.time).unwrap_or_default(),
        message: step.message,
    };
    Start {
        steps: start.steps.into_iter().map(step).collect(),
        namespace: start.namespace,
        name: start.name,
        uid: start.uid,
        node: node.to_owned(),
        sandbox_id: start.sandbox_id,
        workload: start.workload,
        ips: start.ips,
        verdict: start.verdict,
        cause: start.cause,
        detail: start.detail,
        cure: start.cure,
        gate: start.gate,
        gate_detail: start.gate_detail,
        gate_cure: start.gate_cure,
        labels: start.labels_known.then_some(start.labels),
        created_at: output::wire_timestamp(start.created_at),
        published_at: text(start.published_at),
        app_started_at: text(start.app_started_at),
        margin_ms: millis(start.published_at, start.app_started_at),
        steps_left_out: start.steps_left_out,
        ..Start::default()
    }
}

fn time(time: prost_types::Timestamp) -> Option<jiff::Timestamp> {
    SystemTime::try_from(time).ok()?.try_into().ok()
}

fn millis(from: Option<prost_types::Timestamp>, to: Option<prost_types::Timestamp>) -> Option<f64> {
    Some(time(to?)?.duration_since(time(from?)?).as_micros() as f64 / 1e3)
}
