//! The fentry and kprobe tiers against netlink, in one emulated guest. Only the ratios mean anything.

use anyhow::{Context, Result};
use tools::build;

use super::report::Report;
use super::run::Spread;
use crate::cluster::{Daemon, Guest, Lab, Options, PodSpec, millis, parse_time};

const PODS: usize = 10;

pub fn measure(report: &mut Report) -> Result<()> {
    let lab = Lab::start(Options::in_guest(Guest::default()))?;
    let kernel = lab.run(&["uname", "-r"])?;
    let netlink = median(&lab, "netlink")?;
    for tier in ["fentry", "kprobe"] {
        let name = format!(
            "Address to socket with {tier}, median of {PODS}, in a guest with Linux {}",
            kernel.trim()
        );
        report.add_figure(name, median(&lab, tier)? / netlink, "× netlink")?;
    }
    Ok(())
}

/// Both ends are read in the guest: the kernel's timestamp from `trace`, the arrival from `watch`.
fn median(lab: &Lab, tier: &str) -> Result<f64> {
    tools::progress(format!("tiers: {tier}"));
    let (pods, binary) = (lab.namespace("tiers")?, build::daemon()?);
    let _daemon = Daemon::start(lab, &["--probes", tier, "--publish", "none"])?;
    let trace = lab.spawn(&binary, |command| {
        command.args(["trace", "--probes", "fentry", "-o", "json"])
    })?;
    let watch = lab.spawn("nice", |command| {
        command
            .args(["-n", "-10"])
            .arg(&binary)
            .args(["watch", "-o", "json"])
    })?;
    trace.wait_line("the probes", |line| line["type"] == "attached")?;

    let sample = |number| {
        let ip = pods
            .run(PodSpec::new(&format!("pod-{number}")))?
            .ips()
            .remove(0);
        let assigned = trace.wait_line("the address", |line| {
            line["type"] == "addressAdded" && line["address"] == *ip
        })?;
        let arrived = watch.wait_line("the record", |line| line["record"]["ips"][0] == *ip)?;
        Ok(millis(
            parse_time(&assigned.json["time"])?,
            parse_time(&arrived.json["time"])?,
        ))
    };
    Ok(
        Spread::of((0..PODS).map(sample).collect::<Result<Vec<_>>>()?)
            .context("no pods")?
            .p50,
    )
}
