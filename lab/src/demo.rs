//! `cargo xtask demo`: the same pods on a real node, without the daemon and with it.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tools::chart::items;
use tools::{build, progress};

use crate::cluster::{AddressClock, Containerd, Lab, Options, Pod, PodSpec, millis};
use crate::deploy;
use crate::engines::{Engine, SlowLink, measure};

const HOOK: &str = "sleep 5";
/// How long an engine is paused, or late. A pod takes less to start.
const DELAY: Duration = Duration::from_secs(2);

/// One pod's start, in milliseconds since its address was assigned.
struct Timeline {
    pod: String,
    ip_visible: f64,
    app_started: f64,
}

pub fn run() -> Result<()> {
    tools::requirements::check(&tools::requirements::LAB)?;
    build::daemon()?;
    progress("starting a one-node cluster");
    let lab = Lab::start(Options {
        audit: false,
        ..Options::default()
    })?;

    progress("starting pods with kubelet alone");
    let without = start_pods(&lab)?;
    progress("applying deploy/podip-observer.yaml");
    let release = deploy::apply(&lab)?;
    release.wait_protected()?;
    progress("starting pods with podip-observer");
    let with = start_pods(&lab)?;

    println!("\nTime since the CNI plugin assigned the pod's address:\n");
    println!(
        "{:22}{:>24}    {:>24}",
        "", "kubelet alone", "with podip-observer"
    );
    println!(
        "{:22}{columns}    {columns}",
        "pod",
        columns = format!("{:>11}{:>13}", "IP visible", "app started")
    );
    for (without, with) in without.iter().zip(&with) {
        println!(
            "{:22}{}    {}",
            without.pod,
            without.columns(),
            with.columns()
        );
    }
    println!(
        "\nThe IP was in the pod's status before its app started: {} without, {} with.",
        in_time(&without),
        in_time(&with)
    );
    Ok(())
}

/// `cargo xtask demo --policy`
pub fn run_under_policy() -> Result<()> {
    let engine = Engine::KubeRouter;
    // A strict gate needs a runtime that loads drop-ins.
    let lab = measure::start_lab(
        engine,
        Options {
            containerd: Containerd::V2,
            ..engine.lab_options()
        },
    )?;
    let link = SlowLink::open(&lab)?;
    let engines = engine.start_with_late_node(&lab, &link)?;
    let release = measure::install(&lab)?;
    let usual = verify(&lab)?;

    progress("turning the strict gate on, and pausing the engine again and again");
    let gate =
        json!({"enabled": true, "strict": true, "engine": engine.name(), "awaitPeers": true});
    release.upgrade(&json!({"gate": gate}))?;
    release.wait_rollout()?;
    let paused = thread::scope(|scope| {
        let verifying = scope.spawn(|| verify(&lab));
        while !verifying.is_finished() {
            for signal in [libc::SIGSTOP, libc::SIGCONT] {
                engines[0].signal(signal)?;
                sleep(DELAY);
            }
        }
        verifying.join().map_err(|_| anyhow!("verify panicked"))?
    })?;

    progress("making the second node's engine late");
    link.set_delay(DELAY);
    let late = verify(&lab)?;

    println!(
        "\nUnder {}, a policy lets new pods on node 1 connect to some servers and not to others.\n\
         As its first action, each pod dialled an allowed and a forbidden server on each node.\n",
        engine.name()
    );
    println!("{:36}{:36}forbidden server", "", "allowed server");
    println!(
        "{:36}{nodes:36}{nodes}",
        "",
        nodes = format!("{:18}on node 2", "on node 1")
    );
    println!("Both nodes' engines run at their usual speed");
    print_arm("kubelet alone", &usual, "without");
    print_arm("with podip-observer", &usual, "with");
    println!("\nNode 1's engine stops for {DELAY:?}, again and again");
    print_arm("with the strict gate", &paused, "with");
    println!("\nNode 2's engine is {DELAY:?} late");
    print_arm("with the strict gate", &late, "with");
    print_arm("and the annotation await-peers", &late, "withPeers");
    Ok(())
}

fn verify(lab: &Lab) -> Result<Value> {
    let flags = ["--singles=3", "--burst=5", "--hooks=1", "--output=json"];
    let output = measure::verify(lab)?.args(flags).output()?;
    serde_json::from_slice(&output.stdout).context("verify gave no report")
}

/// One line for one arm of `verify`'s report, summed over the ways of starting pods.
fn print_arm(label: &str, report: &Value, arm: &str) {
    let mut line = format!("  {label:34}");
    for (fault, good, bad) in [
        ("dropped", "passed", "DROPPED"),
        ("leaked", "refused", "REACHED"),
    ] {
        for place in ["same-node", "other-node"] {
            let sum = |field: &str| -> u64 {
                let rows = items(&report["rows"]).filter(|row| row["peers"] == place);
                rows.filter_map(|row| row[arm][field].as_u64()).sum()
            };
            let cell = match (sum(fault), sum("clients")) {
                (_, 0) => "not run".into(),
                (0, all) => format!("{all} of {all} {good}"),
                (wrong, all) => format!("{wrong} of {all} {bad}"),
            };
            line += &format!("{cell:18}");
        }
    }
    println!("{}", line.trim_end());
}

fn start_pods(lab: &Lab) -> Result<Vec<Timeline>> {
    let clock = AddressClock::start(lab)?;
    let pods = lab.namespace("demo")?;
    let plain = (1..=3).map(|number| (PodSpec::new(&format!("plain-{number}")), String::new()));
    let hooked = (
        PodSpec::new("hooked").post_start(HOOK),
        format!(" ({HOOK})"),
    );
    let mut timelines = Vec::new();
    for (spec, remark) in plain.chain([hooked]) {
        let name = pods.run(spec)?.name().to_owned();
        let own = pods.own_view(&name)?;
        let assigned = clock.first_assigned(&own.ips)?;
        let visible = pods.wait_first(&name, "show an IP", Pod::has_ip)?.at;
        timelines.push(Timeline {
            pod: name + &remark,
            ip_visible: millis(assigned, visible),
            app_started: millis(assigned, own.first_instruction),
        });
    }
    Ok(timelines)
}

impl Timeline {
    fn columns(&self) -> String {
        format!("{:>8.1} ms{:>10.1} ms", self.ip_visible, self.app_started)
    }
}

fn in_time(timelines: &[Timeline]) -> String {
    let early = timelines
        .iter()
        .filter(|pod| pod.ip_visible < pod.app_started);
    format!("{} of {}", early.count(), timelines.len())
}
