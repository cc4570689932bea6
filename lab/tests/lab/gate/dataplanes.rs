//! First packets under a dataplane that subscribes to the socket, for single pods and a burst.

use anyhow::Result;
use lab::{Daemon, NODE_IPV4, Namespace, Options, Pod, PodSpec};
use tools::progress;

use super::Joining;
use crate::dataplanes::{Firewall, TABLE, start_nftset, start_peer};

/// Starts pods one by one and then all at once, and returns their names.
pub fn start(
    pods: &Namespace,
    singles: usize,
    burst: usize,
    spec: impl Fn(&str) -> PodSpec,
) -> Result<Vec<String>> {
    let first = pods.names().len();
    let names: Vec<_> = (first..first + singles + burst)
        .map(|n| format!("pod-{n}"))
        .collect();
    let (alone, together) = names.split_at(singles);
    for batch in alone.chunks(1).chain([together]) {
        batch
            .iter()
            .try_for_each(|name| pods.create(spec(name)).map(drop))?;
        for name in batch {
            pods.wait_first(name, "run", Pod::is_running)?;
        }
    }
    Ok(names)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_a_slow_dataplane_drops_first_packets_only_without_the_gate() -> Result<()> {
    for joining in [Joining::DropIn, Joining::EditedList] {
        let lab = joining.start_lab(Options::default())?;
        let firewall = Firewall::new(&lab)?;
        firewall.nft(&format!(
            "table inet {TABLE} {{
                set pods4 {{ type ipv4_addr; }}
                set pods6 {{ type ipv6_addr; }}
                set dropped {{ type ipv4_addr; flags dynamic; }}
                chain input {{
                    type filter hook input priority filter;
                    tcp dport 8080 ip saddr != @pods4 add @dropped {{ ip saddr }} drop
                }}
            }}"
        ))?;
        let pods = lab.namespace("slow")?;
        start_peer(&pods, PodSpec::new("peer").host_network())?;
        let script = format!("nc -w 9 {NODE_IPV4} 8080 -e true; exec sleep 3600");
        let dialler = |name: &str| PodSpec::new(name).command(&["sh", "-c", &script]);

        for (gate, burst) in [("on", 50), ("off", 0)] {
            let daemon = Daemon::start(&lab, &["--gate", gate, "--gate-subscribers=nftset"])?;
            daemon.wait_gate(if gate == "on" { "holding" } else { "off" })?;
            let _nftset = start_nftset(&lab, &pods, &["-name=nftset", "-delay=300ms"])?;
            let names = start(&pods, 10, burst, |name| {
                dialler(name).label("app", "allowed")
            })?;
            let stranger = pods
                .run(dialler(&format!("stranger-{gate}")))?
                .ips()
                .remove(0);
            lab::wait_until("the stranger to be dropped", || {
                Ok(firewall.sets(&["dropped"])?.contains(&stranger))
            })?;

            let dropped = firewall.sets(&["dropped"])?;
            let was_dropped = |name: &&String| {
                pods.latest(name)
                    .is_some_and(|it| dropped.contains(&it.pod.ips()[0]))
            };
            let count = names.iter().filter(was_dropped).count();
            progress(format_args!(
                "{joining:?}, gate {gate}: {count} of {} first packets dropped",
                names.len()
            ));
            assert_eq!(count == 0, gate == "on");
        }
    }
    Ok(())
}
