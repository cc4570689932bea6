//! The first pods of a single-stack node against the next ones. Until then, nothing on the node
//! has shown the daemon which families to expect.

use anyhow::Result;
use serde_json::json;
use tools::progress;

use super::Arguments;
use super::arm::Arm;
use super::cpu;
use super::latency::Samples;
use super::load::{FIRST_PODS, Load, start_lab};
use super::report::Report;
use crate::cluster::{AddressClock, Families, Setting, merge};

pub fn measure(setting: Setting, arguments: &Arguments, report: &mut Report) -> Result<()> {
    let mut loads = [Load::FirstPods, Load::NextPods].map(|load| (load, Samples::default()));
    // Otherwise the webhook's pods would be the first.
    let mut values = json!({"webhook": {"hostNetwork": true, "port": 10260, "replicas": 1}});
    merge(&mut values, &arguments.values);
    for _ in 0..arguments.rounds {
        let lab = start_lab(setting, Families::V4)?;
        let installed = Arm::Daemon.install(&lab, &values)?;
        let (pods, clock) = (lab.namespace("bench")?, AddressClock::start(&lab)?);
        for (load, samples) in &mut loads {
            progress(load.name());
            cpu::wait_quiet()?;
            samples.add_load(&lab, *load, &installed, &pods, &clock)?;
        }
    }
    let [first, next] = loads.map(|(load, samples)| samples.summarise(load, Arm::Daemon));
    let (first, next) = (first?, next?);
    report.add_figure(
        format!("Address to a watch, median of a single-stack node's first {FIRST_PODS} pods"),
        first.to_watch.p50 / next.to_watch.p50,
        "× the next ones",
    )?;
    report.add_runs(vec![first])?;
    report.add_runs(vec![next])
}
