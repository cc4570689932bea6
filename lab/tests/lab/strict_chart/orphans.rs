//! Leaving a strict gate needs no working daemon, and an accident does not look like leaving.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::deploy::ABSENT_IMAGE;
use lab::engines::Engine;
use lab::{Lab, PodSpec, wait_until};
use serde_json::json;
use tools::chart::NAME;

use super::start_lab;
use super::tenancy::{DAEMONSET, Tenancy, Way};
use crate::gate::Joining::{self, DropIn, EditedList};
use crate::gate::cni_configuration;
use crate::installs::tests;

tests! {
    the_printed_step_and_a_narrowed_selector_open_the_gate: {
        let lab = &start_lab(DropIn)?;
        let tenancy = Tenancy::new(lab, "none", json!({}))?;
        healthy_daemon(&tenancy, Way::NarrowTheSelector)?;
        refused_uninstall_and_the_printed_step(&tenancy)
    },
    full_matrix_healthy_with_a_drop_in: under_kube_router(DropIn, healthy_daemons),
    full_matrix_healthy_with_an_edited_list: under_kube_router(EditedList, healthy_daemons),
    full_matrix_dead_with_a_drop_in: under_kube_router(DropIn, dead_daemons),
    full_matrix_dead_with_an_edited_list: under_kube_router(EditedList, dead_daemons),
    full_matrix_turning_it_down: under_kube_router(DropIn, turning_it_down),
    full_matrix_orphans_with_a_drop_in: under_kube_router(DropIn, orphans),
    full_matrix_orphans_with_an_edited_list: under_kube_router(EditedList, orphans),
    full_matrix_accidents_with_a_drop_in: under_kube_router(DropIn, accidents),
    full_matrix_accidents_with_an_edited_list: under_kube_router(EditedList, accidents),
}

const ORPHAN_TIMEOUT: Duration = Duration::from_secs(10);
const STEP: &str = "To let pods start without the gate, run: ";
const NO_POD: &str = "This node has no such pod";

fn under_kube_router(joining: Joining, story: fn(&Lab) -> Result<()>) -> Result<()> {
    let lab = &start_lab(joining)?;
    let _engine = Engine::KubeRouter.start(lab)?;
    story(lab)
}

fn with_short_timeout(lab: &Lab) -> Result<Tenancy<'_>> {
    Tenancy::new(
        lab,
        "kube-router",
        json!({"orphanTimeout": ORPHAN_TIMEOUT.as_secs()}),
    )
}

fn healthy_daemons(lab: &Lab) -> Result<()> {
    let tenancy = Tenancy::new(lab, "kube-router", json!({}))?;
    for way in [
        Way::Uninstall,
        Way::TurnOff,
        Way::RollBack,
        Way::NarrowTheSelector,
        Way::RollBackToANarrowSelector,
        Way::DeleteTheDaemonSet,
        Way::DeleteTheNamespace,
        Way::DeleteWithKustomize,
    ] {
        healthy_daemon(&tenancy, way)?;
        tenancy.clear()?;
    }
    Ok(())
}

fn healthy_daemon(tenancy: &Tenancy, way: Way) -> Result<()> {
    let before = cni_configuration(tenancy.lab)?;
    tenancy.install_for(way)?;
    ensure!(cni_configuration(tenancy.lab)? != before);
    let since = Instant::now();
    tenancy.remove(way)?;
    wait_until(&format!("the gate to leave after {way:?}"), || {
        Ok(cni_configuration(tenancy.lab)? == before)
    })?;
    tenancy.wait_started(&tenancy.create_pod()?, &format!("{way:?}"), since)
}

fn refused_uninstall_and_the_printed_step(tenancy: &Tenancy) -> Result<()> {
    tenancy.install_for(Way::Uninstall)?;
    tenancy.break_daemon()?;
    let pod = tenancy.create_pod()?;
    let step = tenancy.wait_refused(&pod, STEP)?;
    let failure = tenancy
        .remove(Way::Uninstall)
        .err()
        .context("Helm reports success")?;
    let failure = format!("{failure:#}");
    ensure!(
        failure.contains("would go on refusing") && failure.contains(&step),
        "{failure}"
    );

    let since = Instant::now();
    tenancy.lab.run(&["sh", "-c", &step])?;
    tenancy.wait_started(&pod, "the printed step", since)?;
    tenancy.remove(Way::Uninstall)?;
    tenancy.clear()?;
    tenancy.wait_started(&tenancy.create_pod()?, "the uninstall after it", since)
}

/// No timeout helps here. The last two ways leave a daemon's pod, so they need no further step.
fn dead_daemons(lab: &Lab) -> Result<()> {
    let tenancy = Tenancy::new(lab, "kube-router", json!({"orphanTimeout": "never"}))?;
    refused_uninstall_and_the_printed_step(&tenancy)?;
    tenancy.clear()?;
    for (way, leaves_no_pod) in [
        (Way::NarrowTheSelector, true),
        (Way::DeleteTheNamespace, true),
        (Way::DeleteWithKustomize, true),
        (Way::TurnOff, false),
        (Way::RollBack, false),
    ] {
        tenancy.install_for(way)?;
        tenancy.break_daemon()?;
        let pod = tenancy.create_pod()?;
        tenancy.wait_refused(&pod, STEP)?;
        let mut since = Instant::now();
        tenancy.remove(way)?;
        if leaves_no_pod {
            tenancy.wait_refused(&pod, NO_POD)?;
            since = Instant::now();
            tenancy.apply(json!({"gate": {"enabled": false}, "image": {"tag": "absent"}}))?;
        }
        ensure!(
            tenancy
                .kubectl(&["exec", DAEMONSET, "--", NAME, "status"])
                .is_err()
        );
        tenancy.wait_started(&pod, &format!("{way:?}, dead daemon"), since)?;
        tenancy.clear()?;
    }
    uninstall_while_the_node_is_down(&tenancy)?;
    let pod = tenancy.create_pod()?;
    tenancy.wait_refused(&pod, NO_POD)?;
    let since = Instant::now();
    tenancy.apply(json!({"gate": {"enabled": false}}))?;
    tenancy.wait_started(&pod, "a node that was down", since)
}

/// The backstop goes at once, so the strict daemon must not wait for it until it is replaced.
fn turning_it_down(lab: &Lab) -> Result<()> {
    let tenancy = Tenancy::new(lab, "kube-router", json!({}))?;
    let before = cni_configuration(lab)?;
    tenancy.install_for(Way::TurnOff)?;
    let since = Instant::now();
    tenancy.apply(json!({"gate": {"strict": false}, "updateStrategy": {"type": "OnDelete"}}))?;
    wait_until(
        "the gate to leave",
        || Ok(cni_configuration(lab)? == before),
    )?;
    tenancy.wait_started(&tenancy.create_pod()?, "a daemon that stays", since)?;
    tenancy.clear()?;

    tenancy.install_for(Way::TurnOff)?;
    tenancy.break_daemon()?;
    let pod = tenancy.create_pod()?;
    tenancy.wait_refused(&pod, STEP)?;
    let since = Instant::now();
    tenancy.apply(json!({"gate": {"strict": false}, "image": {"tag": "absent"}}))?;
    tenancy.wait_started(&pod, "a dead daemon", since)
}

/// The hook would run on another node, and this lab has one.
fn uninstall_while_the_node_is_down(tenancy: &Tenancy) -> Result<()> {
    tenancy.install_for(Way::Uninstall)?;
    (tenancy.lab).reboot(|| {
        tenancy.helm(&["uninstall", NAME, "--no-hooks"])?;
        wait_until("the daemon's pod to be deleted", || {
            let deleted =
                "--output=jsonpath={.items[?(@.metadata.deletionTimestamp)].metadata.name}";
            let selector = "--selector=app.kubernetes.io/name=podip-observer";
            Ok(!tenancy
                .kubectl(&["get", "pods", selector, deleted])?
                .is_empty())
        })
    })
}

/// A tenant's pod that looks like the daemon's in all but its namespace.
fn impostor(tenancy: &Tenancy, gate: &str) -> Result<()> {
    let pod = (PodSpec::new(&format!("impostor-{}", tenancy.tenant.names().len())).host_network())
        .label("app.kubernetes.io/name", "podip-observer")
        .label("io.kubernetes.pod.namespace", super::tenancy::NAMESPACE)
        .label("podip-observer/gate", gate);
    tenancy.tenant.run(pod).map(drop)
}

fn orphans(lab: &Lab) -> Result<()> {
    let tenancy = with_short_timeout(lab)?;
    let opens_by_itself = |case: &str| {
        let pod = tenancy.create_pod()?;
        tenancy.wait_refused(&pod, NO_POD)?;
        tenancy.wait_started(&pod, &format!("{case}, orphaned"), Instant::now())?;
        tenancy.clear()
    };
    for way in [
        Way::NarrowTheSelector,
        Way::DeleteTheNamespace,
        Way::DeleteWithKustomize,
    ] {
        tenancy.install_for(way)?;
        impostor(&tenancy, "strict")?;
        tenancy.break_daemon()?;
        tenancy.remove(way)?;
        opens_by_itself(&format!("{way:?}"))?;
    }
    uninstall_while_the_node_is_down(&tenancy)?;
    opens_by_itself("a node that was down")
}

fn accidents(lab: &Lab) -> Result<()> {
    let tenancy = with_short_timeout(lab)?;
    let holds = |words: &str| {
        let pod = tenancy.create_pod()?;
        tenancy.wait_refused(&pod, words)?;
        // Kubelet collects a stopped sandbox within a minute.
        sleep(Duration::from_secs(60) + 3 * ORPHAN_TIMEOUT);
        tenancy.wait_refused(&pod, words).map(drop)
    };
    tenancy.install_for(Way::Uninstall)?;
    impostor(&tenancy, "off")?;
    tenancy.break_daemon()?;
    holds(STEP).context("a daemon that crashes")?;
    tenancy.kubectl(&["set", "image", DAEMONSET, &format!("{NAME}={ABSENT_IMAGE}")])?;
    lab.reboot(|| Ok(()))?;
    holds(STEP).context("no image, and a power cut")?;
    tenancy.clear()?;

    // As after a graceful reboot, while the DaemonSet backs off.
    let _engine = Engine::KubeRouter.start(lab)?;
    tenancy.apply(json!({"gate": {"orphanTimeout": "20m"}}))?;
    tenancy.wait_rollout()?;
    let quota = ["create", "quota", "no-pods", "--hard=pods=0"];
    tenancy.kubectl(&quota)?;
    tenancy.kubectl(&[
        "delete",
        "pods",
        "--selector=app.kubernetes.io/name=podip-observer",
    ])?;
    holds(NO_POD).context("a pod that is rejected")?;
    tenancy.kubectl(&["delete", "quota", "no-pods"])?;
    tenancy.kubectl(&["rollout", "restart", DAEMONSET])?;
    tenancy.wait_rollout()?;
    ensure!(
        !lab.run(&["ls", "/run/podip-observer-gate"])?
            .contains("first-miss")
    );
    tenancy.wait_started(
        &tenancy.create_pod()?,
        "the daemon's return",
        Instant::now(),
    )
}
