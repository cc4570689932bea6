//! `verify` and `helm test` on two nodes, where the test knows the right answer.
//!
//! Whether the default chart wins the race depends on the machine, so `cargo xtask engines` shows that.

mod late_node;

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::deploy::{self, Release};
use lab::engines::{Engine, SlowLink, measure};
use lab::{Families, Lab, Options, wait_until};
use serde_json::{Value, json};
use tools::chart::{self, NAME, NAMESPACE, items};
use tools::{progress, run};

/// Far more than a pod takes from its address to its first instruction.
const ENGINE_DELAY: Duration = Duration::from_secs(2);
const ONE_HOOK: [&str; 3] = ["--singles=0", "--burst=0", "--hooks=1"];

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_failure_gets_its_own_explanation_and_the_advice_works() -> Result<()> {
    let lab = &Lab::start(Engine::KubeRouter.lab_options())?;
    let values = json!({"publish": ["none"], "includeNamespaces": ["default", "podip-*"]});
    let release = deploy::install(lab, &values)?;
    let left_out = measure::verify(lab)?
        .arg("--namespace=kube-public")
        .stderr(Stdio::piped())
        .output()?;
    let complaint = String::from_utf8(left_out.stderr)?;
    assert!(complaint.contains("leave out the namespace"), "{complaint}");
    let no_engine = verify(lab, &["--nodes=lab-2"], 1)?;
    assert_eq!(no_engine["verdict"], "no-engine");
    assert_eq!(no_engine["engine"], Value::Null);
    an_interrupt_leaves_nothing(lab)?;

    let link = SlowLink::open(lab)?;
    let _engine = Engine::KubeRouter.start_behind(lab, &link)?;
    let observing = verify(lab, &ONE_HOOK, 1)?;
    assert_eq!(observing["verdict"], "not-published");
    assert_eq!(observing["nodes"], json!(["lab", "lab-2"]));
    for row in items(&observing["rows"]) {
        for arm in ["without", "with"] {
            assert_eq!([&row[arm]["dropped"], &row[arm]["leaked"]], [1, 1]);
        }
    }
    follow_advice(lab, &release, &observing)?;

    link.set_delay(ENGINE_DELAY);
    let few = ["--singles=0", "--burst=2", "--hooks=0"];
    let slow = first_complaint(lab, &few)?;
    assert_eq!(slow["verdict"], "engine-slow");
    // The lab's engine has no pod, as on k3s.
    assert_eq!(slow["engine"], "kube-router");
    assert!(items(&slow["set"]).any(|it| it == "gate.engine=kube-router"));
    follow_advice(lab, &release, &slow)?;
    // Both engines are equally late, so chance decides whether the clients need the annotation.
    let cured = verify(lab, &few, 0)?;
    assert!(matches!(
        cured["verdict"].as_str(),
        Some("working" | "working-with-peers")
    ));

    // On the first node kube-router lets every pod reach the apiserver, whose address is local there.
    lab.kubectl(&["cordon", "lab"])?;
    crate::two_nodes::deny_all_traffic(lab, NAMESPACE)?;
    let log = helm_test(lab)?;
    ensure!(log.contains("Working: "), "{log}");
    Ok(())
}

/// Returns its log, once it has passed and cleaned up.
fn helm_test(lab: &Lab) -> Result<String> {
    let test = ["test", NAME, "--namespace", NAMESPACE, "--logs"];
    let log = run(lab.command(chart::helm()?).args(test))?;
    wait_until("the test's namespace and rights to go", || {
        let kinds = "namespaces,networkpolicies,serviceaccounts,roles,rolebindings,\
                     clusterroles,clusterrolebindings";
        let label = "--selector=app.kubernetes.io/name=podip-observer-test";
        Ok(lab
            .kubectl(&["get", kinds, "-A", "-o=name", label])?
            .is_empty())
    })?;
    Ok(log)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_an_engine_without_ipv6_is_found_and_the_cure_works() -> Result<()> {
    let lab = &Lab::start(Options {
        families: Families::V4V6,
        ..Engine::KubeRouter.lab_options()
    })?;
    let engine = Engine::NewestKubeRouter.start_for(lab, Families::V4)?;
    // With the gate, the last verdict does not depend on the machine's speed.
    let gate = json!({"enabled": true, "engine": "kube-router", "settle": "3s", "timeout": "20s"});
    let release = deploy::install(lab, &json!({"gate": gate}))?;
    release.wait_protected()?;
    let report = verify(lab, &ONE_HOOK, 1)?;
    assert_eq!(report["families"], json!(["IPv4", "IPv6"]));
    expect_open(&report, &["IPv6"; 4], "polices only IPv4");
    assert!(report["message"].to_string().contains("--enable-ipv6"));
    wait_until("the daemon to name the family too", || {
        Ok(release
            .exec(&["status"])?
            .contains("kube-router polices no IPv6"))
    })?;

    drop(engine);
    let _engine = Engine::NewestKubeRouter.start_for(lab, Families::V4V6)?;
    assert_eq!(verify(lab, &ONE_HOOK, 0)?["verdict"], "working");

    lab.run(&[
        "sh",
        "-c",
        "echo 0 >/proc/sys/net/bridge/bridge-nf-call-ip6tables",
    ])?;
    let bridged = verify(lab, &ONE_HOOK, 1)?;
    expect_open(&bridged, &["IPv6"; 2], "bridge-nf-call-ip6tables=1");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_either_missing_family_is_named_where_ipv6_comes_first() -> Result<()> {
    let lab = &Lab::start(Options {
        families: Families::V6V4,
        nodes: 1,
        ..Engine::KubeRouter.lab_options()
    })?;
    let _release = deploy::install(lab, &json!({}))?;
    let engine = Engine::NewestKubeRouter.start_for(lab, Families::V4)?;
    let report = verify(lab, &ONE_HOOK, 1)?;
    assert_eq!(report["families"], json!(["IPv6", "IPv4"]));
    expect_open(&report, &["IPv6"; 2], "polices only IPv4");

    drop(engine);
    let _engine = Engine::NewestKubeRouter.start_for(lab, Families::V6)?;
    let report = verify(lab, &ONE_HOOK, 1)?;
    expect_open(&report, &["IPv4"; 2], "polices only IPv6");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_the_only_family_may_be_ipv6() -> Result<()> {
    let lab = &Lab::start(Options {
        families: Families::V6,
        nodes: 1,
        ..Engine::KubeRouter.lab_options()
    })?;
    let _engine = Engine::NewestKubeRouter.start_for(lab, Families::V6)?;
    let gate = json!({"enabled": true, "engine": "kube-router", "settle": "3s", "timeout": "20s"});
    // The lab's apiserver has only IPv4, so the webhook's pods could not reach it.
    let values = json!({"gate": gate, "policies": {"keepEarlyIP": false}});
    let _release = deploy::install(lab, &values)?;
    let report = verify(lab, &ONE_HOOK, 0)?;
    assert_eq!(report["verdict"], "working");
    assert_eq!(report["families"], json!(["IPv6"]));
    Ok(())
}

/// `gaps` has the family of each. No chart value mends one.
fn expect_open(report: &Value, gaps: &[&str], words: &str) {
    assert_eq!(report["verdict"], "partly-enforced");
    assert_eq!(report["set"], json!([]));
    let families = Vec::from_iter(items(&report["gaps"]).map(|gap| gap["family"].clone()));
    assert_eq!(families, gaps);
    assert!(report["message"].to_string().contains(words), "{report:#}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_the_charts_strict_gate_is_not_taken_for_kubelet_alone() -> Result<()> {
    let lab = &Lab::start(Options {
        nodes: 1,
        ..Engine::KubeRouter.lab_options()
    })?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let gate = json!({
        "enabled": true, "strict": true, "requirePersistence": false,
        "engine": "kube-router", "settle": "2s",
    });
    let release = deploy::install(lab, &json!({"gate": gate}))?;
    release.wait_protected()?;
    let report = verify(lab, &["--singles=1", "--burst=0", "--hooks=0"], 0)?;
    assert_eq!(report["verdict"], "working");
    assert_eq!(report["families"], json!(["IPv4"]));
    assert_eq!(report["rows"][0]["without"], Value::Null);

    // Who may not exec needs that right, and not the step for a node whose daemon is broken.
    let role = ["create", "clusterrole", "lister", "--verb=list"];
    lab.kubectl(&[&role[..], &["--resource=pods"]].concat())?;
    let binding = ["create", "clusterrolebinding", "lister", "--user=lister"];
    lab.kubectl(&[&binding[..], &["--clusterrole=lister"]].concat())?;
    let mut cleanup = lab.command(lab.daemon_binary()?);
    cleanup.args(["cleanup", "--only-gate", "--all-nodes", "--as=lister"]);
    cleanup.arg("--best-effort").stderr(Stdio::piped());
    let mut complaint = String::new();
    wait_until("the role to count", || {
        let output = cleanup.output()?;
        complaint = String::from_utf8(output.stderr)?;
        Ok(output.status.code() == Some(1))
    })?;
    assert!(complaint.contains("right to exec"), "{complaint}");
    assert!(!complaint.contains("patch daemonset"), "{complaint}");
    Ok(())
}

fn verify(lab: &Lab, flags: &[&str], exit_code: i32) -> Result<Value> {
    let (code, report) = run_verify(lab, flags)?;
    assert_eq!(code, Some(exit_code), "{report:#}");
    Ok(report)
}

/// On a starved machine a pod can start more slowly than a late engine learns of it. All is then
/// well, and `verify` rightly says so.
fn first_complaint(lab: &Lab, flags: &[&str]) -> Result<Value> {
    for _ in 0..2 {
        let (code, report) = run_verify(lab, flags)?;
        if report["verdict"] != "working" {
            assert_eq!(code, Some(1), "{report:#}");
            return Ok(report);
        }
    }
    verify(lab, flags, 1)
}

fn run_verify(lab: &Lab, flags: &[&str]) -> Result<(Option<i32>, Value)> {
    let (before, started_at) = (objects(lab)?, Instant::now());
    let output = measure::verify(lab)?.args(flags).arg("-o=json").output()?;
    let report: Value = serde_json::from_slice(&output.stdout).context("no report")?;
    progress(format_args!(
        "after {:.0?}: {}",
        started_at.elapsed(),
        report["message"]
    ));
    assert_eq!(objects(lab)?, before);
    Ok((output.status.code(), report))
}

/// Both in a namespace of its own, and in one that it is lent.
fn an_interrupt_leaves_nothing(lab: &Lab) -> Result<()> {
    for flags in [&[][..], &["--namespace=default"]] {
        let before = objects(lab)?;
        let mut verify = lab.spawn(lab.daemon_binary()?, |it| it.arg("verify").args(flags))?;
        wait_until(
            "its pods",
            || Ok(objects(lab)?.contains("pod/podip-verify")),
        )?;
        verify.signal(libc::SIGINT)?;
        assert_eq!(verify.wait()?.code(), Some(2));
        assert_eq!(objects(lab)?, before);
    }
    Ok(())
}

/// It passes the words of the message on to Helm, as a user would.
fn follow_advice(lab: &Lab, release: &Release, report: &Value) -> Result<()> {
    let message = report["message"].as_str().context("no message")?;
    let (_, values) = message.split_once("--set '").context("no advice")?;
    let (values, _) = values.split_once('\'').context("no closing quote")?;
    let mut upgrade = deploy::helm_on(lab, "upgrade", &json!({}))?;
    run(upgrade.args(["--reset-then-reuse-values", "--set", values]))?;
    release.wait_rollout()?;
    release.wait_protected()
}

fn objects(lab: &Lab) -> Result<String> {
    let selector = "--field-selector=metadata.namespace!=kube-system";
    let inside = lab.kubectl(&[
        "get",
        "pods,networkpolicies,secrets,services",
        "-A",
        "-o=name",
        selector,
    ])?;
    Ok(inside + &lab.kubectl(&["get", "namespaces", "-o=name"])?)
}
