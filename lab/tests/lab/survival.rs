//! The daemon, the runtime, kubelet and the apiserver each fail in turn.

use anyhow::Result;
use lab::{
    DAEMON_ROLE, DaemonSpec, Lab, Pod, PodSpec, Record, Rules, STATIC_PODS, Service, Step,
    wait_until,
};
use serde_json::json;

use crate::scene::{Scene, has_nothing_of_ours};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_killed_daemon_picks_up_every_pod_wherever_it_left_off() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let mut scene = Scene::new("killed", &[])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    let settled = scene.start(PodSpec::new("settled"))?;
    scene.start(PodSpec::new("leaves"))?;
    scene.wait_latest("settled", "run", Pod::is_running)?;
    let halfway = [
        ("opened", Step::BeforeAddress),
        ("published", Step::AfterAddress),
        ("fails", Step::AfterAddress),
    ];
    for (pod, step) in halfway {
        cni.pause(pod, step, "")?;
        scene.create(PodSpec::new(pod).held())?;
        cni.wait_paused(pod, step)?;
    }
    for pod in ["published", "fails"] {
        scene.wait_latest(pod, "show an IP", Pod::has_ip)?;
    }
    let writes = scene.daemon_writes("settled")?.len();

    scene.daemon.kill()?;
    scene.delete("leaves")?;
    let unseen = scene.run(PodSpec::new("unseen"))?;
    cni.on("fails", Step::BeforeAddress, "exit 1")?;
    cni.fail("fails", Step::AfterAddress)?;
    cni.resume("published", Step::AfterAddress)?;
    let published = scene.own_view("published")?;
    wait_until("a sandbox to go", || {
        Ok(scene.sandbox_id("leaves").is_err())
    })?;
    scene.restart_daemon()?;

    // The first snapshot is already right.
    for (pod, ips) in [
        ("settled", settled.ips()),
        ("unseen", unseen.ips()),
        ("published", published.ips),
    ] {
        assert_eq!(
            scene
                .records_of(pod)?
                .iter()
                .map(Record::ips)
                .collect::<Vec<_>>(),
            [ips],
            "{pod}"
        );
    }
    assert_eq!(
        (scene.records_of("leaves")?, scene.records_of("fails")?),
        (vec![], vec![])
    );
    scene.wait_latest("fails", "lose its IPs", has_nothing_of_ours)?;

    cni.resume("opened", Step::BeforeAddress)?;
    scene.wait_published("opened", &scene.own_view("opened")?.ips)?;
    assert_eq!(
        (
            scene.daemon_writes("settled")?.len(),
            scene.daemon_writes("unseen")?.len()
        ),
        (writes, 0)
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn records_hold_while_the_runtime_and_kubelet_restart() -> Result<()> {
    let mut scene = Scene::new("restarts", &[])?;
    let old = scene.start(PodSpec::new("old"))?;

    scene.lab.stop_service(Service::Containerd)?;
    let noticed = wait_until("the daemon to notice", || {
        Ok(scene.daemon.metric("runtime_connected", &[])? == 0.0)
    });
    scene.lab.start_service(Service::Containerd)?;
    noticed?;
    scene.lab.restart_service(Service::Kubelet)?;

    assert_ne!(
        scene.start(PodSpec::new("new").held())?["source"],
        "cri",
        "the new runtime is believed"
    );
    assert_eq!(scene.events("remove", "old"), []);
    scene.wait_published("old", &old.ips())?;

    // A daemon that starts first waits for the runtime, and gives no answer that could mislead.
    scene.daemon.stop()?;
    scene.lab.stop_service(Service::Containerd)?;
    let waiting = (|| {
        let daemon = DaemonSpec::default().spawn(scene.lab)?;
        wait_until("the daemon to start", || {
            Ok(daemon.http("/healthz")?.0 == 200)
        })?;
        let answers = (
            daemon.http("/readyz")?.0,
            daemon.json(&["status"])?["ready"].clone(),
            daemon.json(&["list"]).is_ok(),
        );
        anyhow::Ok((daemon, answers))
    })();
    scene.lab.start_service(Service::Containerd)?;
    let (mut daemon, answers) = waiting?;
    assert_eq!(answers, (503, json!(false), false));
    daemon.wait_ready()?;
    assert!(daemon.log().contains("waiting for the runtime"));
    assert_eq!(daemon.records(&scene.name)?.len(), 2);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_socket_works_with_the_apiserver_down_and_the_watch_recovers() -> Result<()> {
    let mut scene = Scene::new("outage", &[])?;
    let before = scene.start(PodSpec::new("before"))?;
    let manifest = format!("{STATIC_PODS}/outage.json");
    let spec = PodSpec::new("static").merge(json!({"metadata": {"namespace": scene.name}}));

    scene.lab.stop_service(Service::Apiserver)?;
    let during = (|| {
        scene.crash_daemon()?;
        scene.lab.write_file(&manifest, 0o644, spec.0.to_string())?;
        scene.wait_record("static-lab", Record::is_confirmed)
    })();
    scene.lab.remove_file(&manifest)?;
    scene.lab.start_service(Service::Apiserver)?;
    assert_ne!(during?["source"], "cri");
    assert_eq!(scene.records_of("before")?[0].ips(), before.ips());
    scene.wait_record("before", |record| record["metadataKnown"] == true)?;

    // A restarted apiserver has no history from before, so the daemon's watch has expired.
    scene.daemon.signal(libc::SIGSTOP)?;
    scene.lab.stop_service(Service::Apiserver)?;
    scene.lab.start_service(Service::Apiserver)?;
    scene.lab.api().patch(
        &scene.path("pods/before"),
        &json!({"metadata": {"labels": {"missed": "yes"}}}),
    )?;
    scene.lab.restart_service(Service::Apiserver)?;
    scene.daemon.signal(libc::SIGCONT)?;
    scene.wait_record("before", |record| record["labels"]["missed"] == "yes")?;
    scene.start(PodSpec::new("after").held()).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_write_to_a_hung_apiserver_leaves_nothing_stale_behind() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("hung", &[])?;
    scene.catch_up()?;
    cni.pause("web", Step::BeforeAddress, "")?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web"))?;
    cni.wait_paused("web", Step::BeforeAddress)?;

    scene
        .lab
        .signal_service(Service::Apiserver, libc::SIGSTOP)?;
    let hung = (|| {
        cni.resume("web", Step::BeforeAddress)?;
        scene.wait_record("web", |record| record.ips().len() == 2)?;
        cni.on("web", Step::BeforeAddress, "exit 1")?;
        cni.fail("web", Step::AfterAddress)?;
        scene.wait_no_record("web")?;
        wait_until("the write to be given up", || {
            Ok(scene.daemon.metric("writes_total", &[])?
                > scene.daemon.metric("writes_total", &[("outcome", "ok")])?)
        })
    })();
    scene
        .lab
        .signal_service(Service::Apiserver, libc::SIGCONT)?;
    hung?;

    scene.catch_up()?;
    assert!(
        scene
            .first("web", |pod| !has_nothing_of_ours(pod))
            .is_none()
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn throttled_writes_wait_as_told_and_are_planned_anew() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("throttled", &[])?;
    let group = "flowcontrol.apiserver.k8s.io/v1";
    let [level, schema] = ["prioritylevelconfigurations", "flowschemas"]
        .map(|kind| format!("/apis/{group}/{kind}/no-seats"));
    let limited = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let spec = json!({"type": "Limited", "limited": limited});
    scene.lab.api().apply(
        &level,
        &json!({"apiVersion": group, "kind": "PriorityLevelConfiguration", "spec": spec}),
    )?;
    let spec = json!({
        "priorityLevelConfiguration": {"name": "no-seats"},
        "matchingPrecedence": 5,
        "rules": [{
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "podip-observer"}}],
            "resourceRules": [{
                "verbs": ["create", "patch"], "apiGroups": ["*"], "resources": ["*"],
                "clusterScope": true, "namespaces": [scene.name],
            }],
        }],
    });
    scene.lab.api().apply(
        &schema,
        &json!({"apiVersion": group, "kind": "FlowSchema", "spec": spec}),
    )?;

    let throttled = (|| {
        wait_until("the schema to apply", || {
            Ok(scene.lab.api().get(&schema)?["status"]["conditions"].is_array())
        })?;
        // Any level admits one request at a time, so one that never ends must take that seat.
        let endless = "mkfifo /run/endless; exec kubectl create -f - --raw \
            /apis/authorization.k8s.io/v1/selfsubjectaccessreviews 0<> /run/endless";
        let kubeconfig = scene.lab.path("daemon/kubeconfig");
        let _seated = scene.lab.spawn("sh", |sh| {
            sh.args(["-c", endless]).env("KUBECONFIG", kubeconfig)
        })?;
        wait_until("the seat to be taken", || {
            let requests = scene
                .lab
                .api()
                .text("/debug/api_priority_and_fairness/dump_requests")?;
            Ok(requests.contains("no-seats"))
        })?;
        cni.pause("fails", Step::AfterAddress, "")?;
        scene.create(PodSpec::new("fails"))?;
        scene.create(PodSpec::new("web").held())?;
        scene.wait_record("fails", |record| record.ips().len() == 2)?;
        scene.wait_metric("writes_total", &[("outcome", "throttled")], 3)?;
        cni.on("fails", Step::BeforeAddress, "exit 1")?;
        cni.fail("fails", Step::AfterAddress)?;
        scene.wait_no_record("fails")?;
        scene.wait_record("web", Record::is_confirmed)
    })();
    scene.lab.api().delete(&schema)?;
    scene.lab.api().delete(&level)?;

    scene.wait_published("web", &throttled?.ips())?;
    assert!(
        scene
            .first("fails", |pod| !has_nothing_of_ours(pod))
            .is_none()
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_lost_permission_is_named_and_a_rotated_token_is_picked_up() -> Result<()> {
    let scene = Scene::new("denied", &[])?;
    scene
        .lab
        .api()
        .patch(DAEMON_ROLE, &json!([{"op": "remove", "path": "/rules/1"}]))?;
    scene.create(PodSpec::new("web").held())?;
    let record = scene.wait_record("web", Record::is_confirmed)?;
    scene.wait_metric("writes_total", &[("outcome", "denied")], 1)?;
    let log = scene.daemon.log();
    assert!(
        log.contains("pods/status") && log.contains("ClusterRole"),
        "{log}"
    );
    assert!(scene.get("web")?.receipt().is_empty());

    scene.lab.daemon_kubeconfig()?;
    scene.wait_published("web", &record.ips())?;

    // The old token fails once the apiserver's cache of it has expired.
    let old_token = std::fs::read_to_string(scene.lab.path("daemon/token"))?;
    let with_old_token = scene.lab.api().with_token(&old_token);
    let pod = scene.path("pods/web");
    with_old_token.get(&pod)?;
    scene.lab.rotate_daemon_token()?;
    wait_until("the old token to fail", || {
        Ok(with_old_token.get(&pod).is_err())
    })?;
    scene.start(PodSpec::new("after").held()).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn lost_events_are_counted_and_repaired() -> Result<()> {
    let scene = Scene::new("overflow", &["--ring-size", "4", "--resync-interval", "1h"])?;
    scene.start(PodSpec::new("leaves"))?;
    let pods: Vec<_> = (0..8).map(|n| format!("unseen-{n}")).collect();

    scene.daemon.signal(libc::SIGSTOP)?;
    for pod in &pods {
        scene.create(PodSpec::new(pod).held())?;
    }
    let views = pods
        .iter()
        .map(|pod| scene.own_view(pod))
        .collect::<Result<Vec<_>>>()?;
    scene.delete("leaves")?;
    wait_until("a sandbox to go", || {
        Ok(scene.sandbox_id("leaves").is_err())
    })?;
    scene.daemon.signal(libc::SIGCONT)?;

    for (pod, own) in pods.iter().zip(views) {
        scene.wait_published(pod, &own.ips)?;
        scene.only_ever_had(pod, &own.ips)?;
    }
    scene.wait_no_record("leaves")?;
    scene.wait_metric("lost_events_total", &[("stage", "ring")], 1)?;
    if scene.daemon.json(&["status"])?["tier"] == "netlink" {
        scene.wait_metric("lost_events_total", &[("stage", "netlink")], 1)?;
    }
    scene.wait_metric("rebuilds_total", &[("reason", "loss")], 1)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_bpf_records_come_and_go_with_no_help_from_the_timer() -> Result<()> {
    let wrapper = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"]
        .map(String::from)
        .into();
    let spec = DaemonSpec {
        wrapper,
        ..DaemonSpec::new(&["--resync-interval", "1h"])
    };
    let scene = Scene::on(Lab::shared()?, "no-bpf", spec)?;

    assert_eq!(scene.start(PodSpec::new("web").held())?["source"], "cri");

    scene.release("web")?;
    scene.delete("web")?;
    scene.wait_no_record("web")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_short_churn_under_faults_gives_no_wrong_ip() -> Result<()> {
    lab::churn::on(Lab::shared()?, &lab::churn::Arguments { pods: 40, seed: 1 })
}
