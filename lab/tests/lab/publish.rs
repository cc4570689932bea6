//! The main job: a pod's IP reaches the apiserver ahead of kubelet, and stays there.

use anyhow::Result;
use lab::{
    DaemonSpec, Lab, Options, POD_IPS, Pod, PodSpec, Refusal, Rules, SANDBOX_ID, Service, Setting,
    Step, wait_for, wait_until,
};
use serde_json::json;

use crate::scene::{Scene, has_nothing_of_ours};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn single_pods_get_their_own_ips_before_their_first_instruction() -> Result<()> {
    let scene = Scene::new("single", &[])?;
    for name in (0..12).map(|n| format!("web-{n}")) {
        let record = scene.start(PodSpec::new(&name))?;
        let own = scene.own_view(&name)?;
        let visible = scene.wait_first(&name, "show an IP", Pod::has_ip)?;

        assert_eq!(visible.pod.ips(), own.ips);
        assert!(visible.at < own.first_instruction, "{name} ran first");
        assert_ne!(record["source"], "cri");
        assert!(scene.writes(&name)? <= 1 + scene.erasures(&name));
        scene.only_ever_had(&name, &own.ips)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_ip_is_there_before_a_long_hook_and_is_put_back_when_kubelet_erases_it() -> Result<()> {
    erased_ips_are_put_back(Lab::shared()?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn erased_ips_are_put_back_on_a_current_cluster_too() -> Result<()> {
    erased_ips_are_put_back(&Lab::start(Setting::Current.of(Options::default()))?)
}

fn erased_ips_are_put_back(lab: &Lab) -> Result<()> {
    let scene = Scene::on(lab, "hook", DaemonSpec::default())?;
    scene.create(PodSpec::new("web").post_start("sleep 35"))?;
    let own = scene.own_view("web")?;
    scene.wait_first("web", "run", Pod::is_running)?;

    let history = scene.history("web");
    let published: Vec<_> = history
        .iter()
        .skip_while(|version| !version.pod.has_ip())
        .collect();
    assert!(published[0].at < own.first_instruction);
    assert!(
        published
            .iter()
            .all(|version| version.pod.receipt() == own.ips)
    );
    assert!(
        scene.erasures("web") >= 3,
        "kubelet has a tick every ten seconds"
    );
    for pair in published.windows(2).filter(|pair| !pair[0].pod.has_ip()) {
        assert_eq!(pair[1].pod.ips(), own.ips, "a hole outlasted one version");
    }
    assert!(scene.writes("web")? <= 1 + scene.erasures("web"));
    assert_eq!(
        scene.daemon.metric("erasures_total", &[])?,
        scene.erasures("web") as f64
    );
    assert_eq!(scene.events("remove", "web"), []);
    scene.only_ever_had("web", &own.ips)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_missing_image_or_a_slow_init_container_does_not_hold_the_ip_back() -> Result<()> {
    let scene = Scene::new("waiting", &[])?;
    scene.create(PodSpec::new("no-image").image("localhost/missing:lab"))?;
    scene.create(PodSpec::new("slow-init").init_container("sleep 1000"))?;

    for name in ["no-image", "slow-init"] {
        let record = scene.wait_record(name, |record| record.is_confirmed())?;
        let netns = format!("--net={}", record["netnsPath"].as_str().unwrap_or_default());
        let inside = scene
            .lab
            .run(&["nsenter", &netns, "ip", "address", "show", "eth0"])?;
        let first = scene.wait_first(name, "show an IP", Pod::has_ip)?.pod;

        assert!(
            record
                .ips()
                .iter()
                .all(|ip| inside.contains(&format!(" {ip}/")))
        );
        assert_eq!((first.ips(), first.receipt()), (record.ips(), record.ips()));
        assert_eq!(scene.get(name)?.phase(), "Pending");
    }
    Ok(())
}

/// Runs a Job whose pods end at once, and checks that each was published, keeps its receipt, and
/// cost one write plus one for each erasure. Returns their names.
fn run_short_job(scene: &Scene, completions: usize, parallelism: usize) -> Result<Vec<String>> {
    // Until the daemon has seen a dual-stack pod, it waits only briefly for a second IP.
    scene.catch_up()?;
    let job = PodSpec::new("job")
        .script("true")
        .into_job(completions, parallelism);
    scene.lab.api().create(
        &format!("/apis/batch/v1/namespaces/{}/jobs", scene.name),
        &job,
    )?;
    let succeeded = || {
        let mut names = scene.names();
        names.retain(|name| scene.first(name, Pod::has_succeeded).is_some());
        names
    };
    for done in [parallelism, completions] {
        wait_until("the job's pods", || Ok(succeeded().len() >= done))?;
    }
    scene.catch_up()?;

    let writes = scene.lab.pod_writes()?;
    let mut costly = Vec::new();
    for name in &succeeded() {
        let own = scene.own_view(name)?;
        let upserts = scene.events("upsert", name);
        assert!(
            upserts.iter().any(|record| record.ips() == own.ips),
            "{name} was missed"
        );
        scene.only_ever_had(name, &own.ips)?;
        scene.wait_no_record(name)?;

        let applied = writes
            .iter()
            .filter(|write| write.is_by_daemon() && write.name == *name && write.code == 200);
        let (applied, receipt) = (applied.count(), scene.get(name)?.receipt());
        // On a starved node kubelet can stay silent for so long that the daemon rightly steps in.
        let finished = scene.wait_first(name, "succeed", Pod::has_succeeded)?.at;
        let is_kubelet_prompt = lab::millis(own.first_instruction, finished) < 25_000.0;
        if is_kubelet_prompt && (applied > 1 + scene.erasures(name) || receipt != own.ips) {
            costly.push(format!("{name}: {applied} writes, receipt {receipt:?}"));
        }
    }
    assert!(costly.is_empty(), "{costly:#?}");
    Ok(succeeded())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_no_pod_of_a_large_job_is_missed_or_misattributed() -> Result<()> {
    run_short_job(&Scene::new("job", &[])?, 110, 50).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_the_keep_rule_a_short_job_costs_one_write_per_pod() -> Result<()> {
    let scene = Scene::new("short-job", &[])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    for name in run_short_job(&scene, 15, 15)? {
        assert_eq!(scene.writes(&name)?, 1, "{name}");
        scene.status_kept(&name, Pod::has_ip)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_pod_whose_annotations_are_full_or_huge_is_published_as_early_as_any() -> Result<()> {
    let scene = Scene::new("full", &["--publish", "status,annotation"])?;
    // The apiserver allows 262,144 bytes in all.
    for (name, key, bytes) in [("full", "notes", 262_089), ("huge", POD_IPS, 230_000)] {
        scene.create(
            PodSpec::new(name)
                .held()
                .annotation(key, &"1".repeat(bytes)),
        )?;
        scene.wait_early(name)?;
        assert_eq!(scene.daemon_writes(name)?[0].code, 200, "{name}");
    }
    let ips = scene.own_view("huge")?.ips;
    scene.wait_latest("huge", "be annotated", |pod| pod.annotated_ips() == ips)?;
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calico_and_aws_keys_are_written_as_calico_reads_them() -> Result<()> {
    const KEYS: [&str; 3] = [
        "cni.projectcalico.org/podIP",
        "cni.projectcalico.org/podIPs",
        "vpc.amazonaws.com/pod-ips",
    ];
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("calico", &["--publish", "calico,aws"])?;
    scene.create(PodSpec::new("web").held())?;
    scene.create(
        PodSpec::new("taken")
            .held()
            .annotation(KEYS[0], "10.9.9.9/32"),
    )?;

    let ips = scene.own_view("web")?.ips;
    let list = ips.join(",");
    let web = scene
        .wait_latest("web", "get a receipt", |pod| pod.receipt() == ips)?
        .pod;
    assert_eq!(
        KEYS.map(|key| web.annotation(key)),
        [Some(&*ips[0]), Some(&*list), Some(&*list)]
    );
    assert!(!web.has_ip(), "the status was not asked for");

    let taken = scene
        .wait_latest("taken", "get a receipt", |pod| !pod.receipt().is_empty())?
        .pod;
    assert_eq!(
        KEYS.map(|key| taken.annotation(key)),
        [Some("10.9.9.9/32"), None, taken.annotation(POD_IPS)]
    );
    scene.wait_metric("disagreements_total", &[("between", "annotation")], 1)?;

    // Empty values tell Calico that a deleting pod's IP is free, so they must wait for its sandbox.
    cni.pause("leaving", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("leaving").spec(json!({"terminationGracePeriodSeconds": 300})))?;
    let ip = scene
        .wait_record("leaving", |record| record.ips().len() == 2)?
        .ips()
        .remove(0);
    scene.wait_latest("leaving", "get a receipt", |pod| !pod.receipt().is_empty())?;
    // Kubelet would race us to mark the pod finished.
    scene.lab.signal_service(Service::Kubelet, libc::SIGSTOP)?;
    let outcome = scene.delete("leaving").and_then(|()| {
        let deleting = scene.wait_latest("leaving", "be deleting", |pod| {
            pod["metadata"]["deletionTimestamp"].is_string()
        })?;
        cni.fail("leaving", Step::AfterAddress)?;
        Ok((
            deleting.pod,
            scene
                .wait_latest("leaving", "lose its receipt", |pod| {
                    pod.receipt().is_empty()
                })?
                .pod,
        ))
    });
    scene.lab.signal_service(Service::Kubelet, libc::SIGCONT)?;
    let (deleting, released) = outcome?;
    assert_eq!(deleting.annotation(KEYS[0]), Some(&*ip));
    assert_eq!(KEYS.map(|key| released.annotation(key)), [Some(""); 3]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn publishing_none_only_observes_and_measures_kubelet() -> Result<()> {
    let scene = Scene::new("none", &["--publish", "none"])?;
    let pod = scene.run(PodSpec::new("web"))?;

    scene.wait_record("web", |record| record.ips() == pod.ips())?;
    scene.wait_metric("kubelet_lag_seconds_count", &[], 1)?;
    assert_eq!(scene.daemon_writes("web")?.len(), 0);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pods_and_namespaces_can_opt_out_of_writes() -> Result<()> {
    let excluded = Lab::shared()?.namespace("excluded")?;
    let scene = Scene::new(
        "opt-out",
        &["--exclude-namespaces", &format!("other, {}", excluded.name)],
    )?;
    scene.create(
        PodSpec::new("shy")
            .held()
            .annotation("podip-observer/publish", "false"),
    )?;
    excluded.create(PodSpec::new("shy").held())?;

    for pods in [&*scene, &excluded] {
        let own = pods.own_view("shy")?;
        scene
            .feed
            .wait_record(&pods.name, "shy", |record| record.ips() == own.ips)?;
    }
    scene.catch_up()?;
    assert_eq!(
        scene.daemon_writes("shy")?.len() + excluded.daemon_writes("shy")?.len(),
        0
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn opting_out_does_not_take_back_a_published_ip() -> Result<()> {
    let mut scene = Scene::new("late-opt-out", &[])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    for name in ["annotated", "excluded"] {
        scene.start(PodSpec::new(name).held())?;
    }

    let opt_out = json!({"metadata": {"annotations": {"podip-observer/publish": "false"}}});
    (scene.lab.api()).patch(&scene.path("pods/annotated"), &opt_out)?;
    scene.catch_up()?;
    scene.status_kept("annotated", Pod::has_ip)?;

    scene.spec.args = vec![format!("--exclude-namespaces={}", scene.name)];
    scene.crash_daemon()?;
    let elsewhere = scene.lab.namespace("not-excluded")?;
    elsewhere.create(PodSpec::new("later").held())?;
    elsewhere.own_view("later")?;
    elsewhere.wait_first("later", "be published", Pod::has_ip)?;

    for name in ["annotated", "excluded"] {
        scene.status_kept(name, Pod::has_ip)?;
        assert_eq!(scene.ip_writes(name)?, 1, "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn copied_annotations_are_removed_and_never_published() -> Result<()> {
    let scene = Scene::new("copied", &[])?;
    let original = scene.start(PodSpec::new("original"))?;
    let copy = PodSpec::new("copy")
        .held()
        .annotation(POD_IPS, &original.ips().join(","));
    let copy = scene.start(copy.annotation(SANDBOX_ID, original.sandbox()))?;

    assert!(
        scene
            .first("copy", |pod| pod.has_ip() && pod.ips() != copy.ips())
            .is_none()
    );
    assert!(scene.get("copy")?["metadata"]["annotations"].is_null());
    scene.wait_published("original", &original.ips()).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn annotations_that_are_no_longer_written_stay_until_their_sandbox_ends() -> Result<()> {
    let mut scene = Scene::new("unasked", &["--publish", "auto,annotation"])?;
    let old = scene.start(PodSpec::new("web"))?.ips();
    scene.wait_latest("web", "run", Pod::is_running)?;
    scene.spec.args.clear();
    scene.crash_daemon()?;
    scene.catch_up()?;
    assert_eq!(scene.get("web")?.annotated_ips(), old);

    scene.kill_sandbox("web")?;
    let has_moved = |pod: &Pod| pod.has_ip() && pod.ips() != old && pod.receipt() == pod.ips();
    let moved = scene.wait_latest("web", "get new IPs", has_moved)?.pod;
    assert!(moved["metadata"]["annotations"].is_null());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_write_that_arrives_twice_cannot_add_a_second_claim() -> Result<()> {
    let mut scene = Scene::new("twice", &[])?;
    scene.start(PodSpec::new("web").held())?;
    scene.daemon.kill()?;
    let applied = || Ok((scene.daemon_writes("web")?.into_iter()).find(|it| it.code == 200));
    let first = wait_for("the audit log", applied)?.body;

    scene.patch_status("web", json!({"podIP": null, "podIPs": null}))?;
    let again = (scene.lab.api()).patch(&scene.path("pods/web/status"), &first);
    assert!(again.is_err_and(|it| matches!(it.downcast_ref(), Some(Refusal { code: 422, .. }))));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn cleanup_removes_receipts_and_only_the_ips_that_kubelet_has_not_confirmed() -> Result<()> {
    let mut scene = Scene::new("cleanup", &["--publish", "status,calico"])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    let settled = scene.start(PodSpec::new("settled"))?;
    scene.wait_latest("settled", "run", Pod::is_running)?;
    scene.start(PodSpec::new("starting").held())?;
    assert!(scene.daemon.stop()?.success());

    let planned = scene.daemon.json(&["cleanup", "--dry-run"])?;
    let names = planned
        .as_array()
        .into_iter()
        .flatten()
        .filter(|entry| entry["namespace"] == *scene.name);
    assert_eq!(
        names.map(|entry| &entry["name"]).collect::<Vec<_>>(),
        ["settled", "starting"]
    );
    assert!(
        !scene.get("starting")?.receipt().is_empty(),
        "a dry run changes nothing"
    );

    scene.daemon.json(&["cleanup"])?;
    assert!(has_nothing_of_ours(&scene.get("starting")?));
    let pod = scene.get("settled")?;
    assert_eq!(
        (pod.ips(), &pod["metadata"]["annotations"]),
        (settled.ips(), &json!(null))
    );
    assert_eq!(scene.daemon.json(&["cleanup"])?, json!([]));
    Ok(())
}
