//! What the gate adds to a pod's start, and what pods pay when something fails.

use std::time::SystemTime;

use anyhow::{Context, Result};
use tools::progress;

use super::load::{Load, lab_options, pod_names};
use super::ratios::{Estimate, Ratio};
use super::report::Report;
use super::run::{Spread, median};
use super::{Arguments, cpu};
use crate::cluster::{
    AddressClock, Containerd, Daemon, Lab, Namespace, PodSpec, Setting, millis, wait_until,
};

const HELD_PODS: usize = 5;

/// The median times of one round's pods to their first instruction.
struct Starts {
    from_creation: f64,
    from_address: f64,
}

pub fn measure(setting: Setting, arguments: &Arguments, report: &mut Report) -> Result<()> {
    let mut options = lab_options(setting);
    if setting == Setting::Managed {
        // It loads no drop-ins, so the gate edits the list.
        options.containerd = Containerd::V1_6;
    }
    let mut lab = Lab::start(options)?;
    let bursts = arguments
        .bursts
        .iter()
        .map(|&pods| Load::Burst(pods.into()));
    for load in [Load::Singles(arguments.singles.into())]
        .into_iter()
        .chain(bursts)
    {
        progress(format_args!("the gate: {}", load.name()));
        let rounds = (0..arguments.rounds_of(load)).map(|round| off_and_on(&mut lab, load, round));
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        for (name, formula) in FORMULAS {
            report.add_ratio(Ratio {
                load: load.name(),
                arm: "daemon, gate on",
                name,
                value: Estimate::of(rounds.iter().map(|[off, on]| formula(off, on))),
            })?;
        }
    }
    for (name, value) in failures(&lab)?.into_iter().chain(beside_held_pods(&lab)?) {
        report.add_figure(format!("Gate: {name}"), value, "ms")?;
    }
    Ok(())
}

type Formula = fn(off: &Starts, on: &Starts) -> f64;

const FORMULAS: [(&str, Formula); 3] = [
    ("Time added from the address, in ms", |off, on| {
        on.from_address - off.from_address
    }),
    ("Time added from creation, in ms", |off, on| {
        on.from_creation - off.from_creation
    }),
    ("Time added from creation, in %", |off, on| {
        100.0 * (on.from_creation / off.from_creation - 1.0)
    }),
];

/// The two take turns to go first, so that a drift of the machine favours neither.
fn off_and_on(lab: &mut Lab, load: Load, round: u8) -> Result<[Starts; 2]> {
    let mut start = |gate| {
        load.prepare(lab)?;
        start_pods(lab, load, gate)
    };
    if round.is_multiple_of(2) {
        Ok([start("off")?, start("on")?])
    } else {
        let on = start("on")?;
        Ok([start("off")?, on])
    }
}

fn start_daemon<'a>(lab: &'a Lab, gate: &str, flags: &[&str]) -> Result<Daemon<'a>> {
    let daemon = Daemon::start(lab, &[&["--gate", gate], flags].concat())?;
    daemon.wait_gate(if gate == "off" { "off" } else { "holding" })?;
    Ok(daemon)
}

fn start_pods(lab: &Lab, load: Load, gate: &str) -> Result<Starts> {
    let _daemon = start_daemon(lab, gate, &[])?;
    let clock = AddressClock::start(lab)?;
    let pods = lab.namespace("bench")?;
    // Kubelet takes seconds to find the restarted runtime, and the first pods would start as a burst.
    pods.run(PodSpec::new("warm-up"))?;
    cpu::wait_quiet()?;
    let (mut from_creation, mut from_address) = (Vec::new(), Vec::new());
    for (name, created_at) in load.start(lab, &pods)? {
        let own = pods.own_view(&name)?;
        let assigned_at = clock.first_assigned(&own.ips)?;
        from_creation.push(millis(created_at, own.first_instruction));
        from_address.push(millis(assigned_at, own.first_instruction));
    }
    Ok(Starts {
        from_creation: median(&from_creation)?,
        from_address: median(&from_address)?,
    })
}

/// With the default timeout.
fn failures(lab: &Lab) -> Result<Vec<(String, f64)>> {
    let mut times = Vec::new();
    for (failure, subscribers, signal) in [
        ("a dead subscriber", "--gate-subscribers=dead", 0),
        ("a hung daemon", "--gate-subscribers=", libc::SIGSTOP),
        ("a stopped daemon", "--gate-subscribers=", libc::SIGTERM),
        ("a killed daemon", "--gate-subscribers=", libc::SIGKILL),
    ] {
        let daemon = start_daemon(lab, "on", &[subscribers])?;
        let pods = lab.namespace("bench")?;
        daemon.signal(signal)?;
        let starts: Result<Vec<_>> = (0..3).map(|_| start_one(&pods, |spec| spec)).collect();
        let slowest = Spread::of(starts?).context("no pods")?.max;
        times.push((format!("slowest of 3 starts with {failure}"), slowest));
    }
    Ok(times)
}

fn beside_held_pods(lab: &Lab) -> Result<[(String, f64); 2]> {
    let daemon = start_daemon(
        lab,
        "on",
        &["--gate-subscribers=dead", "--gate-timeout=10s"],
    )?;
    let (held, free) = (lab.namespace("held")?, lab.namespace("free")?);
    let median_start = || {
        let opt_out = |spec: PodSpec| spec.annotation("podip-observer/publish", "false");
        let starts: Result<Vec<_>> = (0..3).map(|_| start_one(&free, opt_out)).collect();
        median(&starts?)
    };
    let alone = median_start()?;
    for name in pod_names(&held).take(HELD_PODS) {
        held.create(PodSpec::new(&name))?;
    }
    wait_until("the holds", || {
        Ok(daemon.records(&held.name)?.len() == HELD_PODS)
    })?;
    Ok([
        ("median start of a pod that need not wait".into(), alone),
        (
            format!("the same beside {HELD_PODS} that are held for 10 s"),
            median_start()?,
        ),
    ])
}

pub(super) fn start_one(pods: &Namespace, change: impl Fn(PodSpec) -> PodSpec) -> Result<f64> {
    let name = pod_names(pods).next().context("no name")?;
    let created_at = SystemTime::now();
    pods.run(change(PodSpec::new(&name)))?;
    Ok(millis(created_at, pods.own_view(&name)?.first_instruction))
}
