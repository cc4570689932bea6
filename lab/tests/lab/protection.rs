//! Installs that start out unprotected: they work, they say so, and the documented cure cures them.

use std::process::Command;

use anyhow::{Result, ensure};
use lab::{
    Kubernetes, Lab, Namespace, Options, Pod, PodSpec, Policy, deploy, wait_for, wait_until,
};
use serde_json::{Value, json};
use tools::chart::{NAME, NAMESPACE};
use tools::{build, image, run};

const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";
const DAEMONSET: &str = "daemonset/podip-observer";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_running_daemon_notices_the_policy_and_calico_when_they_arrive() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::apply(lab)?;
    let pods = lab.namespace("arrivals")?;
    let status = wait_status(lab, "restored")?;
    assert_eq!(status["publish"], json!(["status", "annotation"]));
    assert_eq!(
        release.metric("erasure_protection", &[("state", "restored")])?,
        1.0
    );
    assert_eq!(published(&pods, "before")?.annotation(CALICO_IPS), None);

    let _keep = Policy::apply(lab, "keep-early-ip")?;
    let _strip = Policy::apply(lab, "strip-annotations")?;
    let _calico = Calico::install(lab, "projectcalico.org", "v3")?;

    wait_status(lab, "prevented")?;
    for (state, value) in [("prevented", 1.0), ("restored", 0.0)] {
        let gauge = release.metric("erasure_protection", &[("state", state)])?;
        assert_eq!(gauge, value, "{state}");
    }
    gets_calicos_keys(lab, &pods)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_rendered_chart_is_protected_once_it_is_told_the_version() -> Result<()> {
    let lab = Lab::shared()?;
    let _calico = Calico::install(lab, "crd.projectcalico.org", "v1")?;
    let values = json!({"policies": {"mutatingAPIVersion": "v1beta1"}});
    let _release = deploy::apply_rendered(lab, &values)?;

    wait_status(lab, "prevented")?;
    gets_calicos_keys(lab, &lab.namespace("rendered")?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_last_release_upgrades_while_the_served_versions_change() -> Result<()> {
    let mut lab = Lab::start(Options {
        apiserver_flags: Vec::new(),
        ..Options::default()
    })?;
    deploy::import_image(&lab, image::NAME)?;
    deploy::import_last_release(&lab)?;
    let released = build::last_release_source()?.join("deploy/chart");
    run(helm(&lab, &["install", NAME, "--set=listen.port=9785"])?.arg(&released))?;
    let upgrade = |lab: &Lab, flags: &[&str]| {
        let mut command = helm(lab, &["upgrade", NAME])?;
        run(command.arg(tools::chart::path("chart")).args(flags))
    };

    let notes = upgrade(&lab, &["--reuse-values"])?;
    says(&notes, &["UNPROTECTED", "--feature-gates"])?;
    says(&notes, &["--reset-then-reuse-values"])?;
    let status = wait_status(&lab, "restored")?;
    assert!(
        status["erasuresDetail"]
            .as_str()
            .is_some_and(|it| !it.is_empty()),
        "{status}"
    );
    published(&lab.namespace("unprotected")?, "web")?;

    // The cluster starts to serve the policies. The last release's defaults keep them off.
    lab.serve_mutating_policies(&["v1alpha1", "v1beta1"])?;
    let notes = upgrade(&lab, &["--reuse-values"])?;
    says(&notes, &["UNPROTECTED", "--reset-then-reuse-values"])?;
    assert_eq!(policies(&lab)?, 0);
    let alpha = "--set=policies.mutatingAPIVersion=v1alpha1";
    let notes = upgrade(&lab, &["--reset-then-reuse-values", alpha])?;
    says(&notes, &["is protected"])?;
    assert_eq!(policies(&lab)?, 2);

    // It stops serving the version that Helm has stored, so Helm cannot read its own release.
    lab.serve_mutating_policies(&["v1beta1"])?;
    let auto = "--set=policies.mutatingAPIVersion=auto";
    let Err(refusal) = upgrade(&lab, &["--reset-then-reuse-values", auto]) else {
        anyhow::bail!("Helm now copes with this, so docs/operations.md needs no way round it");
    };
    says(&format!("{refusal:#}"), &["no matches for kind"])?;
    let daemonset = || kubectl(&lab, &["get", DAEMONSET, "-o=jsonpath={.metadata.uid}"]);
    let before = daemonset()?;

    // The steps in docs/operations.md.
    let saved = lab.path("values.yaml");
    let values = run(&mut helm(&lab, &["get", "values", NAME, "--output=yaml"])?)?;
    tools::write(&saved, values)?;
    let records = "--selector=owner=helm,name=podip-observer";
    kubectl(&lab, &["delete", "secrets", records])?;
    let mut install = helm(&lab, &["install", NAME])?;
    install
        .arg(tools::chart::path("chart"))
        .arg("--values")
        .arg(saved);
    says(&run(install.arg(auto))?, &["is protected"])?;
    assert_eq!(daemonset()?, before);
    let ports = "-o=jsonpath={.spec.template.spec.containers[0].ports[0].containerPort}";
    assert_eq!(kubectl(&lab, &["get", DAEMONSET, ports])?, "9785");

    // With no flag, and with a copy of the last release's values, which turn the policies off.
    says(&upgrade(&lab, &[])?, &["is protected"])?;
    wait_status(&lab, "prevented")?;
    published(&lab.namespace("protected")?, "web")?;
    let old_values = format!("--values={}/values.yaml", released.display());
    says(&upgrade(&lab, &[&old_values])?, &["UNPROTECTED"])?;
    assert_eq!(policies(&lab)?, 0);
    wait_status(&lab, "restored").map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_kubernetes_1_33_is_protected_once_it_serves_the_alpha_policies() -> Result<()> {
    let mut lab = Lab::start(Options {
        kubernetes: Kubernetes::V1_33,
        apiserver_flags: Vec::new(),
        ..Options::default()
    })?;
    let node = lab.api().get("/api/v1/nodes/lab")?;
    says(
        &node["status"]["nodeInfo"]["kubeletVersion"].to_string(),
        &["v1.33."],
    )?;
    let install = |lab: &Lab, erasures| {
        let _release = deploy::install(lab, &json!({}))?;
        wait_status(lab, erasures)?;
        let pods = lab.namespace(erasures)?;
        // The hook outlasts two of the ticks at which kubelet erases.
        pods.create(PodSpec::new("web").post_start("sleep 25"))?;
        let ips = pods.wait_early("web")?.pod.ips();
        assert_eq!(
            pods.wait_first("web", "run", Pod::is_running)?.pod.ips(),
            ips
        );
        let versions = pods
            .history("web")
            .into_iter()
            .map(|version| version.pod.has_ip());
        anyhow::Ok(versions.skip_while(|has_ip| !has_ip).any(|has_ip| !has_ip))
    };

    assert!(install(&lab, "restored")?, "kubelet erased nothing");
    lab.serve_mutating_policies(&["v1alpha1"])?;
    assert!(!install(&lab, "prevented")?, "the IP was erased");
    Ok(())
}

fn helm(lab: &Lab, arguments: &[&str]) -> Result<Command> {
    let mut command = lab.command(tools::chart::helm()?);
    command.args(["--namespace", NAMESPACE]).args(arguments);
    Ok(command)
}

fn kubectl(lab: &Lab, arguments: &[&str]) -> Result<String> {
    lab.kubectl(&[&["--namespace", NAMESPACE], arguments].concat())
}

fn says(text: &str, phrases: &[&str]) -> Result<()> {
    for phrase in phrases {
        ensure!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
    Ok(())
}

fn policies(lab: &Lab) -> Result<usize> {
    let path = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies";
    Ok(lab.api().list(path)?.len())
}

fn status(lab: &Lab) -> Result<Value> {
    let exec = ["exec", DAEMONSET, "--", NAME, "status", "--output=json"];
    Ok(serde_json::from_str(&kubectl(lab, &exec)?)?)
}

fn wait_status(lab: &Lab, erasures: &str) -> Result<Value> {
    kubectl(lab, &["rollout", "status", DAEMONSET, "--timeout=120s"])?;
    wait_for(
        &format!("the daemon to say that erasures are {erasures}"),
        || {
            let status = status(lab)?;
            ensure!(status["erasures"] == erasures, "{status}");
            Ok(Some(status))
        },
    )
}

/// Creates a pod that only the daemon can publish, and waits until it has.
fn published(pods: &Namespace, name: &str) -> Result<Pod> {
    pods.create(PodSpec::new(name).held())?;
    Ok(pods.wait_early(name)?.pod)
}

fn gets_calicos_keys(lab: &Lab, pods: &Namespace) -> Result<()> {
    wait_until("the daemon to notice Calico", || {
        Ok(status(lab)?["publish"] == json!(["status", "annotation", "calico"]))
    })?;
    let pod = published(pods, "under-calico")?;
    assert_eq!(pod.annotation(CALICO_IPS), Some(&*pod.ips().join(",")));
    Ok(())
}

/// One of Calico's resources, which makes the apiserver serve its group until this drops.
struct Calico<'a> {
    lab: &'a Lab,
    definition: String,
}

impl<'a> Calico<'a> {
    fn install(lab: &'a Lab, group: &str, version: &str) -> Result<Self> {
        let name = format!("ippools.{group}");
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let definition = json!({
            "metadata": {"name": name},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {"kind": "IPPool", "plural": "ippools"},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        lab.api().create(definitions, &definition)?;
        Ok(Self {
            lab,
            definition: format!("customresourcedefinition/{name}"),
        })
    }
}

impl Drop for Calico<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.lab.kubectl(&["delete", &self.definition]) {
            eprintln!("cannot remove {}: {error:#}", self.definition);
        }
    }
}
