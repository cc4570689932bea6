//! Pods that get past the gate during an outage leave a record once it is over.

use anyhow::Result;
use lab::{DaemonSpec, Lab, Options, Pod, PodSpec, Service, Step, wait_until};

use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_pod_gets_one_event_and_one_count() -> Result<()> {
    let lab = &Lab::start(Options::default())?;
    let cni = lab.scripted_cni()?;
    let mut scene = Scene::on(
        lab,
        "outage",
        DaemonSpec::new(&["--gate=on", "--gate-timeout=1s"]),
    )?;
    scene.daemon.wait_gate("holding")?;
    let events = |scene: &Scene, reason: &str| {
        let events = lab
            .api()
            .list(&scene.path(&format!("events?fieldSelector=reason%3D{reason}")))?;
        anyhow::Ok(events.len())
    };
    let count = |scene: &Scene, cause| {
        scene
            .daemon
            .metric("gate_releases_total", &[("cause", cause)])
    };

    cni.pause("stranded", Step::BeforeAddress, "")?;
    scene.create(PodSpec::new("stranded"))?;
    wait_until("its sandbox", || Ok(scene.explain("stranded")?.len() == 1))?;
    lab.signal_service(Service::Apiserver, libc::SIGKILL)?;
    cni.go_on("stranded", Step::BeforeAddress, "")?;
    scene.wait_metric("gate_releases_total", &[("cause", "timed-out")], 1)?;
    lab.restart_service(Service::Apiserver)?;
    wait_until("its Event", || Ok(events(&scene, "GateTimedOut")? == 1))?;
    let has_receipt =
        |scene: &Scene, pod| wait_until("a receipt", || Ok(!scene.get(pod)?.receipt().is_empty()));
    has_receipt(&scene, "stranded")?;

    scene.daemon.stop()?;
    let opted_out = PodSpec::new("opted-out").annotation("podip-observer/publish", "false");
    for pod in [PodSpec::new("first"), PodSpec::new("second"), opted_out] {
        scene.create(pod)?;
    }
    for pod in ["first", "second", "opted-out"] {
        wait_until("it to run", || Ok(Pod::is_running(&scene.get(pod)?)))?;
    }
    scene.restart_daemon()?;
    wait_until("their Events", || Ok(events(&scene, "PodNotGated")? == 2))?;
    assert_eq!(count(&scene, "not-gated")?, 2.0);
    assert!(
        scene
            .daemon
            .metric("gate_last_miss_timestamp_seconds", &[])?
            > 0.0
    );
    assert_eq!(scene.daemon.log().matches("not gated").count(), 2);
    has_receipt(&scene, "first")?;
    has_receipt(&scene, "second")?;

    scene.daemon.stop()?;
    scene.restart_daemon()?;
    scene.wait_metric("starts_total", &[("verdict", "unknown")], 4)?;
    assert_eq!(count(&scene, "not-gated")?, 0.0);
    assert_eq!(events(&scene, "PodNotGated")?, 2);
    Ok(())
}
