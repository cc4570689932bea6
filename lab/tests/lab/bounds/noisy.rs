//! A pod that floods the kernel with programs, addresses and namespaces of its own.

use std::time::Duration;

use anyhow::{Context, Result};
use lab::{PodSpec, millis, wait_until};
use serde_json::json;
use tools::progress;

use crate::scene::Scene;

/// Each nested netns is what Docker gives a container: an `eth0` with an address, and a program.
const NOISE: &str = r#"while :; do /bin/true; done &
    while :; do
        unshare -n -m sh -c 'ip link set lo name eth0; ip address add 172.17.0.2/16 dev eth0' &&
            echo nested
    done"#;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_noisy_pod_makes_no_neighbour_late_or_wrong() -> Result<()> {
    start_beside_the_noise(4)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_twenty_pods_start_beside_a_noisy_one() -> Result<()> {
    start_beside_the_noise(20)
}

fn start_beside_the_noise(neighbours: usize) -> Result<()> {
    let scene = Scene::new("noisy", &["--resync-interval", "1h"])?;
    let capabilities = json!({"capabilities": {"add": ["NET_ADMIN", "SYS_ADMIN"]}});
    let noisy = PodSpec::new("noisy").script(NOISE);
    let record = scene.start(noisy.container(json!({"securityContext": capabilities})))?;

    // Nested namespaces are no reason to ask the runtime, so the polling of the start dies down.
    let lists = || (scene.daemon).metric("runtime_requests_total", &[("method", "list")]);
    let nested = || anyhow::Ok(scene.log("noisy")?.matches("nested").count());
    wait_until("two noisy seconds without a list", || {
        let (lists_before, nested_before) = (lists()?, nested()?);
        std::thread::sleep(Duration::from_secs(2));
        Ok(nested()? > nested_before && lists()? == lists_before)
    })?;

    // The pod's own `ip` takes no batches, and is a hundred times slower without.
    let change =
        |n| format!("address add 10.9.0.{n}/32 dev eth0\naddress del 10.9.0.{n}/32 dev eth0\n");
    let batch: String = (1..=250).map(change).collect();
    scene
        .lab
        .write_file("/run/noise", 0o644, batch.repeat(10))?;
    let netns = format!(
        "--net={}",
        record["netnsPath"].as_str().context("no netns")?
    );
    let mut addresses = scene.lab.spawn("nsenter", |command| {
        command.args([
            &netns,
            "sh",
            "-c",
            "while ip -batch /run/noise; do echo; done",
        ])
    })?;
    wait_until("the flood of addresses", || {
        Ok(!addresses.lines().is_empty())
    })?;

    let names: Vec<_> = (0..neighbours).map(|n| format!("quiet-{n}")).collect();
    for name in &names {
        scene.create(PodSpec::new(name).held())?;
    }
    let mut leads = Vec::new();
    for name in &names {
        let (published, own) = (scene.wait_early(name)?, scene.own_view(name)?);
        scene.wait_published(name, &own.ips)?;
        scene.only_ever_had(name, &own.ips)?;
        leads.push(millis(published.at, own.first_instruction));
    }
    assert!(addresses.is_running());
    scene.only_ever_had("noisy", &record.ips())?;

    leads.sort_by(f64::total_cmp);
    progress(format_args!(
        "under {} address changes and {} namespaces, the status led the first instruction by \
         {:.0} ms at least and {:.0} ms in the median; {} events were lost",
        addresses.lines().len() * 5000,
        nested()?,
        leads[0],
        leads[neighbours / 2],
        scene.daemon.metric("lost_events_total", &[])?,
    ));
    Ok(())
}
