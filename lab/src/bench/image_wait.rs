//! What etcd stores for pods that wait for their image, while kubelet repeats a status without their IP.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::arm::Arm;
use super::report::Report;
use crate::cluster::{Lab, PodSpec, SANDBOX_CONDITION, wait_until};

const PODS: usize = 110;
const WAIT: Duration = Duration::from_secs(180);
/// Left alone, kubelet stores nothing more once it has reported a pod.
const WAIT_WITHOUT_DAEMON: Duration = Duration::from_secs(15);

pub fn measure(lab: &Lab, values: &Value, report: &mut Report) -> Result<()> {
    tools::progress(format!("{PODS} pods wait {WAIT:?} for their image"));
    let (mut alone, _) = versions_and_holes(lab, WAIT_WITHOUT_DAEMON)?;
    let _installed = Arm::Daemon.install(lab, values)?;
    let (versions, holes) = versions_and_holes(lab, WAIT)?;

    alone.sort_unstable();
    let usual = alone[PODS / 2] as f64;
    let added = Vec::from_iter(versions.iter().map(|&count| count as f64 - usual));
    let what = "stored writes added for a pod that waits three minutes for its image";
    let mean = added.iter().sum::<f64>() / PODS as f64;
    report.add_figure(format!("{what}, mean"), mean, "")?;
    report.add_figure(
        format!("{what}, most"),
        added.into_iter().fold(0.0, f64::max),
        "",
    )?;
    report.add_figure(format!("holes among those {PODS} pods"), holes as f64, "")
}

fn versions_and_holes(lab: &Lab, wait: Duration) -> Result<(Vec<usize>, usize)> {
    let pods = lab.namespace("image-wait")?;
    let registry = lab.slow_registry()?;
    let names = Vec::from_iter((0..PODS).map(|number| format!("pod-{number}")));
    for name in &names {
        pods.create(PodSpec::new(name).image(&registry.image))?;
    }
    for name in &names {
        pods.wait_first(name, "be reported", |pod| {
            pod.condition(SANDBOX_CONDITION).is_object()
        })?;
        wait_until("its sandbox", || pods.sandbox_id(name).map(|_| true))?;
    }
    sleep(wait);

    let (mut versions, mut holes) = (Vec::new(), 0);
    for history in names.iter().map(|name| pods.history(name)) {
        let erasures = history
            .windows(2)
            .filter(|it| it[0].pod.has_ip() && !it[1].pod.has_ip());
        holes += erasures.count();
        versions.push(history.len());
    }
    Ok((versions, holes))
}
