//! The same churn for a given time, with one daemon that is never killed, so that a leak shows.

use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Churn, ledger, roll};
use crate::cluster::{Daemon, Lab, Service, wait_until};
use crate::usage::Usage;

const PODS_PER_ROUND: usize = 40;
/// Leaves the machine some room.
const PAUSE_PER_POD: Duration = Duration::from_secs(1);
/// The allocator's own ups and downs.
const MEMORY_SLACK_MIB: f64 = 2.0;

pub fn run(lab: &Lab, seed: u64, duration: Duration) -> Result<()> {
    let _cni = ledger::keep(lab)?;
    let (mut daemon, start) = (Daemon::start(lab, &[])?, Instant::now());
    let (mut samples, mut statements, mut faults) = (Vec::new(), 0, 0);
    println!("minutes  pods  faults  resident MiB  descriptors  threads  tasks");
    while start.elapsed() < duration || samples.len() < 2 {
        let first = samples.len() * PODS_PER_ROUND;
        let mut churn = Churn::new(lab, daemon)?;
        statements += churn.play(first..first + PODS_PER_ROUND, seed, |churn, number| {
            sleep(PAUSE_PER_POD);
            faults += usize::from(disturb(churn, roll(seed, number, "fault"))?);
            Ok(())
        })?;
        daemon = churn.into_daemon();

        wait_until("the daemon to be at rest", || {
            let is_watching = daemon.metric("apiserver_connected", &[])? == 1.0;
            Ok(is_watching && daemon.metric("subscribers", &[])? == 0.0)
        })?;
        let (usage, tasks) = (Usage::of(lab, daemon.pid()?)?, daemon.metric("tasks", &[])?);
        println!(
            "{:7.1}  {:4}  {faults:6}  {:12.1}  {:11}  {:7}  {tasks:5}",
            start.elapsed().as_secs_f64() / 60.0,
            first + PODS_PER_ROUND,
            usage.resident_mib,
            usage.descriptors,
            usage.threads,
        );
        samples.push([
            usage.resident_mib,
            usage.descriptors as f64,
            usage.threads as f64,
            tasks,
        ]);
    }

    // A sample may catch something in passing, but a leak lifts every later one.
    let (early, late) = samples.split_at(samples.len() / 2);
    let slack = [
        ("memory", MEMORY_SLACK_MIB),
        ("descriptors", 0.0),
        ("threads", 0.0),
        ("tasks", 0.0),
    ];
    for (column, (what, slack)) in slack.into_iter().enumerate() {
        let before = early.iter().map(|it| it[column]).fold(0.0, f64::max);
        let after = late[late.len() / 2..]
            .iter()
            .map(|it| it[column])
            .fold(f64::MAX, f64::min);
        ensure!(
            after <= before + slack,
            "{what} grew from {before} to {after}"
        );
    }
    println!("no wrong IP in {statements} upserts and pod versions, and nothing grew");
    Ok(())
}

/// Says whether the roll was one for a fault.
fn disturb(churn: &Churn, roll: u64) -> Result<bool> {
    let (lab, daemon) = (churn.lab, &churn.daemon);
    match roll {
        0..3 => lab.restart_service(Service::Containerd)?,
        3 => lab.restart_service(Service::Apiserver)?,
        4 => lab.restart_service(Service::Kubelet)?,
        5..8 => {
            daemon.signal(libc::SIGSTOP)?;
            sleep(Duration::from_secs(3));
            daemon.signal(libc::SIGCONT)?;
        }
        8..10 => {
            lab.remove_file(daemon.socket())?;
            wait_until("the socket to be back", || {
                daemon.json(&["status"]).map(|_| true)
            })?;
        }
        10..15 => {
            let socket = lab.host_path(daemon.socket())?;
            let silent: Result<Vec<_>, _> =
                (0..600).map(|_| UnixStream::connect(&socket)).collect();
            daemon.watch()?.kill()?;
            silent?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
