//! `cargo xtask bench`: the daemon beside kubelet, its alternatives and the floor, on one lab node.
//! docs/performance.md gives the method.

mod chart;
mod floor;
mod footprint;
mod latency;
mod report;
mod stand_ins;
mod tiers;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;

use self::latency::Load;
use self::report::Report;
pub use self::stand_ins::StandIn;
use crate::lab::{Lab, Options};
use crate::{build, tools};

#[derive(Args)]
pub struct Arguments {
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run only these arms
    #[arg(long, value_enum, value_delimiter = ',')]
    arms: Vec<latency::Arm>,
    /// How many single pods each arm starts
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=250))]
    singles: u16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Singles,
    Bursts,
    Hook,
    SlowKubelet,
    Footprint,
    Tiers,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    tools::require_root()?;
    build::daemon()?;
    let wants = |part| arguments.only.is_empty() || arguments.only.contains(&part);
    let mut lab = Lab::start(Options {
        audit: false,
        kubelet_config: json!({"maxPods": 260}),
        ..Options::default()
    })?;
    let mut report = Report::new(&lab)?;

    let loads = [
        (Part::Singles, Load::Singles(arguments.singles.into())),
        (Part::Bursts, Load::Burst(50)),
        (Part::Bursts, Load::Burst(110)),
        (Part::Hook, Load::Hook),
        (Part::SlowKubelet, Load::SlowKubelet),
    ];
    floor::measure(&lab, &mut report)?;
    for (_, load) in loads.into_iter().filter(|(part, _)| wants(*part)) {
        for arm in load
            .arms()
            .filter(|arm| arguments.arms.is_empty() || arguments.arms.contains(arm))
        {
            tools::progress(format!("{}: {}", load.name(), arm.name()));
            report.add_run(latency::measure(&mut lab, load, arm)?)?;
        }
    }
    if wants(Part::Footprint) {
        footprint::measure(&lab, &mut report)?;
    }
    drop(lab);
    if wants(Part::Tiers) {
        tiers::measure(&mut report)?;
    }
    report.print();
    Ok(())
}
