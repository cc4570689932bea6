//! A daemon that cannot do its job says so.

use anyhow::{Context, Result, ensure};
use lab::{DaemonSpec, Lab, NODE_IPV4, PodSpec, Service, deploy, wait_until};
use serde_json::json;
use tools::chart::{NAME, NAMESPACE};

use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_rollout_stops_at_a_daemon_that_has_never_worked() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::install(lab, &json!({}))?;
    let readiness = || {
        lab.netns()
            .http_get(&format!("{NODE_IPV4}:9784"), "/readyz")
    };
    let stops = |cause: &str| {
        wait_until(cause, || {
            let (code, body) = readiness()?;
            ensure!(code == 503 && body.contains(cause), "{code} {body}");
            Ok(true)
        })?;
        let status = [
            "rollout",
            "status",
            "daemonset",
            NAME,
            "-n",
            NAMESPACE,
            "--timeout=1s",
        ];
        ensure!(
            lab.kubectl(&status).is_err(),
            "the rollout went on despite {cause}"
        );
        anyhow::Ok(())
    };

    let wrong_name = json!([{"name": "PODIP_OBSERVER_NODE_NAME", "value": "typo"}]);
    release.upgrade(&json!({"extraEnv": wrong_name}))?;
    stops("the node name typo is wrong")?;
    release.upgrade(&json!({"extraEnv": [], "apiserver": {"url": "https://127.0.0.1:1"}}))?;
    stops("cannot reach the apiserver at https://127.0.0.1:1")?;

    // The operator's own mounts stand in for the node's root, and the one for pods' namespaces is missing.
    let runtime = json!({"name": "runtime", "hostPath": {"path": "/run/containerd"}});
    release.upgrade(&json!({
        "apiserver": {"url": ""},
        "runtime": {"hostRoot": "/host"},
        "extraVolumes": [runtime],
        "extraVolumeMounts": [{"name": "runtime", "mountPath": "/host/run/containerd"}],
    }))?;
    release.wait_rollout()?;
    let pods = lab.namespace("netns")?;
    pods.run(PodSpec::new("web"))?;
    wait_until("the directory to be named", || {
        Ok(release.log()?.contains("/run/netns cannot be seen"))
    })?;
    assert_eq!(
        release.metric("problem", &[("part", "netns-directory")])?,
        1.0
    );
    assert_eq!(release.metric("early_identity", &[])?, 0.0);
    let failure = release
        .exec(&["check"])
        .err()
        .context("check finds no fault")?;
    assert!(
        format!("{failure:#}").contains("is no netns here"),
        "{failure:#}"
    );

    let cleanup = lab
        .command(tools::build::daemon()?)
        .args(["cleanup", "--dry-run"])
        .output()?;
    assert!(String::from_utf8(cleanup.stderr)?.contains("is still running"));

    let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/podip-observer";
    lab.api().delete(binding)?;
    assert_eq!(readiness()?.0, 200);
    lab.kubectl(&["rollout", "restart", "daemonset", NAME, "-n", NAMESPACE])?;
    stops("ClusterRole")
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_helm_install_waits_in_vain_for_a_daemon_that_cannot_work() -> Result<()> {
    let lab = Lab::shared()?;
    drop(deploy::install(lab, &json!({}))?);
    let without_rights = lab.path("chart-without-rights");
    tools::run(
        lab.command("cp")
            .arg("-rT")
            .arg(tools::chart::path("chart"))
            .arg(&without_rights),
    )?;
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: podip-observer}}";
    tools::write(&without_rights.join("templates/rbac.yaml"), account)?;
    let wrong_name = json!([{"name": "PODIP_OBSERVER_NODE_NAME", "value": "typo"}]);
    for (chart, values, succeeds) in [
        (without_rights, json!({}), false),
        (
            tools::chart::path("chart"),
            json!({"apiserver": {"url": "https://127.0.0.1:1"}}),
            false,
        ),
        (
            tools::chart::path("chart"),
            json!({"extraEnv": wrong_name}),
            false,
        ),
        (tools::chart::path("chart"), json!({}), true),
    ] {
        let helm = |verb| {
            let mut helm = lab.command(tools::chart::helm()?);
            helm.args([verb, NAME, "-n", NAMESPACE, "--wait"]);
            anyhow::Ok(helm)
        };
        let install = tools::run(helm("install")?.arg(chart).args([
            "--timeout=25s",
            "--set-json",
            &values.to_string(),
        ]));
        tools::run(helm("uninstall")?.arg("--cascade=foreground"))?;
        ensure!(install.is_ok() == succeeds, "{values}: {install:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_frozen_runtime_is_not_called_connected() -> Result<()> {
    let lab = Lab::shared()?;
    let scene = Scene::on(lab, "frozen", DaemonSpec::new(&["--resync-interval=1s"]))?;
    lab.signal_service(Service::Containerd, libc::SIGSTOP)?;
    let frozen = (scene.daemon.wait_problem("the runtime does not answer"))
        .and_then(|_| scene.daemon.metric("runtime_connected", &[]));
    lab.signal_service(Service::Containerd, libc::SIGCONT)?;
    assert_eq!(frozen?, 0.0);
    assert_eq!(scene.daemon.http("/readyz")?.0, 200);
    scene.wait_metric("runtime_connected", &[], 1)
}
