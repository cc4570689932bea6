//! What the cluster pays for pods that wait for their image behind a Service, while kubelet repeats
//! a status without their IP.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::arm::Arm;
use super::cost::{Cost, Meter};
use super::cpu;
use super::load::{Load, pod_names};
use super::report::Report;
use crate::cluster::{Lab, PodSpec};

const PODS: usize = 50;
/// The second minute shows what goes on for as long as the pods wait.
const MINUTES: [&str; 2] = ["first", "second"];
const METERS: [Meter; 6] = [
    Meter::Apiserver,
    Meter::Etcd,
    Meter::DaemonWrites,
    Meter::StoredVersions,
    Meter::PodWatchEvents,
    Meter::EndpointSliceUpdates,
];

pub fn measure(lab: &mut Lab, values: &Value, report: &mut Report) -> Result<()> {
    for arm in [Arm::Kubelet, Arm::Daemon] {
        let title = format!("{PODS} pods wait for an image, {}", arm.name());
        tools::progress(&title);
        Load::Burst(PODS).prepare(lab)?;
        let installed = arm.install(lab, values)?;
        let pods = lab.namespace("image-wait")?;
        pods.expose("all", json!({}))?;
        let registry = lab.slow_registry()?;
        cpu::wait_quiet()?;

        let mut uncreated = pod_names(&pods).take(PODS);
        for minute in MINUTES {
            let ((), cost) = Cost::of(lab, installed.release.as_ref(), || {
                for name in uncreated.by_ref() {
                    pods.create(PodSpec::new(&name).image(&registry.image).behind_service())?;
                }
                sleep(Duration::from_secs(60));
                Ok(())
            })?;
            let cost = cost.per_pod(PODS);
            for meter in METERS {
                let name = format!("{title}: {meter} in the {minute} minute");
                report.add_figure(name, cost[meter], "per pod")?;
            }
        }
        let has_lost_ip = |name: &String| {
            let history = pods.history(name);
            let mut since_first_ip = history.iter().skip_while(|it| !it.pod.has_ip());
            since_first_ip.any(|it| !it.pod.has_ip())
        };
        let losers = pods.names().into_iter().filter(has_lost_ip).count();
        report.add_figure(format!("{title}: lost their IP"), losers as f64, "pods")?;
    }
    Ok(())
}
