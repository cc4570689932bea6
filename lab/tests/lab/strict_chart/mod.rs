//! The chart's strict gate, under kube-router and through its own life.

mod faults;
mod leaving;

use anyhow::{Context, Result};
use lab::Lab;
use lab::deploy::{self, Release};
use serde_json::{Value, json};

use crate::gate::Joining;

fn strict(engine: &str) -> Value {
    json!({"gate": {"enabled": true, "strict": true, "engine": engine}})
}

fn install<'a>(lab: &'a Lab, joining: Joining, engine: &str) -> Result<Release<'a>> {
    let release = deploy::install_unready(lab, &strict(engine))?;
    if joining == Joining::EditedList {
        let refusal = release.strict_refusal()?.context("strict is not refused")?;
        assert!(!release.pod()?.is_ready());
        lab.add_printed_entry(&refusal)?;
    }
    release.wait_rollout()?;
    release.wait_protected()?;
    Ok(release)
}
