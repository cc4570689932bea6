//! `audit`, beside a daemon that only observes, and beside a gate that pods miss.

use anyhow::Result;
use lab::{DaemonSpec, Lab, Options, Pod, PodSpec, wait_for, wait_until};
use serde_json::json;

use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_audit_sizes_kubelets_lag_by_workload_also_without_bpf() -> Result<()> {
    let spec = DaemonSpec::new(&["--publish=none"]).without_bpf();
    let scene = Scene::on(Lab::shared()?, "audit", spec)?;
    let job = PodSpec::new("slow").post_start("sleep 4").into_job(2, 2);
    (scene.lab.api()).create(
        &format!("/apis/batch/v1/namespaces/{}/jobs", scene.name),
        &job,
    )?;
    let audit = wait_for("both pods in the audit", || {
        let audit = scene.daemon.json(&["audit", "-n", &scene.name])?;
        let has_ips = scene
            .names()
            .iter()
            .all(|name| scene.first(name, Pod::has_ip).is_some());
        Ok(
            (has_ips && audit["total"]["late"] == 2 && audit["total"]["worstLateMs"].is_number())
                .then_some(audit),
        )
    })?;
    assert_eq!(audit["workloads"][0]["workload"], "Job/slow");
    assert!(
        audit["workloads"][0]["medianLateMs"].as_f64() > Some(3000.0),
        "{audit}"
    );
    scene.wait_metric("kubelet_lag_seconds_count", &[], 2)?;
    tools::progress(tools::run(&mut scene.daemon.command(&["audit"]))?);
    scene.expect_late(&scene.names()[0], "observe-only")?;
    assert_eq!(scene.warned()?, [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_audit_says_no_without_a_policy_and_gives_a_cron_job_one_row() -> Result<()> {
    let scene = Scene::new("cron", &["--publish=none"])?;
    let (api, name) = (scene.lab.api(), &scene.name);
    let mut job = PodSpec::new("backup").post_start("sleep 1").into_job(1, 1);
    job["spec"]["template"]["metadata"] = json!({"labels": {"app": "backup"}});
    let template = json!({"spec": job["spec"]});
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": template});
    let cron_job = json!({"metadata": {"name": "backup"}, "spec": spec});
    api.create(
        &format!("/apis/batch/v1/namespaces/{name}/cronjobs"),
        &cron_job,
    )?;
    let kubectl = |words: &[&str]| scene.lab.kubectl(&[words, &["-n", name]].concat());
    for job in ["backup-29000000", "by-hand"] {
        kubectl(&["create", "job", job, "--from=cronjob/backup"])?;
    }
    let admin = scene.lab.path("pki/admin.kubeconfig");
    let audit = || {
        let mut audit = scene.daemon.command(&["audit", "-n", name, "-o=json"]);
        let report = tools::run(audit.env("KUBECONFIG", &admin))?;
        anyhow::Ok(serde_json::from_str::<serde_json::Value>(&report)?)
    };
    wait_until("both runs", || Ok(audit()?["total"]["late"] == 2))?;
    kubectl(&["delete", "job", "backup-29000000", "--cascade=foreground"])?;

    let report = audit()?;
    assert_eq!(
        report["workloads"][0]["workload"], "CronJob/backup",
        "{report}"
    );
    assert!(report["workloads"][1].is_null(), "{report}");
    assert!(
        report["conclusion"]
            .to_string()
            .contains("You do not need it for policy")
    );

    let policy = format!("/apis/networking.k8s.io/v1/namespaces/{name}/networkpolicies/db");
    for (peer, under_policy) in [("web", 0), ("backup", 2)] {
        let app = |name| json!({"matchLabels": {"app": name}});
        let spec =
            json!({"podSelector": app("db"), "ingress": [{"from": [{"podSelector": app(peer)}]}]});
        api.apply(
            &policy,
            &json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": spec}),
        )?;
        let report = audit()?;
        assert_eq!(report["total"]["lateUnderPolicy"], under_policy, "{report}");
        let says_no = report["conclusion"].to_string().contains("do not need");
        assert_eq!(says_no, under_policy == 0);
    }

    // With a kubeconfig, the Job's pod is found through the apiserver.
    let mut explain = scene
        .daemon
        .command(&["explain", "job", "by-hand", "-n", name]);
    let story = tools::run(explain.arg("--kubeconfig").arg(&admin))?;
    assert!(story.starts_with(&format!("{name}/by-hand-")), "{story}");
    for workload in ["job/by-hand", "cj/backup"] {
        let starts = scene.daemon.json(&["explain", workload, "-n", name])?;
        assert!(
            starts[0]["labels"]["app"] == "backup" && starts[1].is_null(),
            "{starts}"
        );
    }

    // With the Jobs and their template gone, only the daemon knows the pods' labels.
    kubectl(&["delete", "cronjob", "backup", "--cascade=foreground"])?;
    assert_eq!(audit()?["total"]["lateUnderPolicy"], 2);
    api.delete(&policy)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_audit_and_explain_lead_with_a_missed_gate() -> Result<()> {
    let lab = Lab::start(Options::default())?;
    let spec = DaemonSpec::new(&["--gate=on", "--gate-subscribers=fw", "--gate-timeout=3s"]);
    let scene = Scene::on(&lab, "missed", spec)?;
    scene.daemon.wait_gate("holding")?;
    let (name, admin) = (&*scene.name, lab.path("pki/admin.kubeconfig"));
    let run = |words: &[&str]| {
        let mut command = scene.daemon.command(words);
        tools::run(command.args(["-n", name]).env("KUBECONFIG", &admin))
    };
    lab.api()
        .create_network_policy(name, "all", json!({"podSelector": {}}))?;
    let image = format!("--image={}", lab::BUSYBOX_IMAGE);
    lab.kubectl(&[
        "create", "deploy", "web", "-n", name, &image, "--", "sleep", "999",
    ])?;

    let story = wait_for("a verdict", || {
        Ok(Some(run(&["explain", "deploy/web"])?).filter(|it| !it.contains("(pending)")))
    })?;
    tools::progress(&story);
    let lead = Vec::from_iter(story.lines().skip(1).take(2));
    assert!(lead[0].starts_with("Missed the gate") && lead[0].contains("subscriber fw"));
    assert!(lead[1].starts_with("Cure:") && lead[1].contains("acknowledges"));
    assert!(!story.contains("--gate on"));

    let report = run(&["audit"])?;
    tools::progress(&report);
    assert!(report.starts_with("1 of 1 pods missed the gate"));
    for words in [
        "Deployment/web",
        "covers the starts since",
        "names 1 of the pods that missed",
    ] {
        assert!(report.contains(words), "{words}");
    }
    assert!(run(&["audit", "--since=2d"])?.contains("does not reach back"));
    let recent = run(&["audit", "--since=1ms"])?;
    assert!(
        recent.starts_with("0 of 0") && recent.contains("no start to judge"),
        "{recent}"
    );

    // A namespace that is called like a kind still works.
    lab.kubectl(&["create", "namespace", "jobs"])?;
    wait_until("its service account", || {
        let pod = PodSpec::new("x").0;
        lab.api()
            .create("/api/v1/namespaces/jobs/pods", &pod)
            .map(|_| true)
    })?;
    wait_until("its story", || {
        Ok(run(&["explain", "jobs/x"])?.starts_with("jobs/x on"))
    })
}
