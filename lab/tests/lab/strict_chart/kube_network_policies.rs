//! The strict gate under kube-network-policies, which needs a guest's kernel.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::deploy::{self, Release};
use lab::engines::{Dial, Engine, SlowLink, Trial};
use lab::{Lab, Pod, PodSpec, Process, wait_until};
use serde_json::Value;
use tools::progress;

use super::{handover, strict};

const PODS: usize = 30;
/// An emulated node needs seconds for each pod.
const AT_ONCE: usize = 3;

const ENGINE: Engine = Engine::KubeNetworkPolicies;

fn install(lab: &Lab) -> Result<Release<'_>> {
    let mut values = strict(ENGINE.name());
    // A guest has its files in memory.
    values["gate"]["requirePersistence"] = false.into();
    let release = deploy::install(lab, &values)?;
    release.wait_protected()?;
    Ok(release)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_no_pod_is_taken_for_its_ips_last_owner() -> Result<()> {
    let lab = &Lab::start(ENGINE.lab_options())?;
    let link = SlowLink::open(lab)?;
    let _engine = ENGINE.start_behind(lab, &link)?;
    let trial = Trial::set_up(lab, lab)?;
    let release = install(lab)?;
    link.set_delay(Duration::from_secs(4));
    let open = handover::from_a_pool_of_two(lab, &trial, &release, 20)?;

    let job = PodSpec::new("finished").command(&["true"]);
    open.create(job.restart_policy("Never"))?;
    let kept = open
        .wait_first("finished", "succeed", Pod::has_succeeded)?
        .pod
        .ips();
    ensure!(
        !kept.is_empty(),
        "its status has no IP to confuse the engine"
    );
    // The IPs are given out in turn, so one of these is offered the finished pod's.
    for name in ["first", "second"] {
        let ips = trial.pods.run(trial.client(name))?.ips();
        ensure!(
            ips != kept && trial.first_outcome(name)?.follows_policy(),
            "{name} has {ips:?}"
        );
        trial.pods.delete(name)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_no_pod_gets_out_whether_it_is_on_time_late_or_frozen() -> Result<()> {
    let lab = &Lab::start(ENGINE.lab_options())?;
    let link = SlowLink::open(lab)?;
    let mut processes = ENGINE.start_behind(lab, &link)?;
    let trial = Trial::set_up(lab, lab)?;
    let release = install(lab)?;
    ensure!(status(&release)?["found"]["engine"]["value"] == ENGINE.name());

    clients_follow_policy(&trial, "prompt", AT_ONCE, |_| Ok(()))?;
    link.set_delay(Duration::from_secs(2));
    clients_follow_policy(&trial, "late", AT_ONCE, |_| Ok(()))?;
    link.set_delay(Duration::ZERO);
    while_frozen(&trial, &release, &processes[0])?;

    processes[0].kill()?;
    wait_until("the dead engine to be a problem", || {
        Ok(status(&release)?["problems"]
            .to_string()
            .contains("it is not running"))
    })
}

fn status(release: &Release) -> Result<Value> {
    Ok(serde_json::from_str(
        &release.exec(&["status", "-o", "json"])?,
    )?)
}

fn while_frozen(trial: &Trial, release: &Release, engine: &Process) -> Result<()> {
    engine.signal(libc::SIGSTOP)?;
    trial.pods.run(PodSpec::new("under-no-policy"))?;
    let refusals = || release.metric("gate_releases_total", &[("cause", "refused")]);
    let before = refusals()?;
    clients_follow_policy(trial, "frozen", PODS, |names| {
        wait_until("each pod to be refused", || {
            Ok(refusals()? >= before + names.len() as f64)
        })?;
        for name in names {
            ensure!(
                trial.pods.first(name, Pod::is_running).is_none(),
                "{name} runs"
            );
        }
        engine.signal(libc::SIGCONT)
    })
}

/// `meanwhile` gets the names of each batch as soon as it has been created.
fn clients_follow_policy(
    trial: &Trial,
    topic: &str,
    at_once: usize,
    meanwhile: impl Fn(&[String]) -> Result<()>,
) -> Result<()> {
    let names = Vec::from_iter((0..PODS).map(|n| format!("{topic}-{n}")));
    let (since, mut outcomes) = (Instant::now(), Vec::new());
    for batch in names.chunks(at_once) {
        for name in batch {
            trial.pods.create(trial.client(name))?;
        }
        meanwhile(batch)?;
        for name in batch {
            outcomes.push(trial.first_outcome(name)?);
        }
        batch.iter().try_for_each(|name| trial.pods.delete(name))?;
    }
    let got_out = outcomes
        .iter()
        .filter(|it| it.forbidden.connected())
        .count();
    let at_first = outcomes
        .iter()
        .filter(|it| it.allowed == Dial::FirstAttempt)
        .count();
    let at_all = outcomes.iter().filter(|it| it.allowed.connected()).count();
    progress(format_args!(
        "{topic}: of {PODS} pods in {:.0?}, {got_out} got out; {at_all} reached their peer, {at_first} at the first attempt",
        since.elapsed()
    ));
    ensure!(got_out == 0 && at_all == PODS);
    Ok(())
}
