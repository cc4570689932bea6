//! The gate on real runtimes. A lab takes long to start, so each test tells several stories on one.
//!
//! Stories about holding give the runtime and the gate long timeouts, so that none depends on speed.

mod dataplanes;
mod failing_open;
mod holding;
mod registering;
mod taint;

use anyhow::{Result, ensure};
use lab::{Containerd, Daemon, DaemonSpec, Lab, Options, PodSpec, wait_for, wait_until};

use crate::scene::Scene;

const PATIENT_RUNTIME: &str = "60s";
const PATIENT_GATE: &str = "--gate-timeout=40s";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn on_containerd_2() -> Result<()> {
    every_story(&mut lab_with(Containerd::V2)?)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_on_containerd_1_7() -> Result<()> {
    let mut lab = lab_with(Containerd::V1_7)?;
    without_nri(&lab)?;
    every_story(&mut lab)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_runtime_without_nri_is_named_and_pods_are_still_published() -> Result<()> {
    without_nri(Lab::shared()?)
}

fn without_nri(lab: &Lab) -> Result<()> {
    let flags = ["--gate=on", "--nri-socket=/run/nri/absent.sock"];
    let scene = Scene::on(lab, "no-nri", DaemonSpec::new(&flags))?;
    let cure = "containerd 1.7 with `disable = false`";
    scene.daemon.wait_problem(cure)?;
    let check = scene.daemon.command(&["check"]).args(flags).output()?;
    assert_eq!(check.status.code(), Some(1));
    assert!(String::from_utf8(check.stdout)?.contains(cure));

    scene.start(PodSpec::new("web").held())?;
    scene.expect_passage("web", "not-gated")?;
    assert_eq!(
        scene.daemon.metric("gate", &[("state", "disconnected")])?,
        1.0
    );
    Ok(())
}

fn every_story(lab: &mut Lab) -> Result<()> {
    lab.enable_nri(PATIENT_RUNTIME)?;
    holding::until_a_stalled_apiserver_has_the_ip(lab)?;
    holding::until_each_subscriber_of_the_name_has_acknowledged(lab)?;
    holding::not_what_cannot_be_waited_for(lab)?;
    holding::without_bpf_and_after_set_up(lab)?;
    registering::waits_while_a_pod_is_stopping(lab)?;
    registering::again_after_the_runtime_restarts(lab)?;
    lab.enable_nri("2s")?;
    failing_open::on_a_dead_subscriber(lab)?;
    failing_open::on_a_hung_or_killed_daemon(lab)?;
    // Last, since containerd 2.1 cannot start again once a plugin has refused a sandbox.
    holding::and_taking_back_what_a_later_plugin_refuses(lab)
}

fn lab_with(containerd: Containerd) -> Result<Lab> {
    Lab::start(Options {
        containerd,
        ..Options::default()
    })
}

/// A scene whose gate is holding.
fn gated<'a>(lab: &'a Lab, topic: &str, flags: &[&str]) -> Result<Scene<'a>> {
    let spec = DaemonSpec::new(&[&["--gate=on"], flags].concat());
    let scene = Scene::on(lab, topic, spec)?;
    wait_gate(&scene.daemon, "holding")?;
    Ok(scene)
}

fn wait_gate(daemon: &Daemon, state: &str) -> Result<()> {
    wait_until(&format!("the gate to be {state}"), || {
        let status = daemon.json(&["status"])?;
        ensure!(status["gate"] == state, "{status}");
        Ok(true)
    })
}

impl Scene<'_> {
    fn expect_passage(&self, pod: &str, expected: &str) -> Result<()> {
        let start = wait_for("the pod to come through the gate", || {
            Ok(self.explain(pod)?.pop().filter(|it| it["gate"] != ""))
        })?;
        ensure!(start["gate"] == expected, "not {expected}: {start:#}");
        Ok(())
    }

    fn wait_held(&self, pod: &str) -> Result<()> {
        wait_until("the pod to be at the gate", || {
            let start = self.explain(pod)?.pop().unwrap_or_default();
            Ok(start["steps"].to_string().contains("asks the gate"))
        })
    }
}
