//! Pods that name their peers, with the chart on two nodes under kube-router.

mod late_node;
mod troubles;

use anyhow::Result;
use lab::deploy::{self, Release};
use lab::engines::Engine;
use lab::{Lab, Options, merge};
use serde_json::{Value, json};

use crate::gate::Joining;

fn start_lab() -> Result<Lab> {
    Joining::DropIn.start_lab(Options {
        audit: false,
        kubelet_config: json!({"maxPods": 150}),
        ..Engine::KubeRouter.lab_options()
    })
}

fn strict() -> Value {
    json!({"strict": true, "engine": "kube-router"})
}

fn install(lab: &Lab, mut gate: Value) -> Result<Release<'_>> {
    merge(&mut gate, &json!({"enabled": true, "awaitPeers": true}));
    let release = deploy::install(lab, &json!({"gate": gate}))?;
    release.wait_protected()?;
    Ok(release)
}
