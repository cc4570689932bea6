//! The patterns in which pods are started.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use super::arm::Arm;
use super::cpu;
use crate::cluster::{
    Families, Lab, Namespace, Options, Pod, PodSpec, Service, Setting, wait_for, wait_until,
};

/// Long enough for each pod to start alone, and out of step with kubelet's one-second relist.
const SINGLES_PACE: Duration = Duration::from_millis(730);
const JOB_PODS: usize = 15;
/// Writes that follow a pod's end count too.
const AFTER_JOB: Duration = Duration::from_secs(5);
pub const FIRST_PODS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Singles(usize),
    Burst(usize),
    /// A burst with the control plane on one core and the node on the others.
    BurstApart(usize),
    /// Single pods that a Service selects.
    BehindService,
    Hook,
    SlowKubelet,
    /// Its pods run `true`.
    ShortJob,
    /// A burst on a single-stack node that has never had a pod, and the burst after it.
    FirstPods,
    NextPods,
}

impl Load {
    pub fn name(self) -> String {
        match self {
            Self::Singles(_) => "single pods".into(),
            Self::Burst(pods) => format!("burst of {pods}"),
            Self::BurstApart(pods) => format!("burst of {pods}, cores apart"),
            Self::BehindService => "single pods behind a Service".into(),
            Self::Hook => "21 s postStart hook".into(),
            Self::SlowKubelet => "30 pods, kubelet at 5 QPS".into(),
            Self::ShortJob => format!("Job of {JOB_PODS} short pods"),
            Self::FirstPods => format!("first {FIRST_PODS} pods of a single-stack node"),
            Self::NextPods => format!("next {FIRST_PODS} pods of that node"),
        }
    }

    /// A setting is only varied under the load where it shows.
    pub fn arms(self, setting: Setting) -> impl Iterator<Item = Arm> {
        let all = Arm::value_variants().iter().copied();
        all.filter(move |arm| match arm {
            Arm::NoMutating => matches!(self, Self::Singles(_) | Self::Burst(_) | Self::ShortJob),
            // On the other setting, the daemon's own arm has the webhook.
            Arm::Webhook if setting != Setting::Current => false,
            Arm::NoWrites | Arm::Webhook | Arm::Strict | Arm::LastRelease => {
                matches!(self, Self::Singles(_) | Self::Burst(_))
            }
            Arm::Unconfined | Arm::Floor => matches!(self, Self::Singles(_)),
            Arm::CriAlone | Arm::Chained => self.is_headline(),
            Arm::Kubelet => self != Self::ShortJob,
            Arm::Daemon => true,
        })
    }

    /// Whether every alternative to the daemon runs it, and the chart shows it.
    pub fn is_headline(self) -> bool {
        matches!(
            self,
            Self::Singles(_) | Self::Burst(_) | Self::Hook | Self::SlowKubelet
        )
    }

    /// Gives every round a fresh runtime and kubelet. Left to itself, kubelet would remove one
    /// round's stopped sandboxes during a later one.
    pub fn prepare(self, lab: &mut Lab) -> Result<()> {
        wait_until("the earlier pods to end", || {
            let tasks = lab.run(&["ctr", "--namespace=k8s.io", "tasks", "list", "--quiet"])?;
            Ok(tasks.is_empty())
        })?;
        // containerd 2.4 can crash if kubelet removes a container that is deleted here.
        lab.stop_service(Service::Kubelet)?;
        // A removal that kubelet has begun can still end after the list, and then the deletion fails.
        wait_until("their containers to be deleted", || {
            let containers = ["ctr", "--namespace=k8s.io", "containers"];
            let listed = lab.run(&[&containers[..], &["list", "--quiet"]].concat())?;
            let ids: Vec<_> = listed.lines().collect();
            if !ids.is_empty() {
                lab.run(&[&containers[..], &["delete"], &ids].concat())?;
            }
            Ok(ids.is_empty())
        })?;
        lab.restart_service(Service::Containerd)?;
        // Kubelet exits if it starts while the runtime still recovers.
        cpu::wait_quiet()?;

        let (qps, burst) = (self == Self::SlowKubelet).then_some((5, 10)).unzip();
        lab.start_kubelet_with(&json!({"kubeAPIQPS": qps, "kubeAPIBurst": burst}))?;
        cpu::share_cores(lab, matches!(self, Self::BurstApart(_)))
    }

    /// Returns each pod's name and time of creation, once all of them run.
    pub fn start(self, lab: &Lab, pods: &Namespace) -> Result<Vec<(String, SystemTime)>> {
        let (count, pace) = match self {
            Self::Singles(pods) => (pods, SINGLES_PACE),
            Self::Burst(pods) | Self::BurstApart(pods) => (pods, Duration::ZERO),
            Self::BehindService => (15, SINGLES_PACE),
            Self::Hook => (5, SINGLES_PACE),
            Self::SlowKubelet => (30, Duration::ZERO),
            Self::FirstPods | Self::NextPods => (FIRST_PODS, Duration::ZERO),
            Self::ShortJob => return run_short_job(lab, pods),
        };

        let mut created = Vec::new();
        for name in pod_names(pods).take(count) {
            let spec = PodSpec::new(&name);
            created.push((name, SystemTime::now()));
            pods.create(match self {
                Self::Hook => spec.post_start("sleep 21"),
                Self::BehindService => spec.behind_service(),
                _ => spec,
            })?;
            sleep(pace);
        }
        for (name, _) in &created {
            pods.wait_first(name, "run", Pod::is_running)?;
        }
        Ok(created)
    }
}

fn run_short_job(lab: &Lab, pods: &Namespace) -> Result<Vec<(String, SystemTime)>> {
    let job = PodSpec::new("job")
        .script("true")
        .into_job(JOB_PODS, JOB_PODS);
    let created = SystemTime::now();
    (lab.api()).create(
        &format!("/apis/batch/v1/namespaces/{}/jobs", pods.name),
        &job,
    )?;
    let names = wait_for("the Job's pods to succeed", || {
        let mut names = pods.names();
        names.retain(|name| pods.first(name, Pod::has_succeeded).is_some());
        Ok((names.len() == JOB_PODS).then_some(names))
    })?;
    sleep(AFTER_JOB);
    Ok(names.into_iter().map(|name| (name, created)).collect())
}

/// The names of the next pods that a load will start.
pub fn pod_names(pods: &Namespace) -> impl Iterator<Item = String> + use<> {
    (pods.names().len()..).map(|number| format!("pod-{number}"))
}

pub fn start_lab(setting: Setting, families: Families) -> Result<Lab> {
    Lab::start(Options {
        families,
        ..lab_options(setting)
    })
}

pub fn lab_options(setting: Setting) -> Options {
    setting.of(Options {
        audit: false,
        // Without a DNS address, kubelet writes an event each time that it looks at a pod.
        kubelet_config: json!({"maxPods": 260, "clusterDNS": ["10.96.0.10"]}),
        ..Options::default()
    })
}
