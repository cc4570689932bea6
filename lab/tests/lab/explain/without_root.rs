//! The plugin's own binary, for a user with `view` in one namespace. The chart has a fleet's values.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use lab::{Lab, Pod, PodSpec, deploy, millis, parse_time, wait_until};
use serde_json::{Value, json};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_viewer_learns_the_ip_when_it_was_published_and_any_trouble() -> Result<()> {
    let lab = Lab::shared()?;
    let values = json!({
        "serviceAccount": {"name": "agent"},
        "commonLabels": {"team": "network"},
        "publish": ["auto", "annotation"],
    });
    let release = deploy::install(lab, &values)?;
    release.wait_protected()?;
    let pods = lab.namespace("shop")?;
    let shop = &*pods.name;
    lab.kubectl(&[
        "create",
        "rolebinding",
        "view",
        "--clusterrole=view",
        "--user=viewer",
        "-n",
        shop,
    ])?;

    let before = SystemTime::now();
    pods.create(PodSpec::new("web").label("app", "web").held())?;
    let ips = pods.own_view("web")?.ips;
    let published = pods.wait_first("web", "show its IPs", Pod::has_ip)?;
    assert_eq!(
        published.pod.annotated_ips(),
        ips,
        "the strip rule took the daemon for another"
    );
    pods.create(PodSpec::new("broken").failing_sandbox())?;

    let plugin = std::env::var("LAB_PLUGIN").context("run this through cargo xtask test")?;
    let explain = |words: &[&str]| tools::run(lab.command(&plugin).arg("explain").args(words));
    let as_viewer = |words: &[&str]| explain(&[words, &["-n", shop, "--as=viewer"]].concat());
    let json = |text: String| anyhow::Ok(serde_json::from_str::<Value>(&text)?);

    let story = as_viewer(&["pod/web"])?;
    tools::progress(&story);
    for words in [
        &*ips[0],
        "Published: 20",
        "no Event reports any",
        "right to exec",
    ] {
        ensure!(story.contains(words), "no {words:?} in {story}");
    }
    for spelling in [
        &["web"][..],
        &["pod", "web"],
        &["-l", "app=web"],
        &[&ips[0]],
        &[&ips[1]],
    ] {
        let starts = json(as_viewer(&[spelling, &["-o=json"]].concat())?)?;
        assert_eq!(
            [&starts[0]["name"], &starts[0]["source"]],
            ["web", "pod"],
            "{spelling:?}"
        );
        assert_eq!(starts[0]["sandboxId"], pods.sandbox_id("web")?);
        let time = parse_time(&starts[0]["publishedAt"])?;
        // The apiserver keeps whole seconds.
        assert!(millis(before, time) > -1000.0 && time <= published.at);
    }
    wait_until("the trouble of the other pod", || {
        Ok(as_viewer(&["broken"])?.contains("FailedCreatePodSandBox"))
    })?;
    let absent = as_viewer(&["pod/nobody"]).err();
    assert!(
        format!("{absent:?}").contains("there is no pod"),
        "{absent:?}"
    );

    let as_admin = json(explain(&["pod/web", "-A", "-o=json", "--timeout=30s"])?)?;
    assert_eq!(as_admin[0]["source"], "daemon");

    let audit = tools::run(
        lab.command(&plugin)
            .args(["audit", "-o=json", "--timeout=30s"]),
    )?;
    assert!(parse_time(&json(audit)?["period"]["completeSince"])? < before);

    let job = PodSpec::new("once").script("true").into_job(1, 1);
    (lab.api()).create(&format!("/apis/batch/v1/namespaces/{shop}/jobs"), &job)?;
    wait_until("the Job's pod", || {
        Ok(as_viewer(&["job/once"])?.starts_with(&format!("{shop}/once-")))
    })?;

    let flows = lab.api().text("/metrics")?;
    let ours =
        r#"dispatched_requests_total{flow_schema="podip-observer",priority_level="workload-low"}"#;
    assert!(flows.contains(ours));
    pods.release("web")
}
