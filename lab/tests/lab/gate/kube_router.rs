//! The evidence of each kube-router that the lab has, in each firewall that it can write to.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::engines::{Engine, Iptables, Trial};
use lab::{
    DAEMON_ROLE, Daemon, DaemonSpec, Families, Lab, Options, Pod, PodSpec, ScriptedCni, Step,
    wait_until,
};
use serde_json::json;
use tools::chart::items;

use super::STRICT_UNDER_KUBE_ROUTER;
use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_an_old_one() -> Result<()> {
    stories(Engine::KubeRouter, Iptables::Legacy, Families::V4)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_newest_on_iptables() -> Result<()> {
    stories(Engine::NewestKubeRouter, Iptables::Nft, Families::default())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_newest_on_nftables() -> Result<()> {
    stories(
        Engine::KubeRouterOnNftables,
        Iptables::Nft,
        Families::default(),
    )
}

fn stories(engine: Engine, iptables: Iptables, families: Families) -> Result<()> {
    let lab = &Lab::start(Options {
        families,
        ..Options::default()
    })?;
    let cni = lab.scripted_cni()?;
    let mut processes = engine.start_with(lab, iptables)?;
    let trial = Trial::set_up(lab, lab)?;
    it_is_found_and_another_engine_is_a_problem(lab)?;

    let flags = [&STRICT_UNDER_KUBE_ROUTER[..], &[super::PATIENT_GATE]].concat();
    let mut scene = Scene::on(lab, "evidence", DaemonSpec::new(&flags))?;
    scene.daemon.wait_gate("holding")?;
    clients_of_any_size_are_policed(lab, &scene.daemon, &trial)?;
    the_same_ip_is_in_force_in_the_next_sandbox(&scene, &cni)?;
    a_hold_outlasts_the_daemon(lab, &mut scene)?;
    the_right_to_list_policies_is_needed(&scene)?;

    processes[0].kill()?;
    scene
        .daemon
        .wait_problem("kube-router shows no sign of life")?;
    let _engine = engine.start_with(lab, iptables)?;
    wait_problem_gone(&scene, "sign of life")
}

fn it_is_found_and_another_engine_is_a_problem(lab: &Lab) -> Result<()> {
    let daemon = Daemon::start(lab, &[])?;
    let found = &daemon.json(&["status"])?["found"]["engine"];
    ensure!(found["value"] == "kube-router", "{found}");
    ensure!(
        found["how"].to_string().contains("gate.engine=kube-router"),
        "{found}"
    );
    drop(daemon);
    let daemon = Daemon::start(lab, &["--gate=on", "--gate-engine=kube-network-policies"])?;
    daemon
        .wait_problem("so set gate.engine=kube-router")
        .map(drop)
}

/// kube-router and iptables cut the comments that name pods and policies.
fn clients_of_any_size_are_policed(lab: &Lab, daemon: &Daemon, trial: &Trial) -> Result<()> {
    for last in ["1", "2"] {
        let clients = json!({"matchLabels": {"role": "client"}});
        let spec =
            json!({"podSelector": clients, "ingress": [{"from": [{"podSelector": clients}]}]});
        let name = "p".repeat(252) + last;
        (lab.api()).create_network_policy(&trial.pods.name, &name, spec)?;
    }
    let labelled = (0..300).fold(trial.client("labelled"), |pod, n| {
        pod.label(&format!("l{n}"), "x")
    });
    // Kubelet cannot make the log's folder for a longer name.
    let named = [1, 195, 205].map(|length| trial.client(&"n".repeat(length)));
    for spec in named.into_iter().chain([labelled]) {
        let pod = trial.pods.create(spec)?;
        let name = pod.name();
        trial.pods.wait_first(name, "run", Pod::is_running)?;
        ensure!(trial.first_outcome(name)?.follows_policy(), "{name}");
        let starts = daemon.json(&["explain", name, "-n", &trial.pods.name])?;
        ensure!(starts[0]["gate"] == "in-force", "{starts:#}");
    }
    Ok(())
}

fn the_same_ip_is_in_force_in_the_next_sandbox(scene: &Scene, cni: &ScriptedCni) -> Result<()> {
    let ips = scene
        .lab
        .options()
        .families
        .pick(["10.244.3.7", "fd00:10:244::307"]);
    let ips = Vec::from_iter(ips.into_iter().map(String::from));
    cni.on(
        "again",
        Step::BeforeAddress,
        &ScriptedCni::handing_out(&ips),
    )?;
    scene.run(PodSpec::new("again"))?;
    // Then the engine has made its last sync for this pod.
    std::thread::sleep(Duration::from_secs(3));
    scene.kill_sandbox("again")?;
    wait_until(
        "the next sandbox",
        || Ok(scene.explain("again")?.len() == 2),
    )?;
    scene.expect_gate_outcome("again", "in-force")
}

/// The first daemon waits for a subscriber that never comes, while the engine does all its work.
fn a_hold_outlasts_the_daemon<'a>(lab: &'a Lab, scene: &mut Scene<'a>) -> Result<()> {
    let flags = [&STRICT_UNDER_KUBE_ROUTER[..], &[super::PATIENT_GATE]].concat();
    scene.daemon.stop()?;
    scene.daemon = Daemon::start(lab, &[&flags[..], &["--gate-subscribers=absent"]].concat())?;
    scene.daemon.wait_gate("holding")?;
    scene.create(PodSpec::new("outlasting"))?;
    scene.wait_held("outlasting")?;
    scene.wait_first("outlasting", "show an IP", Pod::has_ip)?;
    std::thread::sleep(Duration::from_secs(3));
    scene.daemon.kill()?;
    scene.daemon = Daemon::start(lab, &flags)?;
    scene.expect_gate_outcome("outlasting", "in-force")?;
    ensure!(
        scene.explain("outlasting")?.len() == 1,
        "it was refused first"
    );
    Ok(())
}

fn the_right_to_list_policies_is_needed(scene: &Scene) -> Result<()> {
    let api = scene.lab.api();
    let all = api.get(DAEMON_ROLE)?["rules"].take();
    let others = items(&all).filter(|it| !it.to_string().contains("networkpolicies"));
    api.patch(DAEMON_ROLE, &json!({"rules": Vec::from_iter(others)}))?;
    scene.create(PodSpec::new("unlisted"))?;
    scene.daemon.wait_problem("cannot list NetworkPolicies")?;
    scene.wait_held("unlisted")?;
    scene.delete("unlisted")?;
    scene.wait_no_record("unlisted")?;
    api.patch(DAEMON_ROLE, &json!({"rules": all}))?;
    wait_problem_gone(scene, "cannot list NetworkPolicies")
}

fn wait_problem_gone(scene: &Scene, words: &str) -> Result<()> {
    wait_until("the problem to go", || {
        Ok(!scene.daemon.json(&["status"])?["problems"]
            .to_string()
            .contains(words))
    })
}
