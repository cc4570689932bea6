//! Under `on`, no pod fails because of the gate, and none is called in force that was not.

use anyhow::Result;
use lab::{Lab, Pod, PodSpec};

use super::gated;
use crate::scene::Scene;

fn runs_in_its_first_sandbox(scene: &Scene, spec: PodSpec) -> Result<()> {
    let pod = scene.create(spec)?;
    scene.wait_first(pod.name(), "run", Pod::is_running)?;
    assert!(
        !scene
            .describe(pod.name())?
            .contains("FailedCreatePodSandBox")
    );
    Ok(())
}

pub fn on_a_dead_subscriber(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "dead", &["--gate-subscribers=fw", "--gate-timeout=3s"])?;
    let subscriber = scene.daemon.acknowledging("fw")?;
    subscriber.signal(libc::SIGSTOP)?;
    for pod in ["first", "second"] {
        runs_in_its_first_sandbox(&scene, PodSpec::new(pod))?;
        scene.expect_gate_outcome(pod, "timed-out")?;
        scene.wait_event(pod, "GateTimedOut")?;
    }

    subscriber.signal(libc::SIGCONT)?;
    let label = |spec: PodSpec, n| spec.label(&format!("label-{n}"), &"x".repeat(60));
    runs_in_its_first_sandbox(&scene, (0..260).fold(PodSpec::new("labelled"), label))?;
    scene.expect_gate_outcome("labelled", "timed-out")?;
    scene.wait_event("labelled", "labels that fit")
}

pub fn on_a_hung_stopped_or_killed_daemon(lab: &Lab) -> Result<()> {
    let mut scene = gated(lab, "away", &["--gate-timeout=1s"])?;
    scene.daemon.signal(libc::SIGSTOP)?;
    runs_in_its_first_sandbox(&scene, PodSpec::new("hung"))?;
    scene.daemon.signal(libc::SIGCONT)?;
    scene.expect_gate_outcome("hung", "not-gated")?;

    for (pod, signal) in [("stopped", libc::SIGTERM), ("killed", libc::SIGKILL)] {
        scene.daemon.signal(signal)?;
        scene.daemon.wait()?;
        runs_in_its_first_sandbox(&scene, PodSpec::new(pod))?;
        scene.restart_daemon()?;
        scene.expect_gate_outcome(pod, "not-gated")?;
        scene.daemon.wait_gate("holding")?;
    }
    Ok(())
}
