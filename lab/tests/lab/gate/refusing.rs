//! What a strict gate refuses, and what it says. Each pod's first action leaves a file on the node.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use lab::{DaemonSpec, Lab, Namespace, Options, Pod, PodSpec, wait_until};
use serde_json::json;
use tools::progress;

use super::{Joining, PATIENT_GATE, cni_configuration};
use crate::scene::Scene;

const TRACES: &str = "/run/pods-that-ran";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_a_drop_in() -> Result<()> {
    stories(Joining::DropIn, 10)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_with_100_restarts() -> Result<()> {
    stories(Joining::DropIn, 100)?;
    stories(Joining::EditedList, 100)
}

fn stories(joining: Joining, restarts: usize) -> Result<()> {
    let lab = &joining.start_lab(Options::default())?;
    a_directory_in_memory_is_a_problem(lab)?;
    one_pods_trouble_is_its_own(lab, joining)?;
    only_included_namespaces_are_published_held_and_refused(lab, joining)?;
    no_sandbox_gets_past_a_daemon_that_restarts(lab, joining, restarts)?;
    a_node_that_missed_the_uninstall_says_how_to_mend_it(lab, joining)
}

pub(super) fn tracing(name: &str) -> PodSpec {
    let volume =
        json!({"name": "traces", "hostPath": {"path": TRACES, "type": "DirectoryOrCreate"}});
    (PodSpec::new(name).first_runs(&format!("touch /traces/{name}")))
        .container(json!({"volumeMounts": [{"name": "traces", "mountPath": "/traces"}]}))
        .spec(json!({"volumes": [volume]}))
}

pub(super) fn has_run(lab: &Lab, pod: &str) -> bool {
    lab.read_file(format!("{TRACES}/{pod}")).is_ok()
}

pub(super) fn strict<'a>(lab: &'a Lab, joining: Joining, flags: &[&str]) -> Result<Scene<'a>> {
    lab.write_conflist(&lab.default_conflist())?;
    let scene = Scene::on(
        lab,
        "strict",
        DaemonSpec::new(&[&["--gate=strict"], flags].concat()),
    )?;
    if joining == Joining::EditedList {
        lab.add_printed_entry(&scene.daemon.wait_problem("would not outlive a reboot")?)?;
        wait_until("the daemon to be ready", || {
            Ok(scene.daemon.http("/readyz")?.0 == 200)
        })?;
    }
    scene.daemon.wait_gate("holding")?;
    Ok(scene)
}

fn a_directory_in_memory_is_a_problem(lab: &Lab) -> Result<()> {
    let list = lab.default_conflist().to_string();
    lab.write_file("/run/net.d/10-lab.conflist", 0o644, list)?;
    let overlay = "mkdir /run/upper /run/work /opt/overlay && mount -t overlay overlay /opt/overlay \
        -o lowerdir=/etc/cni/net.d,upperdir=/run/upper,workdir=/run/work";
    lab.run(&["sh", "-c", overlay])?;
    for (directory, is_required) in [
        ("/run/net.d/", "on"),
        ("/opt/overlay", "on"),
        ("/opt/overlay", "off"),
    ] {
        let mut check = lab.command(lab.daemon_binary()?);
        check.args([
            "check",
            "--gate=strict",
            "--cni-conf-dir",
            directory,
            "--output=json",
        ]);
        let output = check
            .args(["--gate-require-persistence", is_required])
            .output()?;
        let findings: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        let mut findings = tools::chart::items(&findings);
        let found = findings.find(|it| it.to_string().contains("would not outlive a reboot"));
        let found = found.context(directory)?.to_string();
        assert_eq!(found.contains("\"fail\""), is_required == "on", "{found}");
    }
    lab.run(&["umount", "/opt/overlay"]).map(drop)
}

fn only_included_namespaces_are_published_held_and_refused(
    lab: &Lab,
    joining: Joining,
) -> Result<()> {
    let flags = [
        "--include-namespaces=Strict-*, other-*",
        "--gate-strict-namespaces=strict-*,waiting-*",
        "--gate-timeout=3s",
    ];
    let mut scene = strict(lab, joining, &flags)?;
    let waiting = lab.namespace("waiting")?;
    waiting.run(PodSpec::new("beside"))?;
    scene.create(PodSpec::new("included").held())?;
    scene.wait_early("included")?;
    assert_eq!(waiting.daemon_writes("beside")?.len(), 0);
    let explained = scene
        .daemon
        .json(&["explain", "beside", "-n", &waiting.name])?;
    assert_eq!(explained[0]["gate"], "opted-out");

    scene.daemon.kill()?;
    scene.create(tracing("unanswered"))?;
    waiting.run(PodSpec::new("alone"))?;
    lab.namespace("other")?.run(PodSpec::new("not-strict"))?;
    scene.wait_event("unanswered", "FailedCreatePodSandBox")?;
    assert!(!has_run(lab, "unanswered"));
    Ok(())
}

fn one_pods_trouble_is_its_own(lab: &Lab, joining: Joining) -> Result<()> {
    let unless =
        "object.metadata.name != 'denied' || request.userInfo.username.startsWith('system:node:')";
    lab.deny_status_writes("not-this-pod", unless)?;
    let unscheduled = PodSpec::new("denied").spec(json!({"schedulerName": "nobody"}));
    lab.api()
        .create("/api/v1/namespaces/default/pods", &unscheduled.0)?;
    wait_until("the policy to apply", || {
        Ok(lab
            .api()
            .patch("/api/v1/namespaces/default/pods/denied/status", &json!({}))
            .is_err())
    })?;
    let scene = strict(
        lab,
        joining,
        &[
            "--gate-subscribers=fw",
            "--gate-timeout=3s",
            "--publish=auto,annotation",
        ],
    )?;
    let subscriber = scene.daemon.acknowledging("fw")?;
    scene.create(tracing("denied"))?;
    scene.run(tracing("opted-out").annotation("podip-observer/publish", "false"))?;
    scene.expect_gate_outcome("opted-out", "in-force")?;
    scene.wait_event(
        "denied",
        "the apiserver to accept the write; podip-observer explain",
    )?;
    scene.delete("denied")?;

    subscriber.signal(libc::SIGSTOP)?;
    let graceful = json!({"terminationGracePeriodSeconds": 30});
    for spec in [tracing("forced"), tracing("deleted").spec(graceful)] {
        let pod = scene.create(spec)?;
        scene.wait_held(pod.name())?;
        scene.delete(pod.name())?;
    }

    // Kubelet tries again after 10 s, unless a change to the pod's annotations hurries it.
    scene.create(tracing("patient").restart_policy("Never"))?;
    scene.wait_held("patient")?;
    let since = Instant::now();
    wait_until("a fourth sandbox", || {
        Ok(scene.explain("patient")?.len() >= 4)
    })?;
    assert!(
        since.elapsed() > Duration::from_secs(25),
        "{:?}",
        since.elapsed()
    );
    scene.wait_event("patient", "the subscriber fw; check that it runs")?;
    for pod in ["denied", "forced", "deleted", "patient"] {
        assert!(!has_run(lab, pod), "{pod} has run");
    }
    subscriber.signal(libc::SIGCONT)?;
    scene.wait_first("patient", "run", Pod::is_running)?;
    assert!(has_run(lab, "patient"));
    Ok(())
}

/// The subscriber never comes, so a strict pod that runs has got past the gate.
fn no_sandbox_gets_past_a_daemon_that_restarts(
    lab: &Lab,
    joining: Joining,
    restarts: usize,
) -> Result<()> {
    let lenient = lab.namespace("lenient")?;
    let flag = format!("--gate-lenient-namespaces={}", lenient.name);
    let mut scene = strict(
        lab,
        joining,
        &["--gate-subscribers=never", "--gate-timeout=1s", &flag],
    )?;
    let before = cni_configuration(lab)?;
    let is_over = AtomicBool::new(false);
    let starts = thread::scope(|scope| {
        let churn = scope.spawn(|| churn(&lenient, &is_over));
        let restarted = (0..restarts).try_for_each(|round| {
            scene.create(tracing(&format!("strict-{round}")))?;
            if let Some(old) = round.checked_sub(8) {
                scene.delete(&format!("strict-{old}"))?;
            }
            thread::sleep(Duration::from_millis(round as u64 % 7 * 100));
            scene
                .daemon
                .signal([libc::SIGKILL, libc::SIGTERM][round % 2])?;
            scene.daemon.wait()?;
            scene.restart_daemon()
        });
        is_over.store(true, Ordering::Relaxed);
        restarted.and(churn.join().map_err(|_| anyhow!("the churn panicked"))?)
    })?;
    let slowest = starts.iter().max().context("no lenient pod started")?;
    progress(format_args!(
        "{joining:?}: {} lenient pods started during {restarts} restarts, the slowest in {slowest:?}",
        starts.len()
    ));
    scene.wait_event(
        &format!("strict-{}", restarts - 1),
        "FailedCreatePodSandBox",
    )?;
    assert!(!lab.run(&["ls", TRACES])?.contains("strict-"));
    assert_eq!(cni_configuration(lab)?, before);
    Ok(())
}

/// Returns how long each pod took to start.
fn churn(pods: &Namespace, is_over: &AtomicBool) -> Result<Vec<Duration>> {
    let mut starts = Vec::new();
    while !is_over.load(Ordering::Relaxed) {
        let (name, since) = (format!("pod-{}", starts.len()), Instant::now());
        pods.create(PodSpec::new(&name))?;
        pods.wait_first(&name, "start", |pod| {
            pod["status"]["containerStatuses"][0]["started"] == true
        })?;
        starts.push(since.elapsed());
        pods.delete(&name)?;
    }
    Ok(starts)
}

fn a_node_that_missed_the_uninstall_says_how_to_mend_it(lab: &Lab, joining: Joining) -> Result<()> {
    let mut scene = strict(lab, joining, &["--gate-timeout=2s"])?;
    scene.daemon.stop()?;
    scene.create(tracing("late"))?;
    scene.wait_event("late", "If it has been uninstalled")?;
    assert!(!has_run(lab, "late"));
    let described = scene.describe("late")?;
    let (_, cure) = described
        .split_once("If it has been uninstalled, create ")
        .context("no cure")?;
    lab.run(&["touch", cure.split(' ').next().unwrap_or_default()])?;
    scene.wait_first("late", "run", Pod::is_running)?;

    // The next install is strict again, until `cleanup` says otherwise.
    scene.spec = DaemonSpec::new(&["--gate=strict", PATIENT_GATE]);
    scene.restart_daemon()?;
    scene.daemon.wait_gate("holding")?;
    scene.daemon.kill()?;
    assert!(cni_configuration(lab)?.contains("gate.sock"));
    tools::run(&mut scene.daemon.command(&["cleanup"]))?;
    assert!(!cni_configuration(lab)?.contains("podip-observer"));
    scene.run(tracing("after")).map(drop)
}
