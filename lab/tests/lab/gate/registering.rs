//! Registering with the runtime must harm no pod.

use anyhow::Result;
use lab::{Containerd, DaemonSpec, Lab, Pod, PodSpec, Service};
use serde_json::json;
use tools::progress;

use super::{PATIENT_GATE, PATIENT_RUNTIME, gated, lab_with, wait_gate};
use crate::scene::Scene;

/// Were the daemon to register, no pod could start before the grace period is over.
pub fn waits_while_a_pod_is_stopping(lab: &Lab) -> Result<()> {
    let stopping = lab.namespace("stopping")?;
    let stubborn = PodSpec::new("stubborn")
        .script("trap 'echo ignored' TERM; until [ -e /tmp/end ]; do sleep 0.2; done");
    stopping.run(stubborn.spec(json!({"terminationGracePeriodSeconds": 600})))?;
    stopping.delete("stubborn")?;
    lab::wait_until("the SIGTERM", || {
        Ok(stopping.log("stubborn")?.contains("ignored"))
    })?;

    let scene = Scene::on(
        lab,
        "register",
        DaemonSpec::new(&["--gate=on", PATIENT_GATE]),
    )?;
    scene.create(PodSpec::new("meanwhile"))?;
    scene.own_view("meanwhile")?;
    scene.daemon.wait_problem("/stubborn is stopping")?;
    scene.expect_passage("meanwhile", "not-gated")?;

    // The container can end before the command has reported back.
    let _ = stopping.exec("stubborn", &["touch", "/tmp/end"]);
    wait_gate(&scene.daemon, "holding")
}

pub fn again_after_the_runtime_restarts(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "restart", &[PATIENT_GATE])?;
    lab.stop_service(Service::Containerd)?;
    wait_gate(&scene.daemon, "disconnected")?;
    lab.start_service(Service::Containerd)?;
    wait_gate(&scene.daemon, "holding")?;
    scene.create(PodSpec::new("web"))?;
    scene.expect_passage("web", "in-force")
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_registering_among_pods_with_large_annotations() -> Result<()> {
    for containerd in [Containerd::V2, Containerd::V1_7] {
        let mut lab = lab_with(containerd)?;
        lab.enable_nri(PATIENT_RUNTIME)?;
        let large = |name: &str| PodSpec::new(name).annotation("large", &"x".repeat(200_000));
        let pods = lab.namespace("large")?;
        let names: Vec<_> = (0..30).map(|n| format!("large-{n}")).collect();
        names
            .iter()
            .try_for_each(|name| pods.create(large(name)).map(drop))?;
        for name in &names {
            pods.wait_first(name, "run", Pod::is_running)?;
        }

        let scene = gated(&lab, "next", &[PATIENT_GATE])?;
        scene.create(large("next"))?;
        scene.expect_passage("next", "in-force")?;
        let status = lab.read_file(format!("/proc/{}/status", scene.daemon.pid()?))?;
        let peak = status.lines().find(|line| line.starts_with("VmHWM"));
        progress(format_args!("{containerd:?}: {}", peak.unwrap_or_default()));
    }
    Ok(())
}
