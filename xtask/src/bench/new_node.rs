//! The first pods of a single-stack node against the next ones. Until then, nothing on the node
//! has shown the daemon which families to expect.

use anyhow::Result;

use super::arm::Arm;
use super::latency::Samples;
use super::load::{FIRST_PODS, Load};
use super::report::Report;
use super::{Arguments, cpu, start_lab};
use crate::lab::{AddressClock, Families};
use crate::tools::progress;

pub fn measure(arguments: &Arguments, report: &mut Report) -> Result<()> {
    let mut loads = [Load::FirstPods, Load::NextPods].map(|load| (load, Samples::default()));
    for _ in 0..arguments.rounds {
        let lab = start_lab(Families::V4)?;
        let installed = Arm::Daemon.install(&lab, &arguments.values)?;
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
    report.add_run(first)?;
    report.add_run(next)
}
