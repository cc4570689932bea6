//! What etcd stores for pods that wait for their image, while kubelet repeats a status without their IP.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tools::chart::items;

use super::arm::Arm;
use super::report::Report;
use crate::cluster::{CLAIM, Lab, Pod, PodSpec};

const PODS: usize = 110;
const WAIT: Duration = Duration::from_secs(180);

pub fn measure(lab: &Lab, values: &Value, report: &mut Report) -> Result<()> {
    tools::progress(format!("{PODS} pods wait {WAIT:?} for their image"));
    let _installed = Arm::Daemon.install(lab, values)?;
    let pods = lab.namespace("image-wait")?;
    let registry = lab.slow_registry()?;
    let names = Vec::from_iter((0..PODS).map(|number| format!("pod-{number}")));
    for name in &names {
        pods.create(PodSpec::new(name).image(&registry.image))?;
    }
    for name in &names {
        pods.wait_first(name, "show an IP", Pod::has_ip)?;
    }
    sleep(WAIT);

    let (mut added, mut holes) = (Vec::new(), 0);
    for history in names.iter().map(|name| pods.history(name)) {
        let changes = || history.windows(2).map(|pair| (&pair[0].pod, &pair[1].pod));
        holes += changes()
            .filter(|(old, new)| old.has_ip() && !new.has_ip())
            .count();
        let is_added = |(old, new): &(&Pod, &Pod)| without_ours(old) == without_ours(new);
        added.push(changes().filter(is_added).count() as f64);
    }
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

/// What the scheduler and kubelet have to say. A version that changes none of it is due to the daemon.
fn without_ours(pod: &Pod) -> Value {
    let conditions = items(&pod["status"]["conditions"]).filter(|it| it["type"] != CLAIM);
    let states = Vec::from_iter(conditions.map(|it| [&it["type"], &it["status"]]));
    json!([states, pod["status"]["containerStatuses"]])
}
