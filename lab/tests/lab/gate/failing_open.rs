//! No pod fails because of the gate, and only the first one waits in vain.

use anyhow::Result;
use lab::{Lab, Pod, PodSpec};

use super::{gated, wait_gate};
use crate::scene::Scene;

fn runs_in_its_first_sandbox(scene: &Scene, pod: &str) -> Result<()> {
    scene.wait_first(pod, "run", Pod::is_running)?;
    assert!(!scene.describe(pod)?.contains("FailedCreatePodSandBox"));
    Ok(())
}

pub fn on_a_dead_subscriber(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "dead", &["--gate-subscribers=fw"])?;
    let subscriber = scene.daemon.acknowledging("fw")?;
    subscriber.signal(libc::SIGSTOP)?;
    for (pod, passage) in [("first", "timed-out"), ("second", "open")] {
        scene.create(PodSpec::new(pod))?;
        scene.expect_passage(pod, passage)?;
        runs_in_its_first_sandbox(&scene, pod)?;
    }
    scene.wait_event("first", "GateTimedOut")?;
    scene.daemon.wait_problem("the subscriber fw")?;
    assert_eq!(scene.daemon.metric("gate", &[("state", "open")])?, 1.0);

    subscriber.signal(libc::SIGCONT)?;
    wait_gate(&scene.daemon, "holding")?;
    subscriber.signal(libc::SIGSTOP)?;
    scene.create(PodSpec::new("third"))?;
    scene.expect_passage("third", "timed-out")
}

pub fn on_a_hung_or_killed_daemon(lab: &Lab) -> Result<()> {
    let mut scene = gated(lab, "away", &[])?;
    scene.daemon.signal(libc::SIGSTOP)?;
    for pod in ["hung", "later"] {
        scene.create(PodSpec::new(pod))?;
        runs_in_its_first_sandbox(&scene, pod)?;
    }
    scene.daemon.signal(libc::SIGCONT)?;
    for pod in ["hung", "later"] {
        scene.expect_passage(pod, "not-gated")?;
    }
    wait_gate(&scene.daemon, "holding")?;

    scene.daemon.kill()?;
    scene.create(PodSpec::new("unattended"))?;
    runs_in_its_first_sandbox(&scene, "unattended")?;
    scene.restart_daemon()?;
    scene.expect_passage("unattended", "not-gated")
}
