//! Each cause of lateness that a real node can be made to show at will. The core's stories have all.

use anyhow::Result;
use lab::{DaemonSpec, Lab, PodSpec, Service, Step, wait_until};
use serde_json::json;

use crate::scene::Scene;

/// Lets a pod start while the daemon is frozen. Its hook keeps kubelet from publishing the IP.
pub fn start_unseen(scene: &Scene, pod: &str) -> Result<()> {
    scene.daemon.signal(libc::SIGSTOP)?;
    let started = scene
        .create(PodSpec::new(pod).held())
        .and_then(|_| scene.own_view(pod));
    std::thread::sleep(std::time::Duration::from_secs(2));
    scene.daemon.signal(libc::SIGCONT).and(started.map(drop))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_daemons_own_faults_are_named() -> Result<()> {
    let mut scene = Scene::new("own-faults", &[])?;
    start_unseen(&scene, "frozen")?;
    scene.expect_late("frozen", "daemon-slow")?;

    scene.daemon.kill()?;
    scene.create(PodSpec::new("older").held())?;
    scene.own_view("older")?;
    scene.spec = DaemonSpec::new(&["--ring-size=4"]);
    scene.restart_daemon()?;
    scene.expect_late("older", "daemon-started-later")?;

    scene.daemon.signal(libc::SIGSTOP)?;
    (0..5).try_for_each(|n| scene.create(PodSpec::new(&format!("filler-{n}"))).map(drop))?;
    (0..5).try_for_each(|n| scene.own_view(&format!("filler-{n}")).map(drop))?;
    start_unseen(&scene, "lost")?;
    scene.expect_late("lost", "events-lost")?;

    scene.daemon.stop()?;
    scene.spec = DaemonSpec::new(&[]).without_bpf();
    scene.restart_daemon()?;
    start_unseen(&scene, "blind")?;
    scene.expect_late("blind", "no-early-identity")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_apiservers_faults_are_named_and_a_static_pods_event_shows() -> Result<()> {
    let lab = Lab::shared()?;
    let cni = lab.scripted_cni()?;
    let scene = Scene::new("apiserver", &[])?;
    cni.pause("stalled", Step::BeforeAddress, "")?;
    scene.create(PodSpec::new("stalled").held())?;
    cni.wait_paused("stalled", Step::BeforeAddress)?;
    lab.signal_service(Service::Apiserver, libc::SIGSTOP)?;
    let stalled = (cni.resume("stalled", Step::BeforeAddress))
        .and_then(|()| scene.expect_late("stalled", "apiserver-slow"));
    lab.signal_service(Service::Apiserver, libc::SIGCONT)
        .and(stalled)?;

    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    let [policy, binding] =
        ["ies", "ybindings"].map(|rest| format!("{policies}{rest}/no-early-ips"));
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]});
    let allowed =
        "object.metadata.name != 'denied' || request.userInfo.username.startsWith('system:node:')";
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed, "reason": "Forbidden"}]});
    lab.api()
        .apply(&policy, &object("ValidatingAdmissionPolicy", spec))?;
    let spec = json!({"policyName": "no-early-ips", "validationActions": ["Deny"]});
    lab.api()
        .apply(&binding, &object("ValidatingAdmissionPolicyBinding", spec))?;
    let denied = (|| {
        cni.pause("denied", Step::BeforeAddress, "")?;
        scene.create(PodSpec::new("denied").held())?;
        wait_until("the policy to apply", || {
            Ok(scene
                .patch_status("denied", json!({"message": "probe"}))
                .is_err())
        })?;
        cni.resume("denied", Step::BeforeAddress)?;
        scene.expect_late("denied", "apiserver-refused")?;
        scene.daemon.wait_problem("no-early-ips")
    })();
    lab.api().delete(&binding).and(lab.api().delete(&policy))?;
    let problem = denied?;
    assert!(
        problem.contains("exempt the daemon") && !problem.contains("ClusterRole"),
        "{problem}"
    );

    scene.create(
        PodSpec::new("out")
            .held()
            .annotation("podip-observer/publish", "false"),
    )?;
    scene.expect_late("out", "opted-out")?;

    let _static_pod = scene.unmirrored_pod("static")?;
    scene.expect_late("static-lab", "pod-not-seen")?;
    scene.allow_pods()?;
    scene.release("static-lab")?;
    scene.wait_event("static-lab", "PodIPLate")
}
