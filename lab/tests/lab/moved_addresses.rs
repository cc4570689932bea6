//! A runtime class that takes the addresses off `eth0` after its first program, and before the
//! runtime reports the sandbox. gVisor does that.

use anyhow::{Result, ensure};
use lab::{DaemonSpec, Lab, Options, Pod, PodSpec, Record, Rules, wait_until};
use serde_json::json;

use crate::installs::tests;
use crate::scene::Scene;

tests! {
    a_class_that_moves_its_addresses_costs_no_pod_its_early_ip: all_stories(2),
    full_matrix_twenty_pods_that_move_their_addresses_among_twenty_others: all_stories(20),
}

const CLASS: &str = "moving";
/// Each sandbox leaves a file here once its addresses have gone, and waits until that is deleted.
const MOVED: &str = "/run/moved";

fn all_stories(count: usize) -> Result<()> {
    let lab = &Lab::start(Options::default())?;
    lab.run(&["mkdir", MOVED])?;
    lab.add_runtime_class(
        CLASS,
        &format!(
            r#"case " $* " in *" start "*) ;; *) exec runc "$@" ;; esac
            runc "$@" || exit
            for id; do :; done
            cd /run/containerd/io.containerd.runtime.v2.task/k8s.io/$id
            grep -q 'container-type":"sandbox' config.json || exit 0
            pid=$(cat init.pid)
            while grep -q runc /proc/$pid/comm; do sleep 0.05; done
            nsenter --target $pid --net ip address flush dev eth0
            touch {MOVED}/$id
            while [ -e {MOVED}/$id ]; do sleep 0.5; done"#
        ),
    )?;

    let _rules = Rules::in_webhook(lab)?;

    let mut scene = Scene::on(lab, "moved", DaemonSpec::new(&[]))?;
    a_deleted_pod_changes_nothing(&scene)?;
    let names = start_until_moved(&scene, "first", count)?;
    let_go_and_judge(&scene, &names)?;

    // The new daemon finds some that run, and some whose IPs are nowhere to be seen.
    let starting = start_until_moved(&scene, "second", 1)?;
    scene.crash_daemon()?;
    scene.catch_up()?;
    let_go_and_judge(&scene, &[names, starting].concat())?;
    drop(scene);

    let gated = DaemonSpec::new(&["--gate=on", "--gate-timeout=20s"]);
    let scene = Scene::on(lab, "gated", gated)?;
    scene.daemon.wait_gate("holding")?;
    let names = start_until_moved(&scene, "third", count)?;
    let_go_and_judge(&scene, &names)
}

fn of_class(name: &str) -> PodSpec {
    PodSpec::new(name).spec(json!({"runtimeClassName": CLASS}))
}

/// Starts so many pods of the class, and as many usual ones. All stay in a hook.
fn start_until_moved(scene: &Scene, round: &str, count: usize) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for n in 0..count {
        let moving = of_class(&format!("{round}-moving-{n}"));
        for spec in [moving, PodSpec::new(&format!("{round}-usual-{n}"))] {
            let pod = scene.create(spec.post_start("sleep 3600"))?;
            names.push(pod.name().to_owned());
        }
    }
    wait_moved(scene, count)?;
    for name in &names {
        scene.wait_first(name, "show an IP", Pod::has_ip)?;
    }
    Ok(names)
}

/// Returns once the daemon has dealt with the addresses' going.
fn wait_moved(scene: &Scene, count: usize) -> Result<()> {
    wait_until("the addresses to be moved", || {
        Ok(scene.lab.run(&["ls", MOVED])?.lines().count() == count)
    })?;
    scene.catch_up()
}

fn let_go(scene: &Scene) -> Result<()> {
    scene.lab.run(&["find", MOVED, "-type", "f", "-delete"])?;
    Ok(())
}

fn let_go_and_judge(scene: &Scene, names: &[String]) -> Result<()> {
    let_go(scene)?;
    for name in names {
        let ips = scene.wait_record(name, Record::is_confirmed)?.ips();
        let seen = scene.own_view(name)?.ips;
        ensure!(ips.len() == 2 && seen.is_empty() == name.contains("moving"));
        let published = scene.wait_latest(name, "show its IPs", |pod| pod.ips() == ips)?;
        ensure!(published.pod.phase() == "Pending", "{name} was late");
        ensure!(scene.events("remove", name).is_empty(), "{name} had a gap");
        scene.status_kept(name, Pod::has_ip)?;
    }
    is_healthy(scene)
}

fn a_deleted_pod_changes_nothing(scene: &Scene) -> Result<()> {
    scene.create(of_class("deleted"))?;
    wait_moved(scene, 1)?;
    scene.delete("deleted")?;
    scene.catch_up()?;
    let_go(scene)?;
    scene.wait_no_record("deleted")?;
    scene.start(PodSpec::new("after"))?;
    ensure!(!scene.events("upsert", "after")[0].is_confirmed());
    is_healthy(scene)
}

fn is_healthy(scene: &Scene) -> Result<()> {
    let status = scene.daemon.json(&["status"])?;
    ensure!(status["problems"] == json!([]), "{status:#}");
    Ok(())
}
