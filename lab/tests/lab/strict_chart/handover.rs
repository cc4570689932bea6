//! Pods with opposite policies take two IPs in turn.

use std::collections::BTreeSet;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use lab::deploy::Release;
use lab::engines::{Engine, Trial};
use lab::{Lab, Namespace, Pod, PodSpec, wait_until};
use serde_json::json;
use tools::progress;

use super::{install, start_lab};
use crate::gate::Joining;

const POOL: [&str; 2] = ["10.244.3.10", "10.244.3.11"];

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_no_pod_gets_out_on_the_last_owners_policies() -> Result<()> {
    let lab = &start_lab(Joining::DropIn)?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let trial = Trial::set_up(lab, lab)?;
    let release = install(lab, "kube-router", &json!({}))?;
    from_a_pool_of_two(lab, &trial, &release, 200).map(drop)
}

/// Returns the namespace whose pods may do anything.
pub fn from_a_pool_of_two<'a>(
    lab: &'a Lab,
    trial: &Trial,
    release: &Release,
    turns: usize,
) -> Result<Namespace<'a>> {
    let open = allowed_everything(lab)?;
    let refusals = || release.metric("gate_releases_total", &[("cause", "refused")]);
    let refused_before = refusals()?;
    let mut conflist = lab.default_conflist();
    let range = &mut conflist["plugins"][0]["ipam"]["ranges"][0][0];
    (range["rangeStart"], range["rangeEnd"]) = (POOL[0].into(), POOL[1].into());
    lab.write_conflist(&conflist)?;

    let ips = thread::scope(|scope| {
        let (open, turns) = (&open, turns / POOL.len());
        let lanes =
            ["a", "b"].map(|lane| scope.spawn(move || take_turns(lab, trial, open, lane, turns)));
        let ips = lanes.map(|it| it.join().map_err(|_| anyhow!("a lane panicked"))?);
        ips.into_iter().collect::<Result<Vec<_>>>()
    })?;
    let ips = BTreeSet::from_iter(ips.concat());
    ensure!(ips.iter().eq(POOL), "the pods had {ips:?}");
    let refused = refusals()? - refused_before;
    progress(format_args!("{turns} turns, with {refused} refusals"));
    Ok(open)
}

/// Its policies are as many as the clients', and have the same names.
fn allowed_everything(lab: &Lab) -> Result<Namespace<'_>> {
    let open = lab.namespace("open")?;
    for name in ["clients-to-allowed", "default-deny"] {
        let spec = json!({"podSelector": {}, "ingress": [{}], "egress": [{}]});
        lab.api().create_network_policy(&open.name, name, spec)?;
    }
    Ok(open)
}

/// Returns the IPs that its pods had.
fn take_turns(
    lab: &Lab,
    trial: &Trial,
    open: &Namespace,
    lane: &str,
    turns: usize,
) -> Result<Vec<String>> {
    let mut ips = Vec::new();
    for turn in 0..turns {
        let name = format!("{lane}-{turn}");
        let (pods, spec) = match turn % 2 {
            0 => (open, PodSpec::new(&name)),
            _ => (&trial.pods, trial.client(&name)),
        };
        pods.create(spec)?;
        let ip = pods
            .wait_first(&name, "run", Pod::is_running)?
            .pod
            .ips()
            .remove(0);
        if pods.name == trial.pods.name {
            let outcome = trial.first_outcome(&name)?;
            ensure!(outcome.follows_policy(), "{name}: {outcome:?}");
        }
        let sandbox = pods.sandbox_id(&name)?;
        pods.delete(&name)?;
        // Kubelet would otherwise wait ten seconds after the next pod has found no IP.
        wait_until("the IP to be free", || {
            let lease = lab.read_file(format!("/var/lib/cni/networks/lab/{ip}"));
            Ok(!lease.is_ok_and(|it| it.contains(&sandbox)))
        })?;
        ips.push(ip);
    }
    Ok(ips)
}
