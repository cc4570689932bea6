//! `cargo xtask demo`: the same pods on a real node, without the daemon and with it.

use anyhow::Result;
use tools::{build, progress};

use crate::cluster::{AddressClock, Lab, Options, Pod, PodSpec, millis};
use crate::deploy;
use crate::engines::measure::{self, Series};
use crate::engines::{Dial, Engine, Outcome};

const HOOK: &str = "sleep 5";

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
    let series = Series {
        clients: 5,
        at_once: false,
        across_nodes: true,
    };
    let comparisons = measure::compare(engine, engine.lab_options(), &[series])?;

    println!(
        "\nUnder {}, a policy lets these pods connect to one peer and nothing else.\n\
         As its first action, each dialled that peer and a forbidden one, both on another node.\n",
        engine.name()
    );
    println!("{:10}{:34}with podip-observer", "", "kubelet alone");
    let peers = "allowed peer   forbidden peer";
    println!("{:10}{peers:34}{peers}", "pod");
    for comparison in comparisons {
        for (number, (without, with)) in (1..).zip(comparison.without.iter().zip(&comparison.with))
        {
            println!(
                "client-{number:<3}{:34}{}",
                describe(*without),
                describe(*with)
            );
        }
    }
    println!("\nCapitals mark what goes against the policy.");
    Ok(())
}

fn describe(outcome: Outcome) -> String {
    let allowed = match outcome.allowed {
        Dial::FirstAttempt => "passed",
        Dial::Retried => "DELAYED",
        Dial::Failed => "REFUSED",
    };
    let forbidden = if outcome.forbidden.connected() {
        "REACHED"
    } else {
        "refused"
    };
    format!("{allowed:15}{forbidden}")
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
