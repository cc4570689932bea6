//! The same binary on each kernel and tier. A boot is slow, so each kernel gets one test.

mod churn;
mod conformance;
mod flood;
mod inspection;
mod overflow;

use std::time::Instant;

use anyhow::{Context, Result};
use lab::{Families, Guest, Kernel, Lab, Options, Process};
use serde_json::Value;
use tools::{Architecture, progress};

use crate::forgery;

const BPF_TIERS: [&str; 2] = ["fentry", "kprobe"];

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn linux_5_10() -> Result<()> {
    check(Kernel::V5_10, Architecture::Amd64)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_linux_6_1() -> Result<()> {
    check(Kernel::V6_1, Architecture::Amd64)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_linux_6_12() -> Result<()> {
    check(Kernel::V6_12, Architecture::Amd64)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_linux_6_18() -> Result<()> {
    check(Kernel::V6_18, Architecture::Amd64)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_newest_linux() -> Result<()> {
    check(Kernel::Newest, Architecture::Amd64)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_arm64() -> Result<()> {
    check(Kernel::V6_12, Architecture::Arm64)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_ipv6_disabled() -> Result<()> {
    let guest = Guest {
        boot_args: vec!["ipv6.disable=1".into()],
        ..Guest::default()
    };
    let lab = Lab::start(Options {
        families: Families::V4,
        ..Options::in_guest(guest)
    })?;
    assert!(lab.read_file("/proc/net/if_inet6").is_err());
    conformance::every_tier_tells_the_same_story(&lab)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_an_address_flood_in_the_probe_tiers() -> Result<()> {
    let lab = Lab::start(Options::in_guest(Guest {
        kernel: Kernel::V5_10,
        ..Guest::default()
    }))?;
    flood::a_flood_seals_its_netns_and_is_only_counted(&lab)
}

fn check(kernel: Kernel, architecture: Architecture) -> Result<()> {
    let boot_args = vec!["preempt=full".into()];
    let lab = Lab::start(Options::in_guest(Guest {
        kernel,
        architecture,
        boot_args,
        ..Guest::default()
    }))?;
    let release = lab.run(&["uname", "-rm"])?;
    assert!(release.contains(architecture.machine()), "{release}");
    type Check = fn(&Lab) -> Result<()>;
    // The first two count events, so they go before any pod makes some.
    let checks: [(&str, Check); 5] = [
        (
            "ring overflow",
            overflow::every_event_is_delivered_or_counted,
        ),
        (
            "bpftool",
            inspection::bpftool_shows_the_probes_until_the_daemon_ends,
        ),
        ("conformance", conformance::every_tier_tells_the_same_story),
        ("netns churn", churn::reused_inodes_confuse_nothing),
        ("forgery", |lab| forgery::none_works_in_tier(lab, "fentry")),
    ];
    for (name, check) in checks {
        let start = Instant::now();
        check(&lab).with_context(|| format!("{name} on {}", release.trim()))?;
        progress(format_args!(
            "{}: {name} ok in {:.0?}",
            release.trim(),
            start.elapsed()
        ));
    }
    Ok(())
}

/// Starts `trace -o json` and waits until it has attached.
fn trace<'a>(lab: &'a Lab, tier: &str, args: &[&str]) -> Result<Process<'a>> {
    let trace = lab.spawn(lab.daemon_binary()?, |command| {
        command
            .args(["trace", "-o", "json", "--probes", tier])
            .args(args)
    })?;
    let attached = trace.wait_line("the probes", |line| line["type"] == "attached")?;
    assert_eq!(attached.json["tier"], tier);
    Ok(trace)
}

fn events(trace: &Process, kind: &str) -> Vec<Value> {
    let lines = trace.lines().into_iter().map(|line| line.json);
    lines.filter(|event| event["type"] == kind).collect()
}

/// How many events a trace has reported as lost at `stage`.
fn lost(trace: &Process, stage: &str) -> usize {
    let losses = events(trace, "lost")
        .into_iter()
        .filter(|loss| loss["stage"] == stage);
    losses
        .filter_map(|loss| loss["count"].as_u64())
        .sum::<u64>() as usize
}
