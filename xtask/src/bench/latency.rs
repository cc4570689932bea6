//! One arm under one load. Every time counts from the lab's own clock for "address assigned".

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::json;

use super::report::{Run, Spread};
use super::stand_ins;
use crate::lab::{
    AddressClock, Daemon, DaemonSpec, Feed, Lab, Namespace, Pod, PodSpec, Policy, Version, millis,
};

/// Long enough for each pod to start alone, and out of step with kubelet's one-second relist.
const SINGLES_PACE: Duration = Duration::from_millis(730);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Arm {
    Kubelet,
    CriAlone,
    Daemon,
    Keep,
    Chained,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Singles(usize),
    Burst(usize),
    Hook,
    SlowKubelet,
}

impl Arm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet alone",
            Self::CriAlone => "daemon, CRI alone",
            Self::Daemon => "daemon",
            Self::Keep => "daemon, keep policy",
            Self::Chained => "chained CNI plugin",
        }
    }

    fn start_daemon(self, lab: &Lab) -> Result<Option<Daemon<'_>>> {
        let wrapper = match self {
            Self::Kubelet | Self::Chained => return Ok(None),
            Self::CriAlone => vec!["setpriv".into(), "--bounding-set=-bpf,-sys_admin".into()],
            Self::Daemon | Self::Keep => Vec::new(),
        };
        DaemonSpec {
            wrapper,
            ..DaemonSpec::default()
        }
        .start(lab)
        .map(Some)
    }
}

impl Load {
    pub fn name(self) -> String {
        match self {
            Self::Singles(_) => "single pods".into(),
            Self::Burst(pods) => format!("burst of {pods}"),
            Self::Hook => "21 s postStart hook".into(),
            Self::SlowKubelet => "30 pods, kubelet at 5 QPS".into(),
        }
    }

    pub fn arms(self) -> impl Iterator<Item = Arm> {
        let all = Arm::value_variants().iter().copied();
        all.filter(move |arm| *arm != Arm::Keep || self == Self::Burst(50))
    }

    fn pods_and_pace(self) -> (usize, Duration) {
        match self {
            Self::Singles(pods) => (pods, SINGLES_PACE),
            Self::Burst(pods) => (pods, Duration::ZERO),
            Self::Hook => (5, SINGLES_PACE),
            Self::SlowKubelet => (30, Duration::ZERO),
        }
    }
}

pub fn measure(lab: &mut Lab, load: Load, arm: Arm) -> Result<Run> {
    if load != Load::SlowKubelet {
        return measure_as_configured(lab, load, arm);
    }
    lab.reconfigure_kubelet(&json!({"kubeAPIQPS": 5, "kubeAPIBurst": 10}))?;
    let run = measure_as_configured(lab, load, arm);
    lab.reconfigure_kubelet(&json!({"kubeAPIQPS": null, "kubeAPIBurst": null}))?;
    run
}

fn measure_as_configured(lab: &Lab, load: Load, arm: Arm) -> Result<Run> {
    let _policy = (arm == Arm::Keep)
        .then(|| Policy::apply(lab, "keep-early-ip"))
        .transpose()?;
    let _cni = (arm == Arm::Chained)
        .then(|| stand_ins::chain_patching_plugin(lab))
        .transpose()?;
    let pods = lab.namespace("bench")?;
    let daemon = arm.start_daemon(lab)?;
    let feeds = daemon
        .as_ref()
        .map(|daemon| subscribe(lab, daemon))
        .transpose()?;
    let clock = AddressClock::start(lab)?;
    // Also lets a policy take effect, and kubelet settle after a restart.
    pods.run(PodSpec::new("warm-up"))?;
    let writes = || {
        daemon
            .as_ref()
            .map(|daemon| daemon.metric("writes_total", &[]))
            .transpose()
    };
    let earlier_writes = writes()?;

    let created = start_pods(&pods, load)?;
    let writes = writes()?
        .zip(earlier_writes)
        .map(|(all, earlier)| (all - earlier) / created.len() as f64);
    let (mut to_watch, mut to_socket, mut to_start, mut holes, mut early) =
        (vec![], vec![], vec![], vec![], 0);
    for (name, created_at) in &created {
        let own = pods.own_view(name)?;
        let assigned = clock.first_assigned(&own.ips)?;
        let visible = pods
            .wait_first(name, "show its IPs", |pod| pod.ips() == own.ips)?
            .at;
        to_watch.push(millis(assigned, visible));
        to_start.push(millis(*created_at, own.first_instruction));
        early += usize::from(visible < own.first_instruction);
        holes.extend(holes_in(&pods.history(name)));
        if let Some([feed, _]) = &feeds {
            let upserts = feed.events("upsert", &pods.name, name);
            to_socket.push(millis(
                assigned,
                upserts.first().context("a pod was missed")?.0,
            ));
        }
    }
    Ok(Run {
        load: load.name(),
        arm: arm.name(),
        to_watch: Spread::of(to_watch).context("no pods")?,
        to_socket: Spread::of(to_socket),
        to_first_instruction: Spread::of(to_start).context("no pods")?,
        visible_before_first_instruction: early,
        writes_per_pod: writes,
        holes: Spread::of(holes),
    })
}

/// One subscriber with the daemon's own priority, as a dataplane would have, and one that is stopped.
fn subscribe<'a>(lab: &Lab, daemon: &Daemon<'a>) -> Result<[Feed<'a>; 2]> {
    let (live, stopped) = (daemon.watch()?, daemon.watch()?);
    lab.run(&[
        "renice",
        "--priority",
        "-10",
        "--pid",
        &live.pid()?.to_string(),
    ])?;
    stopped.signal(libc::SIGSTOP)?;
    Ok([Feed(live), Feed(stopped)])
}

/// Returns each pod's name and time of creation, once all of them run.
pub fn start_pods(pods: &Namespace, load: Load) -> Result<Vec<(String, SystemTime)>> {
    let (count, pace) = load.pods_and_pace();
    let first = pods.names().len();
    let mut created = Vec::new();
    for name in (first..first + count).map(|number| format!("pod-{number}")) {
        let spec = PodSpec::new(&name);
        created.push((name, SystemTime::now()));
        pods.create(if load == Load::Hook {
            spec.post_start("sleep 21")
        } else {
            spec
        })?;
        sleep(pace);
    }
    for (name, _) in &created {
        pods.wait_first(name, "run", Pod::is_running)?;
    }
    Ok(created)
}

fn holes_in(history: &[Version]) -> Vec<f64> {
    let runs: Vec<_> = history
        .chunk_by(|a, b| a.pod.has_ip() == b.pod.has_ip())
        .map(|run| &run[0])
        .collect();
    runs.windows(3)
        .filter(|three| !three[1].pod.has_ip())
        .map(|three| millis(three[1].at, three[2].at))
        .collect()
}
