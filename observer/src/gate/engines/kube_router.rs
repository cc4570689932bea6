//! kube-router polices a pod from the moment that its forward chain jumps to a chain for the pod.
//! It writes its rules with whichever iptables the node uses, so both are read.

use std::{collections::BTreeSet, io};

use anyhow::{Context, Result};
use observer_core::{Evidence, Family, PodName, Policed};

use super::{iptables_legacy, jump::Jump, nftables};

const FORWARD: &str = "KUBE-ROUTER-FORWARD";
const POD_CHAIN: &str = "KUBE-POD-FW-";
const POLICY_CHAIN: &str = "KUBE-NWPLCY-";
/// Every pod's chain jumps to these, so they do not count as policies.
const STANDING_CHAINS: [&str; 3] = ["DEFAULT", "COMMON", "TAIL"];
/// From version 2.11 on, kube-router truncates comments to this length.
const MAX_COMMENT: usize = 120;

pub fn read(pods: &[PodName]) -> Result<Vec<Policed>> {
    let mut found = Vec::new();
    let mut nftables = nftables::Reader::open().context("cannot ask nftables")?;
    for family in [Family::V4, Family::V6] {
        let in_nftables = policed(pods, |chain| nftables.jumps(family, chain));
        found.extend(in_nftables.context("cannot read nftables")?);
        let legacy = iptables_legacy::filter_table(family).context("cannot read iptables")?;
        found.extend(policed(pods, |chain| {
            Ok(legacy.get(chain).cloned().unwrap_or_default())
        })?);
    }
    Ok(found)
}

fn policed(
    pods: &[PodName],
    mut jumps_in: impl FnMut(&str) -> io::Result<Vec<Jump>>,
) -> io::Result<Vec<Policed>> {
    let mut found = Vec::new();
    for jump in jumps_in(FORWARD)? {
        let Some(ip) = jump.source.filter(|_| jump.target.starts_with(POD_CHAIN)) else {
            continue;
        };
        for pod in pods
            .iter()
            .filter(|pod| comment_names_pod(&jump.comment, pod))
        {
            let targets =
                BTreeSet::from_iter(jumps_in(&jump.target)?.into_iter().map(|it| it.target));
            let hashes = targets
                .iter()
                .filter_map(|it| it.strip_prefix(POLICY_CHAIN));
            let evidence = Evidence::Chain {
                name: jump.target.as_str().into(),
                policies: hashes.filter(|it| !STANDING_CHAINS.contains(it)).count(),
            };
            let pod = pod.clone();
            found.push(Policed { pod, ip, evidence });
        }
    }
    Ok(found)
}

fn comment_names_pod(comment: &str, PodName { namespace, name }: &PodName) -> bool {
    let older =
        format!("rule to jump traffic from POD name:{name} namespace: {namespace} to chain ");
    let newer = format!("{namespace}/{name} out");
    comment.starts_with(&older) || newer.get(..MAX_COMMENT).unwrap_or(&newer) == comment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_names_one_pod_in_either_form() {
        let pod = PodName::new("shop", "web");
        for (comment, is_named) in [
            (
                "rule to jump traffic from POD name:web namespace: shop to chain KUBE-POD-FW-A",
                true,
            ),
            (
                "rule to jump traffic from POD name:web namespace: shop2 to chain KUBE-POD-FW-A",
                false,
            ),
            (
                "rule to jump traffic from POD name:web-1 namespace: shop to chain KUBE-POD-FW-A",
                false,
            ),
            ("shop/web out", true),
            ("shop/web-1 out", false),
            ("shop/web in", false),
        ] {
            assert_eq!(comment_names_pod(comment, &pod), is_named, "{comment}");
        }
        let long = PodName::new("shop", &"a".repeat(200));
        assert!(comment_names_pod(
            &format!("shop/{}", "a".repeat(115)),
            &long
        ));
    }
}
