//! Installers that rewrite the CNI's directory under a strict gate.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lab::engines::Engine;
use lab::{CONFLIST, DaemonSpec, Families, Lab, Options, wait_until};
use serde_json::{Value, json};
use tools::progress;

use super::Joining::{self, DropIn, EditedList};
use super::STRICT_UNDER_KUBE_ROUTER;
use super::refusing::{has_run, strict, tracing};
use crate::installs::tests;
use crate::scene::Scene;

tests! {
    full_matrix_wipes_with_a_drop_in: wipes_and_a_new_name(DropIn),
    full_matrix_wipes_with_an_edited_list: wipes_and_a_new_name(EditedList),
    full_matrix_linkerd_with_a_drop_in: an_installer_that_wants_the_last_place(DropIn),
    full_matrix_linkerd_with_an_edited_list: an_installer_that_wants_the_last_place(EditedList),
}

const WIPES: usize = 20;

/// The engine is frozen, so a pod that runs has got past the gate.
fn wipes_and_a_new_name(joining: Joining) -> Result<()> {
    let lab = &joining.start_lab(Options {
        families: Families::V4,
        ..Options::default()
    })?;
    let engine = Engine::KubeRouter.start(lab)?;
    let scene = strict(
        lab,
        joining,
        &["--gate-engine=kube-router", "--gate-timeout=3s"],
    )?;
    scene.gates_the_next_pod()?;
    engine[0].signal(libc::SIGSTOP)?;
    let template = lab.read_file(CONFLIST)?;
    let install = |script: &str, list: &str| {
        lab.write_file("/run/template", 0o644, list)?;
        lab.run(&[
            "sh",
            "-c",
            &format!("{script}; cp /run/template {CONFLIST}"),
        ])
    };

    let names = Vec::from_iter((0..WIPES).map(|n| format!("held-{n}")));
    for (name, script) in names.iter().zip(
        ["rm -rf /etc/cni/net.d/*", "rm -rf /etc/cni/net.d/*", "true"]
            .iter()
            .cycle(),
    ) {
        scene.create(tracing(name))?;
        scene.wait_held(name)?;
        install(script, &template)?;
    }
    (names.iter()).try_for_each(|name| scene.wait_event(name, "FailedCreatePodSandBox"))?;
    scene.daemon.wait_gate("holding")?;
    let got_out = names.iter().filter(|it| has_run(lab, it)).count();
    ensure!(got_out == 0, "{got_out} got out");

    // Twenty pods are being tried again and again meanwhile.
    for round in 0..5 {
        let name = format!("renamed-{round}");
        install("true", &template.replace("\"lab\"", &format!("{name:?}")))?;
        if joining == DropIn {
            let drop_in = format!("/etc/cni/net.d/{name}");
            wait_until("the drop-in", || {
                lab.run(&["ls", &drop_in]).map(|it| it.contains("zz-"))
            })?;
            let times = lab.run(&["stat", "--format=%.6Y", CONFLIST, &drop_in])?;
            let times: Vec<f64> = times.lines().flat_map(str::parse).collect();
            progress(format_args!(
                "a renamed network had its drop-in after {:.0} ms",
                (times[1] - times[0]) * 1e3
            ));
        }
        sleep(Duration::from_secs(3));
    }
    let passed = || Vec::from_iter(names.iter().filter(|it| has_run(lab, it)));
    progress(format_args!(
        "{joining:?}: {} pods passed during 5 renames",
        passed().len()
    ));

    // That window is too short to hit, so a frozen daemon holds it open. A template's entry has none.
    if joining == DropIn {
        scene.daemon.signal(libc::SIGSTOP)?;
        install("true", &template.replace("\"lab\"", "\"unseen\""))?;
        wait_until("every pod to pass", || Ok(passed().len() == names.len()))?;
        scene.daemon.signal(libc::SIGCONT)?;
    }
    (passed().iter()).try_for_each(|name| scene.wait_event(name, "PodNotGated"))
}

fn an_installer_that_wants_the_last_place(joining: Joining) -> Result<()> {
    let lab = &joining.start_lab(Options::default())?;
    lab.run(&["cp", "/opt/cni/bin/tuning", "/opt/cni/bin/linkerd-cni"])?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let spec = DaemonSpec::new(&STRICT_UNDER_KUBE_ROUTER);
    for comes_first in [true, false] {
        lab.write_conflist(&lab.default_conflist())?;
        let start = || Scene::on(lab, "linkerd", spec.clone());
        let early = (!comes_first).then(start).transpose()?;
        early.iter().try_for_each(Scene::gates_the_next_pod)?;
        let (mut scene, writes) = beside_linkerd(lab, || {
            let mut scene = early.map_or_else(start, Ok)?;
            scene.gates_the_next_pod()?;
            scene.crash_daemon()?;
            scene.gates_the_next_pod()?;
            ensure!(scene.daemon.http("/readyz")?.0 == 200);
            Ok(scene)
        })?;
        ensure!(writes <= 2, "the installer wrote {writes} times");
        let ((), writes) = beside_linkerd(lab, || scene.gates_the_next_pod())?;
        ensure!(
            writes == 0,
            "after a restart, the installer wrote {writes} times"
        );

        rewrite_plugins(lab, |plugins| {
            plugins.retain(|it| it["type"] != "linkerd-cni")
        })?;
        scene.gates_the_next_pod()?;
        scene.empty()?;
        scene.daemon.stop()?;
        tools::run(&mut scene.daemon.command(&["cleanup", "--only-gate"]))?;
        let left: Value = serde_json::from_str(&lab.read_file(CONFLIST)?)?;
        ensure!(left == lab.default_conflist(), "{left}");
    }
    Ok(())
}

/// Keeps its entry last while `job` runs, as Linkerd's installer does. Also returns how often it wrote.
fn beside_linkerd<T>(lab: &Lab, job: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    let is_over = AtomicBool::new(false);
    let move_to_the_end = || {
        rewrite_plugins(lab, |plugins| {
            plugins.retain(|it| it["type"] != "linkerd-cni");
            plugins.push(json!({"type": "linkerd-cni"}));
        })
    };
    let mut writes = usize::from(move_to_the_end()?);
    thread::scope(|scope| {
        let installer = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                writes += usize::from(move_to_the_end()?);
                sleep(Duration::from_millis(50));
            }
            anyhow::Ok(writes)
        });
        let outcome = job();
        is_over.store(true, Ordering::Relaxed);
        let writes = installer
            .join()
            .map_err(|_| anyhow!("the installer panicked"))?;
        Ok((outcome?, writes?))
    })
}

/// Says whether the list has changed.
fn rewrite_plugins(lab: &Lab, change: impl FnOnce(&mut Vec<Value>)) -> Result<bool> {
    let before: Value = serde_json::from_str(&lab.read_file(CONFLIST)?)?;
    let mut list = before.clone();
    change(list["plugins"].as_array_mut().context("no plugins")?);
    if list != before {
        lab.write_conflist(&list)?;
    }
    Ok(list != before)
}
