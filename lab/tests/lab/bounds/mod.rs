//! Nothing outside the daemon can use up its memory, or leave it deaf while it looks healthy.

mod commands;
mod firewall;
mod lists;
mod noisy;
mod plumbing;
mod python;
mod socket_flood;
mod starved;

use anyhow::Result;
use lab::{Namespace, PodSpec};

fn publishes_early(pods: &Namespace, name: &str) -> Result<()> {
    pods.create(PodSpec::new(name).held())?;
    pods.wait_early(name).map(drop)
}
