//! What the daemon costs the node.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tools::progress;

use super::load::Load;
use super::report::Report;
use super::run::median;
use super::stand_ins;
use crate::cluster::{Daemon, Lab, millis, parse_time};
use crate::deploy;
use crate::usage::Usage;

/// After a start the daemon lists the runtime at growing pauses, which take this long to reach
/// the default resync interval.
const SETTLING: Duration = Duration::from_secs(120);
const IDLE: Duration = Duration::from_secs(60);
const EXECS: u32 = 3000;

pub fn measure(lab: &mut Lab, report: &mut Report) -> Result<()> {
    Load::Burst(110).prepare(lab)?;
    let pods = lab.namespace("footprint")?;
    progress("footprint: start with 110 pods");
    Load::Burst(110).start(lab, &pods)?;
    sleep(Duration::from_secs(5));
    let starts = (0..5)
        .map(|_| start_to_ready(lab))
        .collect::<Result<Vec<_>>>()?;
    report.add_figure(
        "Start to ready with 110 pods, median of 5",
        median(&starts)?,
        "ms",
    )?;

    progress("footprint: 250 pods");
    let release = deploy::install(lab, &json!({}))?;
    release.wait_protected()?;
    let pid = release.pid()?;
    for _ in 0..2 {
        Load::Burst(70).start(lab, &pods)?;
    }
    sleep(SETTLING);
    let cpu = || release.metric("process_cpu_seconds_total", &[]);
    let before = cpu()?;
    sleep(IDLE);
    report.add_figure(
        "Idle CPU with 250 pods, over 60 s",
        (cpu()? - before) / IDLE.as_secs_f64() * 100.0,
        "% of a core",
    )?;
    report.add_figure(
        "Resident memory with 250 pods",
        Usage::of(lab, pid)?.resident_mib,
        "MiB",
    )?;
    report.add_figure("Peak resident memory", Usage::of(lab, pid)?.peak_mib, "MiB")?;
    report.add_figure(
        "Probe time on an unrelated exec",
        exec_cost(lab, pid)?,
        "µs",
    )?;
    tracker_cost(report)
}

/// The history is full after the first of the two counts.
pub fn measure_turnover(lab: &Lab, report: &mut Report) -> Result<()> {
    progress("10,000 sandboxes");
    stand_ins::cycle_sandboxes(lab, [2_000, 10_000], |count, daemon| {
        report.add_figure(
            format!("Resident memory after {count} sandboxes"),
            Usage::of(lab, daemon.pid()?)?.resident_mib,
            "MiB",
        )
    })
}

fn start_to_ready(lab: &Lab) -> Result<f64> {
    lab.daemon_kubeconfig()?;
    let daemon = Daemon::start(lab, &["--log-format", "json"])?;
    let lines = daemon
        .log()
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<serde_json::Value>, _>>()?;
    let logged = |message| {
        let line = lines
            .iter()
            .find(|line| line["message"] == message)
            .context("a log line is missing")?;
        parse_time(&line["timestamp"])
    };
    Ok(millis(logged("starting")?, logged("ready")?))
}

/// The first number after `field:` in a file of /proc.
fn number(text: &str, field: &str) -> Option<f64> {
    text.lines().find_map(|line| {
        line.strip_prefix(field)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

/// By the kernel's own accounting, which includes reading the clock twice.
fn exec_cost(lab: &Lab, pid: i32) -> Result<f64> {
    let _accounting = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    lab.run(&[
        "sh",
        "-c",
        &format!("for i in $(seq {EXECS}); do /bin/true; done"),
    ])?;
    let programs = lab.run(&[
        "sh",
        "-c",
        &format!("cat $(grep -l 'prog_type:.17' /proc/{pid}/fdinfo/*)"),
    ])?;
    let (nanos, runs) = number(&programs, "run_time_ns")
        .zip(number(&programs, "run_cnt"))
        .context("no exec probe")?;
    Ok(nanos / runs / 1e3)
}

fn tracker_cost(report: &mut Report) -> Result<()> {
    let test = "test --locked --package=observer-core --test=stories cost -- --ignored --nocapture";
    let output = tools::run(tools::cargo().args(test.split(' ')))?;
    ensure!(output.contains("tracker "), "no figure in:\n{output}");
    for line in output.lines() {
        if let [.., "tracker", sandboxes, nanos] = line.split(' ').collect::<Vec<_>>()[..] {
            let name =
                format!("Tracker time per event with {sandboxes} sandboxes, unoptimised build");
            report.add_figure(name, nanos.parse::<f64>()? / 1e3, "µs")?;
        }
    }
    Ok(())
}
