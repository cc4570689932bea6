//! An IP that has been released leaves the status, with the daemon and without it.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use lab::deploy::Release;
use lab::{CLAIM, Lab, Namespace, Options, Pod, PodSpec, ScriptedCni, Step, millis, wait_until};
use serde_json::json;

use crate::erasures::ips_over_time;
use crate::installs::{Install, Install::*, tests};

tests! {
    full_matrix_released_ips_go_on_a_current_cluster_with_the_chart: released_ips_go(CurrentChart),
    released_ips_go_on_a_managed_cluster_with_the_chart: released_ips_go(ManagedChart),
    full_matrix_released_ips_go_on_a_current_cluster_with_the_manifest: released_ips_go(CurrentManifest),
    full_matrix_released_ips_go_on_a_managed_cluster_with_the_manifest: released_ips_go(ManagedManifest),
}

const FAIL: &str = r#"echo '{"code": 999, "msg": "failed on purpose"}'; exit 1"#;

fn released_ips_go(install: Install) -> Result<()> {
    let lab = &install.start_lab(Options {
        nodes: 2,
        ..Options::default()
    })?;
    // The pods get a node of their own, so that the keep rule stays in force while that reboots.
    let node = lab.second_node()?;
    lab.kubectl(&["cordon", node.identity().name])?;
    let release = install.on(lab)?;
    lab.kubectl(&["cordon", lab.identity().name])?;
    lab.kubectl(&["uncordon", node.identity().name])?;
    let cni = node.scripted_cni()?;
    let pods = &lab.namespace("lapses")?;
    let registry = node.slow_registry()?;
    pods.create(PodSpec::new("pulling").image(&registry.image))?;
    only_the_new_owner_shows_a_reused_ip(lab, &cni, pods)?;
    let is_renewed = |pod: &Pod| pod.condition(CLAIM)["reason"] == "Renewed";
    pods.wait_latest("pulling", "be kept for free", is_renewed)?;

    cni.pause("failing", Step::AfterAddress, "")?;
    pods.create(PodSpec::new("failing"))?;
    pods.wait_first("failing", "be published", Pod::has_ip)?;
    stop_daemon(&release)?;
    let failed_at = SystemTime::now();
    cni.fail("failing", Step::AfterAddress)?;
    goes_within_45_s(pods, "failing", failed_at)?;

    // Through all that time the other pod has had its IP, and kept it.
    assert_eq!(ips_over_time(pods, "pulling").len(), 1);
    node.reboot(|| cni.on("pulling", Step::BeforeAddress, FAIL))?;
    goes_within_45_s(pods, "pulling", SystemTime::now())
}

/// Kubelet goes on writing the IPs of a dead sandbox, and says nothing of a pod that it has given up.
fn only_the_new_owner_shows_a_reused_ip(
    lab: &Lab,
    cni: &ScriptedCni,
    pods: &Namespace,
) -> Result<()> {
    let dead = pods.run(PodSpec::new("dead"))?.ips();
    cni.pause("dead", Step::BeforeAddress, "")?;
    pods.kill_sandbox("dead")?;
    cni.fail("dead", Step::BeforeAddress)?;

    let finalizer = json!({"metadata": {"finalizers": ["lab/stuck"]}});
    let stuck = pods.run(PodSpec::new("stuck").merge(finalizer))?.ips();
    refuse_to_finish(lab, pods)?;
    pods.delete("stuck")?;
    wait_until("the sandbox to go", || {
        Ok(pods.sandbox_id("stuck").is_err())
    })?;

    for (name, ips) in [("dead", &dead), ("stuck", &stuck)] {
        let heir = format!("heir-of-{name}");
        cni.on(&heir, Step::BeforeAddress, &ScriptedCni::handing_out(ips))?;
        assert_eq!(pods.run(PodSpec::new(&heir))?.ips(), *ips);
        pods.wait_latest(name, "lose its IPs", |pod| !pod.has_ip())?;
    }
    let is_renewed = |pod: &Pod| pod.condition(CLAIM)["reason"] == "Renewed";
    pods.wait_latest("dead", "be written back again and again", is_renewed)?;
    assert_eq!(ips_over_time(pods, "dead"), [dead, Vec::new()]);
    assert_eq!(ips_over_time(pods, "stuck"), [stuck, Vec::new()]);
    Ok(())
}

/// Keeps kubelet from reporting that a deleted pod has ended, as a volume that cannot be unmounted does.
fn refuse_to_finish(lab: &Lab, pods: &Namespace) -> Result<()> {
    let rule = "object.metadata.name != 'stuck' || object.status.phase in ['Pending', 'Running']";
    lab.deny_status_writes("unfinished", rule)?;
    let finished = json!({"status": {"phase": "Failed"}});
    wait_until("the end of a pod to be refused", || {
        let path = pods.path("pods/stuck/status?dryRun=All");
        Ok(lab.api().patch(&path, &finished).is_err())
    })
}

fn stop_daemon(release: &Release) -> Result<()> {
    let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}});
    release.kubectl(&[
        "patch",
        "daemonset/podip-observer",
        "--patch",
        &nowhere.to_string(),
    ])?;
    wait_until("the daemon to go", || Ok(release.pod().is_err()))
}

/// The time is set by kubelet's ticks, and not by the machine's speed.
fn goes_within_45_s(pods: &Namespace, name: &str, since: SystemTime) -> Result<()> {
    let gone = pods.wait_latest(name, "lose its IP", |pod| !pod.has_ip())?;
    let seconds = millis(since, gone.at) / 1000.0;
    eprintln!("the released IP of {name} was gone after {seconds:.1} s");
    ensure!(seconds <= 45.0, "{name} kept a released IP for {seconds} s");
    Ok(())
}
