//! Every way of installing and upgrading is protected, and the daemon says so only while it is.

use std::process::Command;

use anyhow::{Result, ensure};
use lab::{Kubernetes, Lab, Namespace, Options, Pod, PodSpec, Rules, deploy, wait_for, wait_until};
use serde_json::{Value, json};
use tools::chart::{NAME, NAMESPACE};
use tools::{build, image, run};

const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";
const DAEMONSET: &str = "daemonset/podip-observer";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_running_daemon_notices_the_keep_rule_and_calico_when_they_arrive() -> Result<()> {
    let lab = Lab::shared()?;
    let no_rules = json!({"policies": {"keepEarlyIP": false, "stripAnnotations": false}});
    let release = deploy::apply_rendered(lab, &no_rules)?;
    let pods = lab.namespace("arrivals")?;
    let status = wait_status(lab, "restored")?;
    assert_eq!(status["publish"], json!(["status"]));
    assert!(published(&pods, "before")?["metadata"]["annotations"].is_null());

    let rules = Rules::in_webhook(lab)?;
    let _calico = Calico::install(lab, "projectcalico.org", "v3")?;
    wait_status(lab, "prevented")?;
    for (state, value) in [("prevented", 1.0), ("restored", 0.0)] {
        let gauge = release.metric("erasure_protection", &[("state", state)])?;
        assert_eq!(gauge, value, "{state}");
    }
    gets_calicos_keys(lab, &pods)?;
    drop(rules);
    wait_status(lab, "restored").map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_rendered_chart_is_protected_with_its_webhook_on_the_nodes_network() -> Result<()> {
    let lab = Lab::shared()?;
    let _calico = Calico::install(lab, "crd.projectcalico.org", "v1")?;
    let values = json!({"webhook": {"hostNetwork": true, "port": 10260, "replicas": 1}});
    let _release = deploy::apply_rendered(lab, &values)?;

    wait_status(lab, "prevented")?;
    gets_calicos_keys(lab, &lab.namespace("rendered")?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_the_last_release_upgrades_while_the_served_versions_change() -> Result<()> {
    let mut lab = Lab::start(Options::default())?;
    deploy::import_image(&lab, image::NAME)?;
    deploy::import_last_release(&lab)?;
    let released = build::last_release_source()?.join("deploy/chart");
    run(helm(&lab, &["install", NAME, "--set=listen.port=9785"])?.arg(&released))?;
    let upgrade = |lab: &Lab, flags: &[&str]| {
        let mut command = helm(lab, &["upgrade", NAME])?;
        run(command.arg(tools::chart::path("chart")).args(flags))
    };
    let has_webhook = |lab: &Lab| kubectl(lab, &["get", deploy::WEBHOOK]).is_ok();

    let notes = upgrade(&lab, &["--reset-then-reuse-values"])?;
    says(&notes, &["A webhook stops"])?;
    wait_status(&lab, "prevented")?;
    // The webhook's certificates are no conflict, and no reason to change anything.
    upgrade(&lab, &["--reuse-values"])?;
    let bundle = "-o=jsonpath={.webhooks[0].clientConfig.caBundle}";
    assert_ne!(
        kubectl(&lab, &["get", "mutatingwebhookconfiguration", NAME, bundle])?,
        ""
    );

    lab.serve_mutating_policies(&["v1alpha1", "v1beta1"])?;
    let alpha = "--set=policies.mutatingAPIVersion=v1alpha1";
    let notes = upgrade(&lab, &["--reset-then-reuse-values", alpha])?;
    says(&notes, &["An admission policy stops"])?;
    assert_eq!((policies(&lab)?, has_webhook(&lab)), (2, false));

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
    says(&run(install.arg(auto))?, &["An admission policy stops"])?;
    assert_eq!(daemonset()?, before);
    let ports = "-o=jsonpath={.spec.template.spec.containers[0].ports[0].containerPort}";
    assert_eq!(kubectl(&lab, &["get", DAEMONSET, ports])?, "9785");

    let old_values = format!("--values={}", released.join("values.yaml").display());
    says(
        &upgrade(&lab, &[&old_values])?,
        &["An admission policy stops"],
    )?;
    wait_status(&lab, "prevented")?;
    published(&lab.namespace("protected")?, "web")?;
    says(
        &upgrade(&lab, &["--set=policies.keepEarlyIP=false"])?,
        &["UNPROTECTED"],
    )?;
    wait_status(&lab, "restored").map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_kubernetes_1_33_is_protected_with_and_without_the_alpha_policies() -> Result<()> {
    let mut lab = Lab::start(Options {
        kubernetes: Kubernetes::V1_33,
        ..Options::default()
    })?;
    let node = lab.api().get("/api/v1/nodes/lab")?;
    says(
        &node["status"]["nodeInfo"]["kubeletVersion"].to_string(),
        &["v1.33."],
    )?;
    let keeps_the_ip = |lab: &Lab| {
        let release = deploy::install(lab, &json!({}))?;
        release.wait_protected()?;
        let pods = lab.namespace("kept")?;
        // The hook outlasts two of the ticks at which kubelet erases.
        pods.create(PodSpec::new("web").post_start("sleep 25"))?;
        let ips = pods.wait_early("web")?.pod.ips();
        pods.wait_first("web", "run", Pod::is_running)?;
        assert_eq!(crate::erasures::ips_over_time(&pods, "web"), [ips]);
        anyhow::Ok(())
    };

    keeps_the_ip(&lab)?;
    lab.serve_mutating_policies(&["v1alpha1"])?;
    keeps_the_ip(&lab)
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
