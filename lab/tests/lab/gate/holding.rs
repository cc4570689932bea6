//! What a pod is held for. The pod's own clock says when it started.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use lab::{DaemonSpec, Lab, Pod, PodSpec, Service, Step};
use serde_json::json;

use super::{PATIENT_GATE, gated};
use crate::scene::Scene;

const STALL: Duration = Duration::from_millis(700);

/// Lets the pod reach the gate, and resumes what is stalled only after a while.
pub fn starts_only_after(
    scene: &Scene,
    pod: &str,
    resume: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let held = scene.wait_held(pod);
    sleep(STALL);
    let resumed_at = SystemTime::now();
    resume().and(held)?;
    let started_at = scene.own_view(pod)?.first_instruction;
    ensure!(started_at > resumed_at, "{pod} was not held");
    scene.expect_gate_outcome(pod, "in-force")
}

pub fn until_a_stalled_apiserver_has_the_ip(lab: &Lab) -> Result<()> {
    let cni = lab.scripted_cni()?;
    let scene = gated(lab, "stalled", &[PATIENT_GATE, "--gate-settle=500ms"])?;
    cni.pause("web", Step::BeforeAddress, "")?;
    scene.create(PodSpec::new("web").held())?;
    cni.wait_paused("web", Step::BeforeAddress)?;

    lab.signal_service(Service::Apiserver, libc::SIGSTOP)?;
    cni.resume("web", Step::BeforeAddress)?;
    starts_only_after(&scene, "web", || {
        lab.signal_service(Service::Apiserver, libc::SIGCONT)
    })?;

    let own = scene.own_view("web")?;
    let published = scene.wait_first("web", "show its IPs", |pod| pod.ips() == own.ips)?;
    assert!(published.at < own.first_instruction);
    Ok(())
}

pub fn until_each_subscriber_of_the_name_has_acknowledged(lab: &Lab) -> Result<()> {
    let scene = gated(
        lab,
        "acknowledged",
        &[PATIENT_GATE, "--gate-subscribers=fw"],
    )?;
    scene.create(PodSpec::new("absent"))?;
    let mut first = None;
    starts_only_after(&scene, "absent", || {
        first = Some(scene.daemon.acknowledging("fw")?);
        Ok(())
    })?;

    let mut twin = scene.daemon.acknowledging("FW")?;
    twin.signal(libc::SIGSTOP)?;
    scene.create(PodSpec::new("stalled"))?;
    starts_only_after(&scene, "stalled", || twin.signal(libc::SIGCONT))?;

    twin.signal(libc::SIGSTOP)?;
    scene.create(PodSpec::new("left"))?;
    starts_only_after(&scene, "left", || twin.kill().map(drop))
}

/// The subscriber is absent, so a pod that was waited for would time out.
pub fn not_what_cannot_be_waited_for(lab: &Lab) -> Result<()> {
    let excluded = lab.namespace("excluded")?;
    let exclude = format!("--exclude-namespaces={}", excluded.name);
    let scene = gated(
        lab,
        "exempt",
        &[PATIENT_GATE, "--gate-subscribers=fw", &exclude],
    )?;
    scene.create(PodSpec::new("host").host_network())?;
    scene.create(PodSpec::new("out").annotation("podip-observer/publish", "false"))?;
    excluded.create(PodSpec::new("web"))?;
    let _static_pod = scene.unmirrored_pod("static")?;

    for (cause, count) in [("opted-out", 2), ("no-mirror", 1)] {
        scene.wait_metric("gate_releases_total", &[("cause", cause)], count)?;
    }
    assert_eq!(scene.daemon.metric("gate_releases_total", &[])?, 3.0);
    scene.release("static-lab")?;
    scene.wait_first("host", "run", Pod::is_running)?;
    scene.daemon.wait_gate("holding")
}

/// Neither may wait for CRI, which lists the sandbox only after the CNI chain.
pub fn without_bpf_and_after_set_up(lab: &Lab) -> Result<()> {
    for spec in [
        DaemonSpec::new(&["--gate=on", PATIENT_GATE, "--write-after=set-up"]),
        DaemonSpec::new(&["--gate=on", PATIENT_GATE]).without_bpf(),
    ] {
        let scene = Scene::on(lab, "set-up", spec)?;
        scene.daemon.wait_gate("holding")?;
        scene.create(PodSpec::new("web"))?;
        scene.expect_gate_outcome("web", "in-force")?;
    }
    Ok(())
}

pub fn each_pod_by_itself_and_through_a_reload(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "apart", &[PATIENT_GATE, "--gate-subscribers=fw"])?;
    let held = ["a", "b", "c", "d", "e"];
    held.iter()
        .try_for_each(|pod| scene.create(PodSpec::new(pod)).map(drop))?;
    held.iter().try_for_each(|pod| scene.wait_held(pod))?;
    scene.create(PodSpec::new("free").annotation("podip-observer/publish", "false"))?;
    scene.own_view("free")?;
    held.iter().try_for_each(|pod| scene.wait_held(pod))?;

    lab.write_conflist(&lab.default_conflist())?;
    let _subscriber = scene.daemon.acknowledging("fw")?;
    held.iter()
        .try_for_each(|pod| scene.expect_gate_outcome(pod, "in-force"))?;
    scene.daemon.wait_gate("holding")?;
    scene.create(PodSpec::new("next"))?;
    scene.expect_gate_outcome("next", "in-force")
}

/// `ptp` waits a second or more between a dual-stack pod's addresses and its result.
pub fn behind_a_plugin_that_waits_for_dad(lab: &Lab) -> Result<()> {
    let mut conflist = lab.conflist_for(&["10.246.0.0/24", "fd00:10:246::/64"]);
    conflist["name"] = "point-to-point".into();
    conflist["plugins"][0] = json!({"type": "ptp", "ipam": conflist["plugins"][0]["ipam"]});
    let _conflist = lab.swap_conflist(&conflist)?;
    let scene = gated(lab, "dad", &[PATIENT_GATE, "--gate-subscribers=fw"])?;
    let subscriber = scene.daemon.acknowledging("fw")?;
    for pod in ["first", "second"] {
        subscriber.signal(libc::SIGSTOP)?;
        scene.create(PodSpec::new(pod))?;
        starts_only_after(&scene, pod, || subscriber.signal(libc::SIGCONT))?;
    }
    Ok(())
}

pub fn not_a_pod_that_was_force_deleted_before_its_call(lab: &Lab) -> Result<()> {
    let cni = lab.scripted_cni()?;
    let scene = gated(lab, "forced", &[PATIENT_GATE])?;
    cni.pause("forced", lab::Step::AfterAddress, "")?;
    scene.create(PodSpec::new("forced"))?;
    cni.wait_paused("forced", lab::Step::AfterAddress)?;
    scene.delete("forced")?;
    scene.catch_up()?;
    cni.resume("forced", lab::Step::AfterAddress)?;
    scene.expect_gate_outcome("forced", "ended")
}
