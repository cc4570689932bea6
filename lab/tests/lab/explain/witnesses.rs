//! A start is not called early where the probe or the runtime's clock is misled about the app.

use anyhow::{Result, ensure};
use lab::{BUSYBOX_IMAGE, DaemonSpec, Guest, Kernel, Lab, Options, PodSpec, Step};
use serde_json::json;

use crate::scene::Scene;

/// It ends once the pause program runs, so the app's mount namespace gets the inode of its own.
const HELPER: &str = "(unshare --mount nsenter --net=$CNI_NETNS sleep 30 & helper=$!
    sleep 0.02
    until [ $(ip netns pids ${CNI_NETNS##*/} | wc -l) != 1 ]; do :; done
    kill $helper) > /dev/null 2>&1 &
    sleep 0.05";

/// The first container starts while the daemon is frozen, and the second after the IP is published.
fn publish_between_two_containers(
    scene: &Scene,
    pod: &str,
    meanwhile: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut spec = PodSpec::new(pod).held();
    let second = json!({"name": "second", "image": BUSYBOX_IMAGE, "command": ["sleep", "600"]});
    spec.0["spec"]["containers"] = json!([spec.0["spec"]["containers"][0], second]);
    scene.daemon.signal(libc::SIGSTOP)?;
    let own = scene.create(spec).and_then(|_| scene.own_view(pod));
    let own = meanwhile()
        .and(scene.daemon.signal(libc::SIGCONT))
        .and(own)?;
    scene.wait_first(pod, "show its IPs", |it| it.ips() == own.ips)?;
    scene.release(pod)
}

fn expect_not_early(scene: &Scene, pod: &str) -> Result<()> {
    let start = scene.wait_verdict(pod)?;
    tools::progress(format_args!(
        "{pod}: {} {}",
        start["verdict"], start["cause"]
    ));
    ensure!(start["verdict"] != "early", "{start:#}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_second_container_is_not_taken_for_the_app_after_a_plugins_helper() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("helper", &[])?;
    let pods = ["web-1", "web-2", "web-3"];
    for pod in pods {
        cni.on(pod, Step::AfterAddress, HELPER)?;
        publish_between_two_containers(&scene, pod, || Ok(()))?;
    }
    pods.iter()
        .try_for_each(|pod| expect_not_early(&scene, pod))
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_a_step_of_the_clock_makes_no_start_early() -> Result<()> {
    // A guest has a clock of its own.
    let lab = Lab::start(Options::in_guest(Guest {
        kernel: Kernel::V5_10,
        ..Guest::default()
    }))?;
    let step_clock = |seconds: i32| {
        let set = format!("date --set=@$(($(date +%s) + {seconds}))");
        lab.run(&["sh", "-c", &set]).map(drop)
    };
    let mut scene = Scene::on(&lab, "clock", DaemonSpec::new(&[]))?;

    scene.daemon.kill()?;
    step_clock(600)?;
    scene.create(PodSpec::new("older").held())?;
    scene.own_view("older")?;
    step_clock(-600)?;
    scene.restart_daemon()?;
    expect_not_early(&scene, "older")?;

    step_clock(600)?;
    publish_between_two_containers(&scene, "watched", || step_clock(-600))?;
    let start = scene.wait_verdict("watched")?;
    ensure!(
        start["verdict"] == "unknown" && start["cause"] == "clock",
        "{start:#}"
    );

    scene.create(PodSpec::new("later").held())?;
    let start = scene.wait_verdict("later")?;
    ensure!(start["cause"] != "clock", "{start:#}");
    Ok(())
}
