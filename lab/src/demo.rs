//! `cargo xtask demo`: the same pods on a real node, without the daemon and with it.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tools::chart::items;
use tools::{build, progress};

use crate::cluster::{AddressClock, Containerd, Lab, Options, Pod, PodSpec, millis};
use crate::deploy;
use crate::engines::{Engine, measure};

const HOOK: &str = "sleep 5";
/// Of the engine on the clients' node. A pod takes less to start.
const PAUSE: Duration = Duration::from_secs(2);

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
    let engines = engine.start(&lab)?;
    let release = measure::install(&lab)?;
    let usual = verify(&lab)?;

    progress("turning the strict gate on, and pausing the engine again and again");
    release
        .upgrade(&json!({"gate": {"enabled": true, "strict": true, "engine": engine.name()}}))?;
    release.wait_rollout()?;
    let strict = thread::scope(|scope| {
        let verifying = scope.spawn(|| verify(&lab));
        while !verifying.is_finished() {
            for signal in [libc::SIGSTOP, libc::SIGCONT] {
                engines[0].signal(signal)?;
                sleep(PAUSE);
            }
        }
        verifying.join().map_err(|_| anyhow!("verify panicked"))?
    })?;

    println!(
        "\nUnder {}, a policy lets each new pod connect to one peer and nothing else.\n\
         As its first action, each dialled that peer and a forbidden one.\n",
        engine.name()
    );
    let line = |[pods, peers]: [&str; 2], [without, with, strict]: [&str; 3]| {
        println!("{pods:8}{peers:12}{without:35}{with:35}{strict}");
    };
    let paused = format!("strict gate, engine paused for {PAUSE:?}");
    line(["", ""], ["kubelet alone", "with podip-observer", &paused]);
    line(["pods", "peers"], ["allowed peer     forbidden peer"; 3]);
    for (usual, strict) in items(&usual["rows"]).zip(items(&strict["rows"])) {
        let [without, with, strict] =
            [&usual["without"], &usual["with"], &strict["with"]].map(cells);
        let names = ["clients", "peers"].map(|it| usual[it].as_str().unwrap_or_default());
        line(names, [&without, &with, &strict]);
    }
    println!("\nCapitals mark what goes against the policy.");
    Ok(())
}

fn verify(lab: &Lab) -> Result<Value> {
    let flags = ["--singles=3", "--burst=5", "--hooks=1", "--output=json"];
    let output = measure::verify(lab)?.args(flags).output()?;
    serde_json::from_slice(&output.stdout).context("verify gave no report")
}

fn cells(tally: &Value) -> String {
    let clients = &tally["clients"];
    let cell = |wrong: &Value, good, bad| match wrong.as_u64() {
        Some(0) => format!("{clients} of {clients} {good}"),
        _ => format!("{wrong} of {clients} {bad}"),
    };
    let allowed = cell(&tally["dropped"], "passed", "DROPPED");
    format!(
        "{allowed:17}{}",
        cell(&tally["leaked"], "refused", "REACHED")
    )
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
