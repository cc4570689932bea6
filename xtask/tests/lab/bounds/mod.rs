//! Nothing outside the daemon can use up its memory, or leave it deaf while it looks healthy.

mod commands;
mod lists;
mod noisy;
mod plumbing;
mod python;
mod socket_flood;

use anyhow::{Result, ensure};
use xtask::lab::{Namespace, Pod, PodSpec, Version};

/// Kubelet cannot publish a held pod, so its IPs are the daemon's work.
fn wait_early(pods: &Namespace, name: &str) -> Result<Version> {
    let ips = pods.own_view(name)?.ips;
    let published = pods.wait_first(name, "show its IPs", |pod: &Pod| pod.ips() == ips)?;
    ensure!(published.pod.phase() == "Pending", "{name} was late");
    Ok(published)
}

fn publishes_early(pods: &Namespace, name: &str) -> Result<()> {
    pods.create(PodSpec::new(name).held())?;
    wait_early(pods, name).map(drop)
}
