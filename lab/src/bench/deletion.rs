//! How long a pod takes to go when it is deleted the moment that it has an address.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::json;

use super::arm::Arm;
use super::cpu;
use super::load::{Load, pod_names};
use super::ratios::{Estimate, Ratio};
use super::report::Report;
use crate::cluster::{AddressClock, Lab, PodSpec, millis, wait_for};

const ARMS: [Arm; 2] = [Arm::Kubelet, Arm::Daemon];
const PATIENCE: Duration = Duration::from_secs(60);

pub fn measure(lab: &mut Lab, pods: usize, rounds: usize, report: &mut Report) -> Result<()> {
    let mut times = ARMS.map(|_| Vec::new());
    for round in 0..rounds {
        for turn in [round % 2, 1 - round % 2] {
            tools::progress(format!("deletion: {}", ARMS[turn].name()));
            times[turn].extend(delete_as_they_start(lab, ARMS[turn], pods)?);
        }
    }
    for (arm, times) in ARMS.into_iter().zip(times) {
        report.add_ratio(Ratio {
            load: "single pods, deleted as they start".into(),
            arm: arm.name(),
            name: "From deletion until gone, in ms, over all pods",
            value: Estimate::of(times),
        })?;
    }
    Ok(())
}

fn delete_as_they_start(lab: &mut Lab, arm: Arm, count: usize) -> Result<Vec<f64>> {
    Load::Singles(count).prepare(lab)?;
    let _installed = arm.install(lab, &json!({}))?;
    let (pods, clock) = (lab.namespace("deletion")?, AddressClock::start(lab)?);
    pods.run(PodSpec::new("warm-up"))?;
    cpu::wait_quiet()?;

    let time_one = |(number, name): (usize, String)| {
        // A pod goes at kubelet's next relist, once a second. The pods must not fall into step with that.
        sleep(Duration::from_secs_f64(number as f64 / count as f64));
        let addresses = clock.subscribe();
        // With no grace period, the apiserver would not wait for kubelet.
        pods.create(PodSpec::new(&name).spec(json!({"terminationGracePeriodSeconds": 1})))?;
        while !matches!(addresses.recv_timeout(PATIENCE)?, IpAddr::V4(ip) if !ip.is_loopback()) {}
        let deleted_at = SystemTime::now();
        pods.delete(&name)?;
        let gone = wait_for(&format!("{name} to go"), || {
            Ok(pods.history(&name).pop().filter(|last| last.deleted))
        })?;
        Ok(millis(deleted_at, gone.at))
    };
    pod_names(&pods)
        .take(count)
        .enumerate()
        .map(time_one)
        .collect()
}
