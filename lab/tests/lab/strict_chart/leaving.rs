//! A strict gate goes on an explicit word, and only then.

use anyhow::Result;
use lab::deploy::{self, ALL_PODS};
use lab::{CONFLIST, Lab, Options, PodSpec, Service, wait_until};
use serde_json::json;
use tools::chart::{NAME, NAMESPACE, helm};

use super::{install, strict};
use crate::gate::{Joining, cni_configuration};

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_with_a_drop_in() -> Result<()> {
    let lab = &Joining::DropIn.start_lab(Options::default())?;
    helm_uninstall_without_the_daemons_rights(lab)?;
    turning_it_off_rolling_back_and_a_shutdown(lab)?;
    kubectl_delete(lab)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_the_entry_in_the_cnis_own_list() -> Result<()> {
    let lab = &Joining::EditedList.start_lab(Options::default())?;
    helm_uninstall_without_the_daemons_rights(lab)
}

fn run_helm(lab: &Lab, arguments: &[&str]) -> Result<String> {
    tools::run(
        lab.command(helm()?)
            .args(arguments)
            .args(["--namespace", NAMESPACE]),
    )
}

fn wait_no_pods(lab: &Lab) -> Result<()> {
    wait_until("the install's pods to go", || {
        Ok(lab
            .kubectl(&["get", "pods", "-A", "--output=name", "--selector", ALL_PODS])?
            .is_empty())
    })
}

fn is_in_chain(lab: &Lab) -> Result<bool> {
    Ok(cni_configuration(lab)?.contains("gate.sock"))
}

fn helm_uninstall_without_the_daemons_rights(lab: &Lab) -> Result<()> {
    let before = cni_configuration(lab)?;
    let release = install(lab, "none", &json!({}))?;
    let template = lab.read_file(CONFLIST)?;
    let pods = lab.namespace("leaving")?;
    pods.run(PodSpec::new("old"))?;

    // The restart ends the watches, which would outlast the rights.
    release.kubectl(&[
        "delete",
        "clusterrolebinding/podip-observer",
        "rolebinding/podip-observer-gate",
    ])?;
    lab.restart_service(Service::Apiserver)?;
    assert!(is_in_chain(lab)?);
    run_helm(lab, &["uninstall", NAME])?;
    release.was_uninstalled();
    wait_no_pods(lab)?;
    assert_eq!(cni_configuration(lab)?, before);
    pods.run(PodSpec::new("new"))?;

    // The CNI writes its list again, from a template that may still have the entry.
    lab.write_file(CONFLIST, 0o644, template)?;
    pods.run(PodSpec::new("later"))?;
    pods.empty()?;
    lab.write_conflist(&lab.default_conflist())
}

fn turning_it_off_rolling_back_and_a_shutdown(lab: &Lab) -> Result<()> {
    let before = cni_configuration(lab)?;
    let release = install(lab, "none", &json!({}))?;
    let pods = lab.namespace("leaving")?;
    let wait_left = || {
        wait_until(
            "the gate to leave",
            || Ok(cni_configuration(lab)? == before),
        )
    };

    release.upgrade(&json!({"gate": {"enabled": false}}))?;
    wait_left()?;
    release.wait_rollout()?;
    release.upgrade(&strict("none"))?;
    release.wait_rollout()?;
    assert!(is_in_chain(lab)?);

    let pid = release.pid()?.to_string();
    lab.stop_service(Service::Apiserver)?;
    lab.run(&["kill", "-TERM", &pid])?;
    wait_until("the daemon to end", || {
        Ok(lab.run(&["kill", "-0", &pid]).is_err())
    })?;
    lab.reboot(|| lab.stop_service(Service::Apiserver))?;
    assert!(is_in_chain(lab)?);
    lab.start_service(Service::Apiserver)?;
    pods.run(PodSpec::new("rebooted"))?;
    assert!(is_in_chain(lab)?);

    run_helm(lab, &["rollback", NAME, "2"])?;
    wait_left()?;
    pods.run(PodSpec::new("rolled-back")).map(drop)
}

fn kubectl_delete(lab: &Lab) -> Result<()> {
    let before = cni_configuration(lab)?;
    let release = deploy::apply_rendered(lab, &strict("none"))?;
    assert!(is_in_chain(lab)?);
    // Without the `cleanup` that the manual asks for, which could reach only this node.
    let manifest = format!("--filename={}", lab.path("rendered.yaml").display());
    lab.kubectl(&["delete", &manifest])?;
    release.was_uninstalled();
    wait_no_pods(lab)?;
    assert_eq!(cni_configuration(lab)?, before);
    lab.namespace("leaving")?.run(PodSpec::new("new")).map(drop)
}
