use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use lab::{DaemonSpec, Lab, PodSpec, Process, wait_for, wait_until};
use serde_json::json;

use super::{BPF_TIERS, events, lost, trace};
use crate::seal::wait_for_seal;

const WORKERS: usize = 4;
const CYCLES: usize = 40;
/// Each cycle makes a netns, gives `eth0` an address of its own, and says which inode it had.
const WORKER: &str = r#"for n in $(seq $2); do unshare -n sh -c "
    ip link set lo name eth0 && ip address add 10.8.$1.$n/32 dev eth0 &&
    echo 10.8.$1.$n \$(stat -Lc %i /proc/self/ns/net)"; done"#;

/// Namespaces come and go on both CPUs, and pods start among them.
pub fn reused_inodes_confuse_nothing(lab: &Lab) -> Result<()> {
    if lab.run(&["uname", "-v"])?.contains("PREEMPT_DYNAMIC") {
        assert!(lab.run(&["dmesg"])?.contains("Dynamic Preempt: full"));
    }
    let pods = lab.namespace("churn")?;
    let mut observers = Vec::new();
    for (instance, tier) in (0..).zip(BPF_TIERS) {
        let spec = DaemonSpec {
            instance,
            ..DaemonSpec::new(&["--probes", tier, "--publish=none"])
        };
        let daemon = spec.start(lab)?;
        observers.push((tier, trace(lab, tier, &[])?, daemon.watch()?, daemon));
    }

    let names = ["first", "second"];
    for name in names {
        pods.create(PodSpec::new(name))?;
    }
    let inodes = churn(lab)?;
    assert_eq!(inodes.len(), WORKERS * CYCLES);
    assert!(
        inodes.values().collect::<BTreeSet<_>>().len() < inodes.len(),
        "no inode was reused"
    );

    for (tier, trace, watch, _) in &observers {
        check_trace(trace, &inodes).context(*tier)?;
        for name in names {
            let ips = pods.own_view(name)?.ips;
            let record = |line: &serde_json::Value| line["record"]["name"] == name;
            let published = watch.wait_line("the pod's IPs", |line| {
                record(line) && line["record"]["ips"] == json!(ips)
            })?;
            wait_for_seal(lab, trace, &published.json["record"]["netnsPath"])?;
        }
        let wrong =
            |line: &&lab::Line| line.text.contains("10.8.") || line.json["type"] == "remove";
        assert_eq!(
            watch.lines().iter().find(wrong).map(|line| &line.text),
            None,
            "{tier}"
        );
    }
    Ok(())
}

/// Returns the inode of the netns that each address was in.
fn churn(lab: &Lab) -> Result<BTreeMap<String, u64>> {
    let mut workers = Vec::new();
    for worker in 0..WORKERS {
        let numbers = [worker, CYCLES].map(|number| number.to_string());
        workers.push(lab.spawn(
            lab::guest::busybox(lab.options().architecture())?,
            |command| command.args(["sh", "-c", WORKER, "sh"]).args(numbers),
        )?);
    }
    let mut inodes = BTreeMap::new();
    for worker in &mut workers {
        assert!(worker.wait()?.success());
        for line in worker.lines() {
            let (address, inode) = line.text.split_once(' ').context("no inode")?;
            inodes.insert(address.to_owned(), inode.parse()?);
        }
    }
    Ok(inodes)
}

/// Creations are not counted: a kretprobe can miss them silently, and nothing depends on them.
fn check_trace(trace: &Process, inodes: &BTreeMap<String, u64>) -> Result<()> {
    let of_churn = |kind| {
        let mut events = events(trace, kind);
        events.retain(|event| inodes.contains_key(event["address"].as_str().unwrap_or_default()));
        events
    };
    wait_until("every address event to be delivered or counted", || {
        let delivered = of_churn("addressAdded").len() + of_churn("addressRemoved").len();
        Ok(delivered + lost(trace, "recursion") >= 2 * inodes.len())
    })?;
    assert_eq!(lost(trace, "ring") + lost(trace, "malformed"), 0);
    for event in [of_churn("addressAdded"), of_churn("addressRemoved")].concat() {
        assert_eq!(
            event["netns"],
            inodes[event["address"].as_str().unwrap_or_default()],
            "{event}"
        );
    }

    // In ring order, an inode's next holder comes only after its last one has gone.
    let unended = wait_for("every netns to go", || {
        let mut holders = BTreeSet::new();
        let mut overlaps = 0;
        for event in trace.lines().iter().map(|line| &line.json) {
            let inode = event["netns"].as_u64();
            if event["type"] == "netnsGone" {
                holders.remove(&inode);
            } else if event["type"] == "addressAdded"
                && event["address"].to_string().contains("10.8.")
            {
                overlaps += usize::from(!holders.insert(inode));
            }
        }
        Ok((holders.len() <= lost(trace, "recursion")).then_some(overlaps))
    })?;
    assert!(
        unended <= lost(trace, "recursion"),
        "{unended} ends were neither seen nor counted"
    );
    Ok(())
}
