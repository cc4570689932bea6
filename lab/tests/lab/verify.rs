//! `verify` and `helm test` on two nodes, where the test knows the right answer.
//!
//! Whether the default chart wins the race depends on the machine, so `cargo xtask engines` shows that.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::deploy::{self, Release};
use lab::engines::{Engine, SlowLink, measure};
use lab::{Lab, wait_until};
use serde_json::{Value, json};
use tools::chart::{self, NAME, NAMESPACE, items};
use tools::{progress, run};

/// Far more than a pod takes from its address to its first instruction.
const ENGINE_DELAY: Duration = Duration::from_secs(2);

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
    an_interrupt_leaves_nothing(lab)?;

    let link = SlowLink::open(lab)?;
    let _engine = Engine::KubeRouter.start_behind(lab, &link)?;
    let observing = verify(lab, &["--singles=0", "--burst=0", "--hooks=1"], 1)?;
    assert_eq!(observing["verdict"], "not-published");
    assert_eq!(observing["nodes"], json!(["lab", "lab-2"]));
    for row in items(&observing["rows"]) {
        for arm in ["without", "with"] {
            assert_eq!([&row[arm]["dropped"], &row[arm]["leaked"]], [1, 1]);
        }
    }
    follow_advice(lab, &release, &observing)?;

    link.set_delay(ENGINE_DELAY);
    let few = ["--singles=1", "--burst=2", "--hooks=0"];
    let slow = verify(lab, &few, 1)?;
    assert_eq!(slow["verdict"], "engine-slow");
    follow_advice(lab, &release, &slow)?;
    assert_eq!(verify(lab, &few, 0)?["verdict"], "working");

    // On the first node kube-router lets every pod reach the apiserver, whose address is local there.
    lab.kubectl(&["cordon", "lab"])?;
    crate::two_nodes::deny_all_traffic(lab, NAMESPACE)?;
    let test = ["test", NAME, "--namespace", NAMESPACE, "--logs"];
    let log = run(lab.command(chart::helm()?).args(test))?;
    ensure!(log.contains("Working: "), "{log}");
    wait_until("the test's namespace and rights to go", || {
        let kinds = "namespaces,networkpolicies,serviceaccounts,roles,rolebindings,\
                     clusterroles,clusterrolebindings";
        let label = "--selector=app.kubernetes.io/name=podip-observer-test";
        Ok(lab
            .kubectl(&["get", kinds, "-A", "-o=name", label])?
            .is_empty())
    })
}

fn verify(lab: &Lab, flags: &[&str], exit_code: i32) -> Result<Value> {
    let (before, started_at) = (objects(lab)?, Instant::now());
    let output = measure::verify(lab)?.args(flags).arg("-o=json").output()?;
    let report: Value = serde_json::from_slice(&output.stdout).context("no report")?;
    progress(format_args!(
        "after {:.0?}: {}",
        started_at.elapsed(),
        report["message"]
    ));
    assert_eq!(output.status.code(), Some(exit_code), "{report:#}");
    assert_eq!(objects(lab)?, before);
    Ok(report)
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
    let values = values.trim_end_matches("'.");
    let mut upgrade = deploy::helm_on(lab, "upgrade", &json!({}))?;
    run(upgrade.args(["--reset-then-reuse-values", "--set", values]))?;
    release.wait_rollout()?;
    release.wait_protected()
}

fn objects(lab: &Lab) -> Result<String> {
    let selector = "--field-selector=metadata.namespace!=kube-system";
    let inside = lab.kubectl(&[
        "get",
        "pods,networkpolicies,secrets",
        "-A",
        "-o=name",
        selector,
    ])?;
    Ok(inside + &lab.kubectl(&["get", "namespaces", "-o=name"])?)
}
