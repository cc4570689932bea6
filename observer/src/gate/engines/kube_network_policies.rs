//! kube-network-policies, also as kind's kindnet runs it. It judges connections in its own process,
//! and keeps the IPs of the pods that a policy selects in two sets, which send their packets there.

use std::fs;

use anyhow::{Context, Result};
use observer_core::{Evidence, Family, PodName, Policed};

use super::{
    Dataplane, Traces,
    nftables::{Reader, Table},
};
use crate::host::Host;

const TABLES: [&str; 2] = ["kube-network-policies", "kindnet-network-policies"];
const SETS: [(&str, Family); 2] = [("podips-v4", Family::V4), ("podips-v6", Family::V6)];
const CHAIN: &str = "postrouting";
/// A line for each queue that a process listens to, which starts with its number.
const LISTENERS: &str = "/proc/net/netfilter/nfnetlink_queue";

pub struct KubeNetworkPolicies;

impl Dataplane for KubeNetworkPolicies {
    fn find(&self, _: &Host) -> Result<Option<Traces>> {
        let mut nftables = Reader::open().context("cannot ask nftables")?;
        let Some((table, is_listening)) = table_in_use(&mut nftables)? else {
            return Ok(None);
        };
        let (set, family) = SETS[0];
        let obstacle = match nftables.set(table, set, family)? {
            _ if !is_listening => {
                Some("nothing listens to its queue, so it is not running; start it on this node")
            }
            None => Some(
                "this flavour of it diverts all traffic, and shows nothing about one pod; use gate.settle instead",
            ),
            Some(_) => None,
        };
        Ok(Some(Traces {
            what: format!("nftables has the table inet {}", table.name),
            unpoliced: None,
            obstacle,
        }))
    }

    fn read(&self, _: &Host, _: &[PodName]) -> Result<Vec<Policed>> {
        let mut nftables = Reader::open().context("cannot ask nftables")?;
        // By default, a queue with no listener lets every packet through.
        let Some((table, true)) = table_in_use(&mut nftables)? else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        for (set, family) in SETS {
            let ips = nftables.set(table, set, family)?.into_iter().flatten();
            found.extend(ips.map(|ip| Policed {
                pod: None,
                ip,
                evidence: Evidence::Diverted,
            }));
        }
        Ok(found)
    }

    fn programs(&self) -> &'static [&'static str] {
        &[]
    }
}

/// Also says whether a process listens to the table's queue. A table that has one goes first.
fn table_in_use(nftables: &mut Reader) -> Result<Option<(Table<'static>, bool)>> {
    let mut found = Vec::new();
    for name in TABLES {
        let table = Table { family: None, name };
        if let Some(queue) = nftables
            .queue(table, CHAIN)
            .context("cannot read nftables")?
        {
            let listeners = fs::read_to_string(LISTENERS).unwrap_or_default();
            let mut numbers = listeners
                .lines()
                .filter_map(|it| it.split_whitespace().next());
            found.push((table, numbers.any(|it| it.parse() == Ok(queue))));
        }
    }
    Ok(found
        .into_iter()
        .max_by_key(|&(_, is_listening)| is_listening))
}
