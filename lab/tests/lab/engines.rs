//! Stock policy engines, which know pods by their status.
//!
//! Whether a pod's very first packet is in time is a race, which `cargo xtask engines` measures.
//! Here a hook keeps kubelet from publishing the IP, so no outcome depends on speed.

use anyhow::{Result, ensure};
use lab::engines::{Dial, Engine, Outcome, STREAM_PORT, Trial, retransmissions};
use lab::{Lab, Pod, deploy, wait_until};
use serde_json::{Value, json};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn kube_router_polices_a_pod_in_its_hook_only_with_the_daemon() -> Result<()> {
    polices_a_pod_in_its_hook_only_with_the_daemon(Engine::KubeRouter)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_stock_kube_network_policies_polices_a_pod_in_its_hook_only_with_the_daemon()
-> Result<()> {
    polices_a_pod_in_its_hook_only_with_the_daemon(Engine::KubeNetworkPolicies)
}

fn polices_a_pod_in_its_hook_only_with_the_daemon(engine: Engine) -> Result<()> {
    let lab = Lab::start(engine.lab_options())?;
    let _engine = engine.start(&lab)?;
    let trials = lab
        .nodes()
        .map(|peers_node| Trial::set_up(&lab, peers_node));
    let trials = trials.collect::<Result<Vec<_>>>()?;

    for trial in &trials {
        trial.pods.create(trial.client("unaided").held())?;
        let Outcome { allowed, forbidden } = trial.first_outcome("unaided")?;
        assert!(!allowed.connected() && forbidden.connected());
        trial.pods.release("unaided")?;
        trial.wait_policed("unaided")?;
    }

    let release = deploy::install(&lab, &json!({}))?;
    release.wait_protected()?;
    for trial in &trials {
        trial.pods.create(trial.client("aided").held())?;
        trial.wait_policed("aided")?;
        assert_eq!(trial.pods.get("aided")?.phase(), "Pending");
    }
    let farthest = trials.last().expect("a lab has a node");
    a_stream_flows_through_a_long_hook(&lab, farthest)
}

/// During a hook kubelet writes a status without the IP every ten seconds.
fn a_stream_flows_through_a_long_hook(lab: &Lab, trial: &Trial) -> Result<()> {
    const TICKS_IN_25_SECONDS: usize = 250;
    let pods = &trial.pods;
    let script = format!(
        "until [ -e /tmp/go ]; do sleep 0.1; done
         while sleep 0.5; do {} & done &
         nc {} {STREAM_PORT} -e sh -c 'cat >&2'
         exec sleep 3600",
        trial.dial_forbidden(),
        trial.allowed_ip,
    );
    pods.create(trial.client("listener").script(&script).held())?;
    trial.wait_policed("listener")?;
    let resent = || retransmissions(&pods.exec("allowed", &["cat", "/proc/net/snmp"])?);
    let resent_before = resent()?;
    let ticks = || Ok::<_, anyhow::Error>(pods.log("listener")?.matches("tick\n").count());

    pods.exec("listener", &["touch", "/tmp/go"])?;
    wait_until("25 s of the stream", || Ok(ticks()? >= TICKS_IN_25_SECONDS))?;
    let erases = |status: &Value| status.get("podIP").is_some_and(Value::is_null);
    let writes = lab.pod_writes()?;
    ensure!(
        writes
            .iter()
            .any(|write| write.name == "listener" && erases(&write.body["status"])),
        "kubelet did not try to erase the IP, so this run proves nothing"
    );
    pods.release("listener")?;
    pods.wait_first("listener", "run", Pod::is_running)?;
    let so_far = ticks()?;
    wait_until("the stream to go on", || Ok(ticks()? >= so_far + 10))?;

    assert_eq!(resent()?, resent_before, "the stream lost packets");
    let log = pods.log("listener")?;
    let dials = log
        .lines()
        .filter_map(|line| Dial::parse("forbidden", line).ok());
    let (leaks, refusals): (Vec<_>, Vec<_>) = dials.partition(|dial| dial.connected());
    assert!(leaks.is_empty() && !refusals.is_empty(), "{leaks:?}");
    let history = pods.history("listener");
    let mut since_published = history.iter().skip_while(|version| !version.pod.has_ip());
    assert!(
        since_published.all(|version| version.pod.has_ip()),
        "the IP left the status"
    );
    Ok(())
}
