//! What the daemon's own token may write, and what others may write in its name.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::deploy::{self, NAME, NAMESPACE, Release, items};
use xtask::lab::{APISERVER_IP, Lab, NODE_NAME, Namespace, PodSpec, wait_until};

const IPS: &str = "podip-observer/pod-ips";
const SANDBOX: &str = "podip-observer/sandbox-id";
const NODE_IPS: &str = "podip-observer/node-ips";
const OPT_OUT: &str = "podip-observer/publish";
const CALICO_IP: &str = "cni.projectcalico.org/podIP";
const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";
const AWS: &str = "vpc.amazonaws.com/pod-ips";

/// Somebody who holds a token, and tries writes to one namespace as dry runs.
struct Bearer<'a> {
    lab: &'a Lab,
    pods: &'a Namespace<'a>,
    token: String,
}

impl Bearer<'_> {
    /// The refusal, if there is one.
    fn kubectl(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self
            .lab
            .command("kubectl")
            .args([
                "--kubeconfig=/dev/null",
                "--namespace",
                &self.pods.name,
                "--token",
                &self.token,
            ])
            .args([
                "--server",
                &format!("https://{APISERVER_IP}"),
                "--certificate-authority",
            ])
            .arg(self.lab.path("pki/ca.crt"))
            .args(args)
            .output()?;
        Ok(
            (!output.status.success())
                .then(|| String::from_utf8_lossy(&output.stderr).into_owned()),
        )
    }

    fn patch_status(&self, pod: &str, patch: &Value) -> Result<Option<String>> {
        let how = ["--subresource=status", "--type=merge", "--dry-run=server"];
        self.kubectl(
            &[
                &["patch", "pod", pod, "--patch", &patch.to_string()][..],
                &how,
            ]
            .concat(),
        )
    }

    /// Succeeds if the patch is refused for `cause`, or accepted where there is none.
    fn expect(&self, pod: &str, patch: &Value, cause: Option<&str>) -> Result<()> {
        let refusal = self.patch_status(pod, patch)?;
        let as_expected = match (&refusal, cause) {
            (Some(refusal), Some(cause)) => refusal.contains(cause),
            (refusal, cause) => refusal.is_none() && cause.is_none(),
        };
        ensure!(
            as_expected,
            "{patch} on {pod}: expected {cause:?}, got {refusal:?}"
        );
        Ok(())
    }
}

/// The token that kubelet mounted in the daemon's pod.
fn daemon_token(lab: &Lab, release: &Release) -> Result<String> {
    let pod = release.pod()?;
    let volume = items(&pod["spec"]["volumes"])
        .find_map(|volume| {
            volume["name"]
                .as_str()
                .filter(|_| volume["projected"].is_object())
        })
        .context("the daemon has no token")?;
    let uid = pod.uid();
    lab.read_file(format!(
        "/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~projected/{volume}/token"
    ))
}

fn annotate(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

fn set_ip() -> Value {
    json!({"status": {"podIP": "10.244.3.3", "podIPs": [{"ip": "10.244.3.3"}]}})
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_daemons_token_is_confined_to_its_node_and_its_modes() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::install(lab, &json!({}))?;
    let pods = lab.namespace("confined")?;
    pods.run(
        PodSpec::new("here")
            .label("app", "web")
            .annotation("owner", "web-team"),
    )?;
    let daemon = Bearer {
        lab,
        pods: &pods,
        token: daemon_token(lab, &release)?,
    };
    // Without the Node, the garbage collector would delete its pod.
    lab.api().create(
        "/api/v1/nodes",
        &json!({"metadata": {"name": "other"}, "spec": {"unschedulable": true}}),
    )?;
    let elsewhere = pods
        .create(PodSpec::new("elsewhere").spec(json!({"nodeName": "other"})))
        .and_then(|_| {
            wait_until("confinement to apply", || {
                daemon
                    .expect("elsewhere", &set_ip(), Some("its own node"))
                    .map(|()| true)
            })
        });
    lab.api().delete("/api/v1/nodes/other")?;
    elsewhere?;
    pods.create(PodSpec::new("unscheduled").spec(json!({"schedulerName": "nobody"})))?;
    daemon.expect(
        "unscheduled",
        &annotate(IPS, "10.244.3.3"),
        Some("its own node"),
    )?;

    for (patch, cause) in [
        (
            json!({"metadata": {"labels": {"app": "db"}}}),
            "no metadata",
        ),
        (json!({"metadata": {"labels": null}}), "no metadata"),
        (
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
            "no metadata",
        ),
        (json!({"status": {"phase": "Failed"}}), "no status field"),
        (json!({"status": {"conditions": null}}), "no status field"),
        (annotate("owner", "db-team"), "no annotation"),
        (annotate("owner", Value::Null), "no annotation"),
        (annotate(OPT_OUT, "false"), "no annotation"),
    ] {
        daemon.expect("here", &patch, Some(cause))?;
    }
    for forbidden in [
        &["label", "pod", "here", "tier=db", "--dry-run=server"][..],
        &["delete", "pod", "here", "--dry-run=server"],
        &["get", "secrets"],
        &["get", "node", NODE_NAME],
    ] {
        let refusal = daemon.kubectl(forbidden)?;
        assert!(
            refusal.as_ref().is_some_and(|it| it.contains("forbidden")),
            "{forbidden:?}: {refusal:?}"
        );
    }

    let token = lab.kubectl(&["create", "token", NAME, "--namespace", NAMESPACE])?;
    let of_no_node = Bearer {
        token: token.trim().to_owned(),
        ..daemon
    };
    of_no_node.expect("here", &set_ip(), Some("its own node"))?;

    for (mut values, may_set_ip, keys) in [
        (json!({}), true, &[IPS, SANDBOX][..]),
        (
            json!({"publish": ["calico"]}),
            false,
            &[IPS, SANDBOX, CALICO_IP, CALICO_IPS],
        ),
        (
            json!({"publish": ["status", "aws"], "followHostIP": true}),
            true,
            &[IPS, SANDBOX, NODE_IPS, AWS],
        ),
    ] {
        // The pod stays, and its token with it.
        values["updateStrategy"] = json!({"type": "OnDelete"});
        release.upgrade(&values)?;
        wait_until(&format!("the policy for {values}"), || {
            daemon.expect(
                "here",
                &set_ip(),
                (!may_set_ip).then_some("no status field"),
            )?;
            for key in [IPS, SANDBOX, NODE_IPS, CALICO_IP, CALICO_IPS, AWS] {
                let cause = (!keys.contains(&key)).then_some("no annotation");
                daemon.expect("here", &annotate(key, "10.244.3.3"), cause)?;
            }
            Ok(true)
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn forged_annotations_are_stripped_and_the_opt_out_is_not() -> Result<()> {
    let lab = Lab::shared()?;
    let _release = deploy::install(lab, &json!({"policies": {"stripAnnotations": true}}))?;
    let pods = lab.namespace("forged")?;
    let forged = |name| {
        let spec = PodSpec::new(name)
            .annotation(IPS, "10.9.9.9")
            .annotation(SANDBOX, "mine");
        spec.annotation(NODE_IPS, "10.9.9.9")
            .annotation("owner", "web-team")
    };
    wait_until("stripping to apply", || {
        let created = lab
            .api()
            .create(&pods.path("pods?dryRun=All"), &forged("web").0)?;
        Ok(created["metadata"]["annotations"][IPS].is_null())
    })?;

    let private = pods.create(forged("private").annotation(OPT_OUT, "false"))?;
    assert_eq!(
        private["metadata"]["annotations"],
        json!({OPT_OUT: "false", "owner": "web-team"})
    );
    let changed = lab
        .api()
        .patch(&pods.path("pods/private"), &annotate(OPT_OUT, "true"))?;
    assert_eq!(changed["metadata"]["annotations"][OPT_OUT], "true");

    // The daemon's own annotation stands, whoever tries to change it and through whichever path.
    pods.create(forged("web").held())?;
    let ips = pods.own_view("web")?.ips.join(",");
    pods.wait_latest("web", "be annotated", |pod| {
        pod.annotation(IPS) == Some(&ips)
    })?;
    for path in ["pods/web", "pods/web/status"] {
        let patch = json!({"metadata": {"annotations": {IPS: "10.9.9.9", NODE_IPS: "10.9.9.9", "path": path}}});
        let annotations = &lab.api().patch(&pods.path(path), &patch)?["metadata"]["annotations"];
        assert_eq!(annotations[IPS], ips);
        assert_eq!(annotations[NODE_IPS], Value::Null);
        assert_eq!(annotations["path"], path);
    }
    let removed = lab
        .api()
        .patch(&pods.path("pods/web/status"), &annotate(IPS, Value::Null))?;
    assert_eq!(removed["metadata"]["annotations"][IPS], Value::Null);
    Ok(())
}
