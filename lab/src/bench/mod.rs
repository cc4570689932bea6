//! `cargo xtask bench`: the daemon beside kubelet, its alternatives and the floor, on one lab node.
//! docs/performance.md gives the method.

mod arm;
mod chart;
mod cpu;
mod fleet;
mod floor;
mod footprint;
mod gate;
mod image_wait;
mod latency;
mod load;
mod new_node;
mod report;
mod run;
mod stand_ins;
mod tiers;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Map, Value};

use self::arm::Arm;
use self::latency::Samples;
use self::load::{Load, start_lab};
use self::report::Report;
use self::run::Run;

pub use self::stand_ins::StandIn;
use crate::cluster::{Families, Lab, Setting};
use tools::build;

#[derive(Args)]
pub struct Arguments {
    /// The versions of Kubernetes and containerd
    #[arg(long, value_enum, default_value_t)]
    setting: Setting,
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run only these arms
    #[arg(long, value_enum, value_delimiter = ',')]
    arms: Vec<Arm>,
    /// How many single pods each arm starts in a round
    #[arg(long, default_value_t = 25, value_parser = clap::value_parser!(u16).range(1..=250))]
    singles: u16,
    /// The sizes of the bursts
    #[arg(long, value_delimiter = ',', default_values_t = [50, 110], value_parser = clap::value_parser!(u16).range(1..=250))]
    bursts: Vec<u16>,
    /// How often each arm runs the single pods, each burst, the short Job and the new node
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Chart values for the daemon's arms, as a JSON object
    #[arg(long, default_value = "{}", value_parser = json_object)]
    values: Value,
}

fn json_object(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str::<Map<_, _>>(text).map(Value::Object)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Singles,
    Bursts,
    Apart,
    Hook,
    SlowKubelet,
    ShortJob,
    ImageWait,
    NewNode,
    Footprint,
    Turnover,
    Fleet,
    Gate,
    Tiers,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    tools::requirements::check(&tools::requirements::LAB)?;
    build::daemon()?;
    let wants = |part| arguments.only.is_empty() || arguments.only.contains(&part);
    let mut lab = start_lab(arguments.setting, Families::default())?;
    let mut report = Report::new(&lab)?;

    let bursts = (arguments.bursts.iter()).map(|&pods| (Part::Bursts, Load::Burst(pods.into())));
    let loads = [(Part::Singles, Load::Singles(arguments.singles.into()))]
        .into_iter()
        .chain(bursts)
        .chain([
            (Part::Apart, Load::BurstApart(50)),
            (Part::Hook, Load::Hook),
            (Part::SlowKubelet, Load::SlowKubelet),
            (Part::ShortJob, Load::ShortJob),
        ]);
    let mut idle = floor::Idle::default();
    for (_, load) in loads.filter(|(part, _)| wants(*part)) {
        for run in compare_arms(&mut lab, load, arguments, &mut idle)? {
            report.add_run(run)?;
        }
    }
    report.add_floors(idle.summarise())?;
    if wants(Part::ImageWait) {
        image_wait::measure(&lab, &arguments.values, &mut report)?;
    }
    if wants(Part::Footprint) {
        footprint::measure(&mut lab, &mut report)?;
    }
    if wants(Part::Turnover) {
        footprint::measure_turnover(&lab, &mut report)?;
    }
    if wants(Part::Fleet) {
        fleet::measure(&lab, &mut report)?;
    }
    drop(lab);
    if wants(Part::Gate) {
        gate::measure(arguments.singles.into(), &mut report)?;
    }
    if wants(Part::NewNode) {
        new_node::measure(arguments, &mut report)?;
    }
    if wants(Part::Tiers) {
        tiers::measure(&mut report)?;
    }
    report.print();
    Ok(())
}

/// Each round starts with another arm, so that a drift of the machine's speed favours none.
fn compare_arms(
    lab: &mut Lab,
    load: Load,
    arguments: &Arguments,
    idle: &mut floor::Idle,
) -> Result<Vec<Run>> {
    let mut arms: Vec<_> = (load.arms())
        .filter(|arm| arguments.arms.is_empty() || arguments.arms.contains(arm))
        .map(|arm| (arm, Samples::default()))
        .collect();
    let rounds = match load {
        Load::Hook | Load::SlowKubelet => 1,
        _ => arguments.rounds.into(),
    };
    let count = arms.len();
    for round in 0..rounds {
        idle.add_round(lab)?;
        for turn in 0..count {
            let (arm, samples) = &mut arms[(round + turn) % count];
            tools::progress(format!("{}: {}", load.name(), arm.name()));
            samples.add_round(lab, load, *arm, &arguments.values)?;
        }
    }
    (arms.into_iter())
        .map(|(arm, samples)| samples.summarise(load, arm))
        .collect()
}
