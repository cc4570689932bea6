//! The chart's strict gate, under kube-router and through its own life.

mod backstop;
mod faults;
mod handover;
mod kube_network_policies;
mod leaving;
mod orphans;
mod slow_engine;
mod tenancy;

use anyhow::Result;
use lab::deploy::{self, Release};
use lab::{Families, Lab, Options, merge};
use serde_json::{Value, json};

use crate::gate::Joining;

fn strict(engine: &str) -> Value {
    json!({"gate": {"enabled": true, "strict": true, "engine": engine}})
}

fn start_lab(joining: Joining) -> Result<Lab> {
    joining.start_lab(Options {
        families: Families::V4,
        audit: false,
        ..Options::default()
    })
}

fn install<'a>(lab: &'a Lab, engine: &str, changes: &Value) -> Result<Release<'a>> {
    let mut values = strict(engine);
    merge(&mut values, changes);
    let release = deploy::install_unready(lab, &values)?;
    release.make_gate_last()?;
    release.wait_rollout()?;
    release.wait_protected()?;
    Ok(release)
}
