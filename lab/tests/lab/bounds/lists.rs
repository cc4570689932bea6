//! Large lists, and an apiserver whose history has changed.

use std::time::Instant;

use anyhow::Result;
use lab::usage::Usage;
use lab::{Daemon, Lab, NODE_NAME, Options, PodSpec, Service, wait_until};
use serde_json::json;
use tools::progress;

use super::publishes_early;

const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn memory_does_not_follow_the_size_of_finished_pods() -> Result<()> {
    let (without, with) = peaks(150, 200_000)?;
    // Holding the list even once would take twice as much.
    assert!(with - without < 14.0, "from {without} to {with} MiB");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_large_finished_pods_fit_in_48_mib() -> Result<()> {
    assert!(peaks(400, 200_000)?.1 <= 48.0);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_many_finished_pods_fit_in_48_mib() -> Result<()> {
    assert!(peaks(10_000, 4_000)?.1 <= 48.0);
    Ok(())
}

/// The daemon's peak memory with no pods, and over a start and a second list with these.
fn peaks(count: usize, padding: usize) -> Result<(f64, f64)> {
    let lab = own_lab()?;
    for service in [
        Service::Kubelet,
        Service::Scheduler,
        Service::ControllerManager,
    ] {
        lab.stop_service(service)?;
    }
    let peak_with = |daemon: &Daemon, pods: usize| {
        wait_until("the daemon to know every pod", || {
            let is_watching = daemon.metric("apiserver_connected", &[])? == 1.0;
            Ok(is_watching && daemon.metric("pods", &[])? == pods as f64)
        })?;
        anyhow::Ok(Usage::of(&lab, daemon.pid()?)?.peak_mib)
    };
    let without = peak_with(&Daemon::start(&lab, &[])?, 0)?;
    let finish = |number| {
        let name = format!("job-{number}");
        let env = json!({"env": [{"name": "PADDING", "value": "x".repeat(padding / 2)}]});
        let pod = PodSpec::new(&name)
            .annotation("padding", &"x".repeat(padding / 2))
            .label("job-name", &name)
            .container(env)
            .spec(json!({"nodeName": NODE_NAME}));
        lab.api().create(PODS, &pod.0)?;
        let finished = json!({"status": {"phase": "Succeeded"}});
        lab.api().patch(&format!("{PODS}/{name}/status"), &finished)
    };
    let mut size = 0;
    for number in 0..count {
        size = finish(number)?.to_string().len();
    }

    let daemon = Daemon::start(&lab, &[])?;
    let at_start = peak_with(&daemon, count)?;
    lab.restart_service(Service::Apiserver)?;
    finish(count)?;
    let with = peak_with(&daemon, count + 1)?;
    progress(format_args!(
        "{count} pods of {size} bytes: peak {at_start:.1} MiB at start, {with:.1} after listing \
         again, {without:.1} with no pods"
    ));
    Ok((without, with))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn publishing_goes_on_after_etcd_is_restored_from_a_backup() -> Result<()> {
    let lab = own_lab()?;
    let daemon = Daemon::start(&lab, &[])?;
    let (data, backup) = (lab.path("etcd"), lab.path("etcd-backup"));
    lab.signal_service(Service::Etcd, libc::SIGSTOP)?;
    tools::run(
        std::process::Command::new("cp")
            .arg("-a")
            .args([&data, &backup]),
    )?;
    lab.signal_service(Service::Etcd, libc::SIGCONT)?;

    // More revisions than the restored cluster reaches during this test.
    let lost = PodSpec::new("lost").spec(json!({"nodeName": NODE_NAME}));
    lab.api().create(PODS, &lost.0)?;
    for turn in 0..600 {
        let labels = json!({"metadata": {"labels": {"turn": turn.to_string()}}});
        lab.api().patch(&format!("{PODS}/lost"), &labels)?;
    }
    wait_until("the daemon to see the last revision", || {
        let records = daemon.records("default")?;
        Ok(records.iter().any(|it| it["labels"]["turn"] == "599"))
    })?;

    let restarted = Service::ALL
        .into_iter()
        .filter(|it| *it != Service::Containerd);
    (restarted.clone().rev()).try_for_each(|service| lab.stop_service(service))?;
    wait_until("the daemon to notice", || {
        Ok(daemon.metric("apiserver_connected", &[])? == 0.0)
    })?;
    std::fs::remove_dir_all(&data)?;
    std::fs::rename(&backup, &data)?;
    let restored_at = Instant::now();
    (restarted.clone()).try_for_each(|service| lab.start_service(service))?;

    let pods = lab.namespace("restored")?;
    publishes_early(&pods, "web")?;
    progress(format_args!(
        "published {:.1?} after etcd was started",
        restored_at.elapsed()
    ));
    assert_eq!(
        daemon.metric("pods", &[])?,
        1.0,
        "the lost pod is still known"
    );
    Ok(())
}

fn own_lab() -> Result<Lab> {
    Lab::start(Options {
        audit: false,
        ..Options::default()
    })
}
