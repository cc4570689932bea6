//! A strict gate's default timeout suits an engine that takes seconds for a sync.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::engines::{Engine, Trial};
use serde_json::json;
use tools::progress;

use super::{install, start_lab};
use crate::gate::{Joining, dataplanes::start};

const PODS: usize = 20;

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_all_pods_start_with_few_refusals() -> Result<()> {
    let lab = &start_lab(Joining::DropIn)?;
    let _engine = Engine::KubeRouter.start_slowed(lab, 4)?;
    let release = install(lab, "kube-router", &json!({}))?;
    let trial = Trial::set_up(lab, lab)?;
    let since = Instant::now();
    for name in start(&trial.pods, 0, PODS, |name| trial.client(name))? {
        ensure!(trial.first_outcome(&name)?.follows_policy(), "{name}");
    }
    let refusals = release.metric("gate_releases_total", &[("cause", "refused")])?;
    progress(format_args!(
        "{PODS} pods in {:.0?}, with {refusals} refusals",
        since.elapsed()
    ));
    ensure!(refusals < PODS as f64 / 2.0, "{refusals} refusals");
    Ok(())
}
