//! What the gate costs, and what pods pay when it fails, with the runtime's and the gate's defaults.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tools::progress;

use super::cpu;
use super::load::{Load, pod_names};
use super::report::Report;
use super::run::Spread;
use crate::cluster::{
    Containerd, Daemon, Lab, Namespace, Options, Pod, PodSpec, Service, Step, millis, wait_until,
};

const STALL: Duration = Duration::from_millis(700);
const STALLED_PODS: usize = 5;

pub fn measure(singles: usize, report: &mut Report) -> Result<()> {
    for (containerd, version) in [(Containerd::V2, "2"), (Containerd::V1_7, "1.7")] {
        progress(format_args!("the gate on containerd {version}"));
        let mut lab = Lab::start(Options {
            containerd,
            audit: false,
            ..Options::default()
        })?;
        lab.enable_nri("2s")?;
        let mut add = |name: &str, value, unit| {
            report.add_figure(format!("Gate, containerd {version}: {name}"), value, unit)
        };
        for (name, load, settle) in [
            ("single pods", Load::Singles(singles), "0s"),
            ("burst of 50, 200 ms settle", Load::Burst(50), "200ms"),
        ] {
            let (without, _) = start_times(&lab, load, &[])?;
            let (with, held) = start_times(&lab, load, &["--gate=on", "--gate-settle", settle])?;
            add(&format!("{name}, median start without"), without.p50, "ms")?;
            add(&format!("{name}, median start with"), with.p50, "ms")?;
            add(&format!("{name}, all holds together"), held, "ms")?;
        }
        for (name, count) in stalls(&lab)? {
            add(
                &format!("pods of {STALLED_PODS} that started during {name}"),
                count as f64,
                "",
            )?;
        }
        for (name, delay) in failures(&lab)? {
            add(&format!("start with {name}"), delay, "ms")?;
        }
    }
    Ok(())
}

fn start_daemon<'a>(lab: &'a Lab, flags: &[&str]) -> Result<Daemon<'a>> {
    let daemon = Daemon::start(lab, flags)?;
    wait_until("the gate", || {
        Ok(daemon.json(&["status"])?["gate"] != "disconnected")
    })?;
    Ok(daemon)
}

/// From creation to first instruction, and for how long the gate held pods in all.
fn start_times(lab: &Lab, load: Load, flags: &[&str]) -> Result<(Spread, f64)> {
    let daemon = start_daemon(lab, flags)?;
    let pods = lab.namespace("bench")?;
    cpu::wait_quiet()?;
    let mut times = Vec::new();
    for (name, created_at) in load.start(lab, &pods)? {
        times.push(millis(created_at, pods.own_view(&name)?.first_instruction));
    }
    let held = daemon.metric("gate_hold_seconds_sum", &[])? * 1e3;
    Ok((Spread::of(times).context("no pods")?, held))
}

/// How many pods start while something is stalled, from just before their addresses.
fn stalls(lab: &Lab) -> Result<[(&'static str, usize); 2]> {
    let cni = lab.scripted_cni()?;
    let daemon = start_daemon(lab, &["--gate=on", "--gate-subscribers=bench"])?;
    let subscriber = daemon.acknowledging("bench")?;
    let pods = lab.namespace("bench")?;
    let count = |signal: &dyn Fn(i32) -> Result<()>| {
        let mut too_soon = 0;
        for name in pod_names(&pods).take(STALLED_PODS) {
            cni.pause(&name, Step::BeforeAddress, "")?;
            pods.create(PodSpec::new(&name))?;
            cni.wait_paused(&name, Step::BeforeAddress)?;
            signal(libc::SIGSTOP)?;
            cni.resume(&name, Step::BeforeAddress)?;
            sleep(STALL);
            let resumed_at = SystemTime::now();
            signal(libc::SIGCONT)?;
            let shown = pods.wait_first(&name, "show an IP", Pod::has_ip)?;
            pods.wait_first(&name, "run", Pod::is_running)?;
            too_soon +=
                usize::from(pods.own_view(&name)?.first_instruction < resumed_at.max(shown.at));
        }
        anyhow::Ok(too_soon)
    };
    Ok([
        (
            "a 700 ms stall of the apiserver",
            count(&|signal| lab.signal_service(Service::Apiserver, signal))?,
        ),
        (
            "a 700 ms stall of a subscriber",
            count(&|signal| subscriber.signal(signal))?,
        ),
    ])
}

fn failures(lab: &Lab) -> Result<Vec<(String, f64)>> {
    let pods = lab.namespace("bench")?;
    let mut times = Vec::new();
    for (failure, subscribers, signal) in [
        ("a dead subscriber", "--gate-subscribers=dead", 0),
        ("a hung daemon", "--gate-subscribers=", libc::SIGSTOP),
        ("a killed daemon", "--gate-subscribers=", libc::SIGKILL),
    ] {
        let daemon = start_daemon(lab, &["--gate=on", subscribers])?;
        daemon.signal(signal)?;
        for pod in ["first pod", "next pod"] {
            times.push((format!("{failure}, {pod}"), start_one(&pods)?));
        }
    }
    Ok(times)
}

fn start_one(pods: &Namespace) -> Result<f64> {
    let name = pod_names(pods).next().context("no name")?;
    let created_at = SystemTime::now();
    pods.run(PodSpec::new(&name))?;
    Ok(millis(created_at, pods.own_view(&name)?.first_instruction))
}
