use anyhow::Result;
use lab::{Lab, PodSpec, Step, wait_until};
use serde_json::Value;

use super::{BPF_TIERS, events, lost, trace};

const ADDRESSES: usize = 2000;

/// Two ends of a veth pair get one address, so the second one's DAD fails.
const FLOOD: &str =
    "ip link add one type veth peer name two; ip link set one up; ip link set two up
    ip address add fd00:9::1/64 dev one nodad
    ip -batch /run/flood
    ip address add fd00:9::1/64 dev two
    until ip address show dev two | grep -q dadfailed; do ip -batch /run/more; done";

/// The flood comes before any program of the pod, and while nobody reads the rings.
pub fn a_flood_seals_its_netns_and_is_only_counted(lab: &Lab) -> Result<()> {
    let line = |verb, n: usize| format!("address {verb} 10.9.{}.{}/32 dev one\n", n / 250, n % 250);
    let changes = |count| (0..count).flat_map(move |n| [line("add", n), line("del", n)]);
    lab.write_file(
        "/run/flood",
        0o644,
        String::from_iter(changes(ADDRESSES / 2)),
    )?;
    lab.write_file("/run/more", 0o644, String::from_iter(changes(100)))?;
    let (cni, pods) = (lab.scripted_cni()?, lab.namespace("flood")?);
    let traces = BPF_TIERS.map(|tier| trace(lab, tier, &[]));
    let traces = traces.into_iter().collect::<Result<Vec<_>>>()?;
    cni.pause("noisy", Step::AfterAddress, "")?;
    pods.create(PodSpec::new("noisy"))?;
    cni.in_netns("noisy", Step::AfterAddress, "true")?;

    traces.iter().try_for_each(|it| it.signal(libc::SIGSTOP))?;
    cni.in_netns("noisy", Step::AfterAddress, FLOOD)?;
    traces.iter().try_for_each(|it| it.signal(libc::SIGCONT))?;

    for (tier, trace) in BPF_TIERS.iter().zip(&traces) {
        let failure = trace.wait_line("the failed DAD", |it| it["type"] == "dadFailed")?;
        let is_inside = |event: &Value| event["netns"] == failure.json["netns"];
        assert!(
            events(trace, "exec").iter().any(is_inside),
            "{tier}: no seal"
        );
        assert_eq!(lost(trace, "ring"), 0, "{tier}");
        wait_until("the events left out to be counted", || {
            let muted = events(trace, "muted").into_iter();
            let muted: u64 = muted.filter_map(|it| it["count"].as_u64()).sum();
            let told = events(trace, "addressAdded").len() + events(trace, "addressRemoved").len();
            Ok(muted > 0 && muted as usize + told + lost(trace, "recursion") >= ADDRESSES)
        })?;
    }
    cni.resume("noisy", Step::AfterAddress)
}
