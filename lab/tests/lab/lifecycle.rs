//! Sandboxes that fail, restart and end, and names and IPs that are used again.

use std::collections::BTreeSet;

use anyhow::Result;
use lab::{
    Lab, Pod, PodSpec, Record, Refusal, Rules, ScriptedCni, Service, Step, wait_for, wait_until,
};
use serde_json::json;

use crate::scene::{Scene, has_nothing_of_ours, with_net_admin};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_new_pod_of_the_same_name_is_untouched_by_the_old_one() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("same-name", &[])?;
    cni.pause("web", Step::BeforeAddress, "")?;
    let old = scene.create(PodSpec::new("web"))?;
    cni.wait_paused("web", Step::BeforeAddress)?;

    // The old pod gets its address, and loses it, only once the new pod exists.
    scene.lab.signal_service(Service::Kubelet, libc::SIGSTOP)?;
    let late = (|| {
        scene.delete("web")?;
        let new = scene.create(PodSpec::new("web").held())?;
        cni.resume("web", Step::BeforeAddress)?;
        anyhow::Ok((new, scene.wait_record("web", Record::is_confirmed)?))
    })();
    scene.lab.signal_service(Service::Kubelet, libc::SIGCONT)?;
    let (new, old_record) = late?;
    assert_eq!(old_record["uid"], old.uid());

    let own = scene.own_view("web")?;
    scene.wait_published("web", &own.ips)?;
    wait_until("the old sandbox to go", || {
        Ok(scene.records_of("web")?.len() == 1)
    })?;
    scene.catch_up()?;
    assert_eq!(scene.wait_published("web", &own.ips)?["uid"], new.uid());
    let has_other_ips = |pod: &Pod| {
        [pod.ips(), pod.receipt()]
            .iter()
            .any(|ips| !ips.is_empty() && *ips != own.ips)
    };
    assert!(
        scene
            .first("web", |pod| pod.uid() == new.uid() && has_other_ips(pod))
            .is_none()
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_write_that_arrives_late_cannot_touch_a_successor() -> Result<()> {
    let scene = Scene::new("late-write", &["--publish", "status"])?;
    scene.start(PodSpec::new("web"))?;
    let applied = || {
        Ok(scene
            .daemon_writes("web")?
            .into_iter()
            .find(|write| write.code == 200))
    };
    let patch = wait_for("the audit log", applied)?.body;
    scene.delete("web")?;
    scene.create(PodSpec::new("web").spec(json!({"nodeSelector": {"no": "node"}})))?;

    let refusal = scene
        .lab
        .api()
        .patch(&scene.path("pods/web/status"), &patch);
    assert!(
        refusal.is_err_and(|error| matches!(error.downcast_ref(), Some(Refusal { code: 422, .. })))
    );
    assert!(has_nothing_of_ours(&scene.get("web")?));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_lost_lease_moves_the_ip_on_the_socket_and_leaves_the_old_pods_status_alone() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let mut scene = Scene::new("lost-lease", &[])?;
    let old = scene.start(PodSpec::new("old-owner"))?.ips();
    scene.wait_latest("old-owner", "run", Pod::is_running)?;

    cni.on(
        "new-owner",
        Step::BeforeAddress,
        &ScriptedCni::handing_out(&old[..1]),
    )?;
    let new = scene.start(PodSpec::new("new-owner").held())?.ips();
    assert_eq!(new[0], old[0]);
    scene.catch_up()?;
    scene.status_kept("old-owner", Pod::is_running)?;
    assert_eq!(scene.records_of("old-owner")?[0].ips(), old[1..]);
    let log = scene.daemon.log();
    let names_both = |line: &&str| {
        ["WARN", "old-owner", "new-owner", &old[0]]
            .iter()
            .all(|word| line.contains(word))
    };
    assert_eq!(log.lines().filter(names_both).count(), 1, "{log}");

    // Now the runtime names the IP for both, and no assignment was seen.
    scene.crash_daemon()?;
    scene.catch_up()?;
    scene.status_kept("old-owner", Pod::is_running)?;
    assert_eq!(scene.records_of("old-owner")?[0].ips(), old[1..]);

    scene.delete("old-owner")?;
    scene.wait_no_record("old-owner")?;
    assert_eq!(
        scene.daemon.json(&["lookup", &old[0]])?["name"],
        "new-owner"
    );
    assert_eq!(scene.events("remove", "new-owner"), []);
    scene.wait_published("new-owner", &new).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_sandbox_that_dies_while_its_app_drains_keeps_its_ips_also_over_a_restart() -> Result<()> {
    let mut scene = Scene::new("draining", &[])?;
    let drain =
        "trap 'echo draining' TERM; echo serving; until [ -e /tmp/released ]; do sleep 0.1; done";
    let spec = PodSpec::new("web").script(drain);
    let ips = scene
        .start(spec.spec(json!({"terminationGracePeriodSeconds": 100})))?
        .ips();
    scene.wait_latest("web", "run", Pod::is_running)?;
    wait_until("the app", || Ok(scene.log("web")?.contains("serving")))?;
    scene.delete("web")?;
    wait_until("the drain", || Ok(scene.log("web")?.contains("draining")))?;

    scene.kill_sandbox("web")?;
    scene.catch_up()?;
    assert_eq!(scene.events("remove", "web"), []);
    scene.crash_daemon()?;
    scene.catch_up()?;

    assert_eq!(scene.current_ips("web")?, ips);
    let records = scene.records_of("web")?;
    assert_eq!(
        records.iter().map(Record::ips).collect::<Vec<_>>(),
        [&ips[..]]
    );
    assert_eq!(scene.get("web")?.receipt(), ips);
    scene.status_kept("web", Pod::is_running)?;

    // It may exit under the command that tells it to.
    let _ = scene.exec("web", &["touch", "/tmp/released"]);
    scene.wait_no_record("web")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_sandbox_that_fails_again_and_again_costs_few_writes() -> Result<()> {
    let scene = Scene::new("failing", &[])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    scene.create(PodSpec::new("web").failing_sandbox())?;
    wait_until("three sandboxes to fail", || {
        Ok(scene.events("remove", "web").len() >= 3)
    })?;

    let published: BTreeSet<_> = scene
        .history("web")
        .iter()
        .filter_map(|version| Some(version.pod.receipt_sandbox()?.to_owned()))
        .collect();
    assert_eq!(
        published,
        [scene.events("remove", "web")[0].sandbox().to_owned()].into()
    );
    assert!(has_nothing_of_ours(&scene.get("web")?));
    assert!(scene.writes("web")? <= 2 + scene.erasures("web"));
    assert_eq!(scene.daemon.metric("retractions_total", &[])?, 1.0);
    scene.wait_no_record("web")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn after_a_sandbox_restart_the_new_ip_replaces_the_old_everywhere() -> Result<()> {
    let scene = Scene::new("restart", &[])?;
    scene.create(PodSpec::new("web").held())?;
    scene.release("web")?;
    scene.wait_latest("web", "run", Pod::is_running)?;
    let old = scene.wait_record("web", Record::is_confirmed)?;

    scene.kill_sandbox("web")?;

    // The new container's hook is held, so kubelet still believes in the old IPs.
    let own = wait_for("the new container", || {
        Ok(Some(scene.own_view("web")?).filter(|own| own.ips != old.ips()))
    })?;
    let new = scene.wait_published("web", &own.ips)?;
    assert_eq!(scene.records_of("web")?.len(), 1);
    assert_ne!(new.sandbox(), old.sandbox());
    let is_written_back = |pod: &Pod| pod.receipt() == own.ips && pod.ips() == old.ips();
    scene.wait_first("web", "get the old IPs back from kubelet", is_written_back)?;
    scene.wait_published("web", &own.ips)?;
    assert_eq!(scene.daemon.metric("disagreements_total", &[])?, 0.0);
    scene.release("web")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_live_sandbox_keeps_its_ips_whatever_becomes_of_its_addresses() -> Result<()> {
    let mut scene = Scene::new("flushed", &[])?;
    let before = scene.start(with_net_admin(PodSpec::new("web").held()))?;

    scene.exec(
        "web",
        &[
            "sh",
            "-c",
            "ip address flush dev eth0; ip address add 10.244.3.200/22 dev eth0",
        ],
    )?;
    scene.catch_up()?;
    assert_eq!(scene.events("remove", "web"), []);
    scene.only_ever_had("web", &before.ips())?;

    scene.crash_daemon()?;
    scene.wait_published("web", &before.ips())?;
    scene.only_ever_had("web", &before.ips())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_sandbox_that_moves_its_addresses_away_as_it_starts_is_published_once_confirmed() -> Result<()>
{
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("moved", &[])?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web").held())?;
    let ips = scene
        .wait_record("web", |record| record.ips().len() == 2)?
        .ips();
    scene.wait_published("web", &ips)?;

    cni.go_on(
        "web",
        Step::AfterAddress,
        "nsenter --net=$CNI_NETNS ip address flush dev eth0",
    )?;

    scene.wait_record("web", Record::is_confirmed)?;
    assert_eq!(scene.events("remove", "web").len(), 1);
    scene.wait_published("web", &ips).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_static_pod_is_on_the_socket_at_once_and_published_once_its_mirror_exists() -> Result<()> {
    let scene = Scene::new("static", &[])?;
    let _static_pod = scene.unmirrored_pod("late")?;
    let record = scene.wait_record("late-lab", Record::is_confirmed)?;
    assert_eq!(
        (scene.names().len(), &record["metadataKnown"]),
        (0, &json!(false))
    );

    // Kubelet would not try again before the hook ends, so this is the mirror that it would make.
    scene.allow_pods()?;
    let uid = record["uid"].as_str().unwrap_or_default();
    let mirror = PodSpec::new("late-lab")
        .held()
        .spec(json!({"nodeName": "lab"}));
    let mirror = mirror
        .annotation("kubernetes.io/config.mirror", uid)
        .annotation("kubernetes.io/config.hash", uid);
    let mirror = wait_for("the mirror", || scene.create(mirror.clone()).map(Some))?;
    assert_ne!(mirror.uid(), uid);
    scene.wait_published("late-lab", &record.ips())?;
    scene.wait_record("late-lab", |record| record["metadataKnown"] == true)?;
    scene.release("late-lab")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_pod_that_completes_is_released_and_its_status_left_alone() -> Result<()> {
    let scene = Scene::new("completes", &[])?;
    let spec = PodSpec::new("job").script("until [ -e /tmp/released ]; do sleep 0.1; done");
    let record = scene.start(spec.restart_policy("Never"))?;
    scene.wait_latest("job", "run", Pod::is_running)?;
    let erasures = scene.erasures("job");

    // It may exit under the command that tells it to.
    let _ = scene.exec("job", &["touch", "/tmp/released"]);
    scene.wait_latest("job", "succeed", Pod::has_succeeded)?;
    scene.wait_no_record("job")?;
    scene.catch_up()?;

    assert_eq!(scene.get("job")?.ips(), record.ips());
    assert!(scene.ip_writes("job")? <= 1 + erasures);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_ip_that_somebody_else_wrote_is_reported_and_not_fought() -> Result<()> {
    let scene = Scene::new("meddled", &[])?;
    let record = scene.start(PodSpec::new("web"))?;
    scene.wait_latest("web", "run", Pod::is_running)?;
    let writes = scene.daemon_writes("web")?.len();

    scene.patch_status(
        "web",
        json!({"podIP": "0.0.0.0", "podIPs": [{"ip": "0.0.0.0"}]}),
    )?;
    scene.wait_metric("disagreements_total", &[("between", "status")], 1)?;
    scene.lab.api().patch(
        &scene.path("pods/web"),
        &json!({"metadata": {"labels": {"another": "version"}}}),
    )?;
    scene.wait_record("web", |record| record["labels"]["another"] == "version")?;

    assert_eq!(scene.daemon.log().matches("0.0.0.0").count(), 1);
    assert_eq!(scene.daemon_writes("web")?.len(), writes);
    scene.only_ever_had("web", &record.ips())
}
