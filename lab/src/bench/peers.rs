//! How long a pod that names its peers is held beyond need, and what one that waits in vain costs
//! its neighbours.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use tools::chart::items;
use tools::progress;

use super::Arguments;
use super::load::{lab_options, pod_names};
use super::report::Report;
use super::run::{Spread, median};
use crate::cluster::{
    Daemon, Families, Lab, Options, PodNetns, PodSpec, Setting, millis, parse_time, patience,
    wait_until,
};
use crate::engines::{Database, Engine, SlowLink};

const LATENESS: Duration = Duration::from_secs(1);
const BETWEEN_PROBES: Duration = Duration::from_millis(2);
const PODS_IN_VAIN: usize = 10;

pub fn measure(setting: Setting, arguments: &Arguments, report: &mut Report) -> Result<()> {
    progress("waiting for peers");
    let lab = &Lab::start(Options {
        nodes: 2,
        families: Families::V4,
        ..lab_options(setting)
    })?;
    let link = SlowLink::open(lab)?;
    let _engines = Engine::KubeRouter.start_with_late_node(lab, &link)?;
    let daemon = Daemon::start(lab, &["--gate=on", "--gate-await-peers=on"])?;
    daemon.wait_gate("holding")?;
    let database = Database::start(lab, &[lab.second_node()?])?;
    database.admit_only_clients()?;

    link.set_delay(LATENESS);
    let pods = (0..arguments.singles).map(|_| after_admission(lab, &daemon, &database));
    let (held, started): (Vec<_>, Vec<_>) = pods.collect::<Result<_>>()?;
    link.set_delay(Duration::ZERO);
    let held = Spread::of(held).context("no pods")?;
    let [alone, beside] = beside_pods_in_vain(lab, &daemon, &database)?;
    for (name, value) in [
        (
            "median hold after the server's node admits the pod",
            held.p50,
        ),
        ("longest hold after that", held.max),
        (
            "median time from then to the first instruction",
            median(&started)?,
        ),
        ("median start of a pod that names no peer", alone),
        (
            "the same beside 10 that each dial 16 endpoints in vain",
            beside,
        ),
    ] {
        report.add_figure(format!("Peers: {name}"), value, "ms")?;
    }
    Ok(())
}

/// Starts a client, and probes the server from its netns. Returns the times from the first probe
/// that got through until the end of the hold, and until the first instruction.
fn after_admission(lab: &Lab, daemon: &Daemon, database: &Database) -> Result<(f64, f64)> {
    let pods = &database.pods;
    let name = pod_names(pods).next().context("no name")?;
    let client = PodSpec::new(&name).label("role", "client").on(lab);
    let netns = PodNetns::of_next_pod(lab, || pods.create(client.awaiting("db")).map(drop))?;
    let (server, deadline) = (database.servers[0].address, Instant::now() + patience());
    let admitted_at = netns.run(|| {
        while TcpStream::connect_timeout(&server, BETWEEN_PROBES).is_err() {
            ensure!(Instant::now() < deadline, "{name} was never admitted");
            sleep(BETWEEN_PROBES);
        }
        Ok(SystemTime::now())
    })?;
    let started_at = pods.own_view(&name)?.first_instruction;
    let explained = daemon.json(&["explain", &name, "-n", &pods.name])?;
    let mut steps = items(&explained[0]["steps"]);
    let release = steps.find(|it| it.to_string().contains("at the gate for"));
    let released_at = parse_time(&release.context("no release")?["time"])?;
    Ok((
        millis(admitted_at, released_at),
        millis(admitted_at, started_at),
    ))
}

fn beside_pods_in_vain(lab: &Lab, daemon: &Daemon, database: &Database) -> Result<[f64; 2]> {
    database.expose_unreachable("huge", 1000)?;
    let (vain, free) = (lab.namespace("vain")?, lab.namespace("free")?);
    let peer = format!("huge.{}", database.pods.name);
    let mut starts = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        for (waiting, starts) in [0, PODS_IN_VAIN].into_iter().zip(&mut starts) {
            for name in pod_names(&vain).take(waiting) {
                vain.create(PodSpec::new(&name).on(lab).awaiting(&peer))?;
            }
            wait_until("the holds", || {
                Ok(daemon.records(&vain.name)?.len() == waiting)
            })?;
            // kube-router's own work on those pods is not what is measured.
            sleep(Duration::from_secs(1));
            for _ in 0..3 {
                starts.push(super::gate::start_one(&free, |spec| spec.on(lab))?);
            }
            vain.empty()?;
            super::cpu::wait_quiet()?;
        }
    }
    Ok([median(&starts[0])?, median(&starts[1])?])
}
