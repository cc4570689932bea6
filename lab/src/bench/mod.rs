//! `cargo xtask bench`: the daemon beside kubelet, its alternatives and the floor, on one lab node.
//! docs/performance.md gives the method.

mod arm;
mod backstop;
mod chart;
mod cost;
mod cpu;
mod deletion;
mod fleet;
mod floor;
mod footprint;
mod gate;
mod image_wait;
mod latency;
mod load;
mod new_node;
mod peers;
mod ratios;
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
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = [Setting::Current, Setting::Managed])]
    setting: Vec<Setting>,
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run only these arms
    #[arg(long, value_enum, value_delimiter = ',')]
    arms: Vec<Arm>,
    /// How many single pods each arm starts in a round
    #[arg(long, default_value_t = 25, value_parser = clap::value_parser!(u16).range(1..=250))]
    singles: u16,
    /// The sizes of the bursts; with no value, none
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values_t = [50, 110], value_parser = clap::value_parser!(u16).range(1..=250))]
    bursts: Vec<u16>,
    /// How often each arm runs the single pods, the short Job, the deletions and the new node
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How often each arm runs each burst
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    burst_rounds: u8,
    /// Chart values for the daemon's arms, as a JSON object
    #[arg(long, default_value = "{}", value_parser = json_object)]
    values: Value,
}

impl Arguments {
    fn rounds_of(&self, load: Load) -> u8 {
        match load {
            Load::Hook | Load::SlowKubelet => 1,
            Load::Burst(_) | Load::BurstApart(_) => self.burst_rounds,
            _ => self.rounds,
        }
    }
}

fn json_object(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str::<Map<_, _>>(text).map(Value::Object)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Singles,
    Bursts,
    Apart,
    Service,
    Hook,
    SlowKubelet,
    ShortJob,
    ImageWait,
    Deletion,
    NewNode,
    Footprint,
    Turnover,
    Fleet,
    Gate,
    Peers,
    Backstop,
    Tiers,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    tools::requirements::check(&tools::requirements::LAB)?;
    build::daemon()?;
    let mut settings = arguments.setting.iter();
    settings.try_for_each(|&setting| measure(setting, arguments))
}

fn measure(setting: Setting, arguments: &Arguments) -> Result<()> {
    let wants = |part| arguments.only.is_empty() || arguments.only.contains(&part);
    let mut lab = start_lab(setting, Families::default())?;
    let mut report = Report::new(&lab, setting)?;

    let bursts = (arguments.bursts.iter()).map(|&pods| (Part::Bursts, Load::Burst(pods.into())));
    let loads = [(Part::Singles, Load::Singles(arguments.singles.into()))]
        .into_iter()
        .chain(bursts)
        .chain([
            (Part::Apart, Load::BurstApart(50)),
            (Part::Service, Load::BehindService),
            (Part::Hook, Load::Hook),
            (Part::SlowKubelet, Load::SlowKubelet),
            (Part::ShortJob, Load::ShortJob),
        ]);
    let mut idle = floor::Idle::default();
    for (_, load) in loads.filter(|(part, _)| wants(*part)) {
        report.add_runs(compare_arms(&mut lab, setting, load, arguments, &mut idle)?)?;
    }
    report.add_floors(idle.summarise())?;
    if wants(Part::ImageWait) {
        image_wait::measure(&mut lab, &arguments.values, &mut report)?;
    }
    if wants(Part::Deletion) {
        let (pods, rounds) = (arguments.singles.into(), arguments.rounds.into());
        deletion::measure(&mut lab, pods, rounds, &mut report)?;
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
        gate::measure(setting, arguments, &mut report)?;
    }
    if wants(Part::Peers) {
        peers::measure(setting, arguments, &mut report)?;
    }
    if wants(Part::Backstop) {
        backstop::measure(setting, &mut report)?;
    }
    if wants(Part::NewNode) {
        new_node::measure(setting, arguments, &mut report)?;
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
    setting: Setting,
    load: Load,
    arguments: &Arguments,
    idle: &mut floor::Idle,
) -> Result<Vec<Run>> {
    let mut arms: Vec<_> = (load.arms(setting))
        .filter(|arm| arguments.arms.is_empty() || arguments.arms.contains(arm))
        .map(|arm| (arm, Samples::default()))
        .collect();
    let count = arms.len();
    for round in 0..arguments.rounds_of(load).into() {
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
