//! `cargo xtask engines`: `verify` under a stock engine, with the default chart.

use std::env;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use tools::{build, progress};

use super::Engine;
use crate::cluster::{Lab, Options, Setting};
use crate::deploy::{self, Release};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value_t)]
    engine: Engine,
    /// The versions of Kubernetes and containerd
    #[arg(long, value_enum, default_value_t)]
    setting: Setting,
    /// How many clients start one by one
    #[arg(long, default_value_t = 20)]
    singles: u8,
    /// How many clients start at once
    #[arg(long, default_value_t = 15)]
    burst: u8,
    /// Limit kubelet's requests a second, which makes its status writes late
    #[arg(long)]
    kubelet_qps: Option<u16>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = arguments.setting.of(arguments.engine.lab_options());
    if let Some(qps) = arguments.kubelet_qps {
        options.kubelet_config = json!({"kubeAPIQPS": qps, "kubeAPIBurst": 2 * u32::from(qps)});
    }
    let lab = start_lab(arguments.engine, options)?;
    let _engine = arguments.engine.start(&lab)?;
    let _release = install(&lab)?;
    let (singles, burst) = (arguments.singles, arguments.burst);
    let started_at = Instant::now();
    let status = verify(&lab)?
        .args([format!("--singles={singles}"), format!("--burst={burst}")])
        .status()?;
    progress(format_args!("verify took {:.0?}", started_at.elapsed()));
    ensure!(status.success(), "verify ended with {status}");
    Ok(())
}

pub fn start_lab(engine: Engine, options: Options) -> Result<Lab> {
    tools::requirements::check(&tools::requirements::LAB)?;
    build::daemon()?;
    progress(format_args!("starting a cluster with {}", engine.name()));
    Lab::start(Options {
        audit: false,
        ..options
    })
}

pub fn install(lab: &Lab) -> Result<Release<'_>> {
    progress("installing the chart");
    let release = deploy::install(lab, &json!({}))?;
    release.wait_protected()?;
    Ok(release)
}

/// `verify`, with its progress shown. The tests run the kubectl plugin, as a user does. The other
/// tasks build only the daemon, which has the same command.
pub fn verify(lab: &Lab) -> Result<Command> {
    let mut command = match env::var_os("LAB_PLUGIN") {
        Some(plugin) => lab.command(plugin),
        None => lab.command(lab.daemon_binary()?),
    };
    command.arg("verify").stderr(Stdio::inherit());
    Ok(command)
}
