//! kube-router, also inside k3s. It polices a pod from the moment that its forward chain jumps to a
//! chain for the pod, which jumps to one for each policy. Only comments tell whose a chain is.

use std::net::IpAddr;

use anyhow::Result;
use observer_core::{Evidence, Family, PodName, Policed, Policies};

use super::{
    Dataplane, Traces,
    filter::{FAMILIES, Filter},
    rule::Rule,
};
use crate::host::Host;

const FORWARD: &str = "KUBE-ROUTER-FORWARD";
const POD_CHAIN: &str = "KUBE-POD-FW-";
const POLICY_CHAIN: &str = "KUBE-NWPLCY-";
/// Lets everything through, in a direction that no policy covers.
const DEFAULT_CHAIN: &str = "KUBE-NWPLCY-DEFAULT";
const COMMON_CHAIN: &str = "KUBE-NWPLCY-COMMON";
/// iptables cuts the long comments of older versions here.
const MAX_LONG_COMMENT: usize = 255;
/// From version 2.11 on, kube-router writes short comments, and cuts them here.
const MAX_SHORT_COMMENT: usize = 120;

pub struct KubeRouter;

impl Dataplane for KubeRouter {
    fn find(&self, _: &Host) -> Result<Option<Traces>> {
        let [v4, v6] = FAMILIES.map(|it| Filter::any_has(it, own_table(it), &[FORWARD]));
        let unpoliced = match (v4?, v6?) {
            (false, false) => return Ok(None),
            (true, false) => Some(Family::V6),
            (false, true) => Some(Family::V4),
            (true, true) => None,
        };
        Ok(Some(Traces {
            what: format!("the firewall has the chain {FORWARD}"),
            unpoliced,
            obstacle: None,
        }))
    }

    fn read(&self, _: &Host, pods: &[PodName]) -> Result<Vec<Policed>> {
        let mut found = Vec::new();
        for filter in FAMILIES
            .into_iter()
            .flat_map(|it| Filter::all(it, own_table(it)))
        {
            found.extend(policed(pods, &mut filter?)?);
        }
        Ok(found)
    }

    fn programs(&self) -> &'static [&'static str] {
        &["kube-router", "k3s"]
    }
}

fn own_table(family: Family) -> &'static str {
    match family {
        Family::V4 => "kube-router-filter-ipv4",
        Family::V6 => "kube-router-filter-ipv6",
    }
}

fn policed(pods: &[PodName], filter: &mut Filter) -> Result<Vec<Policed>> {
    let comments = Vec::from_iter(pods.iter().map(|pod| (pod, Comments::about(pod))));
    let mut found = Vec::<Policed>::new();
    for Rule {
        source,
        comment,
        target,
    } in filter.rules(FORWARD)?
    {
        let (Some(ip), Some(chain)) = (source, target.filter(|it| it.starts_with(POD_CHAIN)))
        else {
            continue;
        };
        // A second rule with the same source is for bridged traffic.
        if found.iter().any(|it| it.ip == ip) {
            continue;
        }
        for (pod, _) in comments.iter().filter(|(_, it)| it.include(&comment)) {
            let policies = policies_in(filter, &chain, pod, ip)?;
            let evidence = Evidence::Chain {
                name: chain.as_str().into(),
                policies,
            };
            found.push(Policed {
                pod: Some((*pod).clone()),
                ip,
                evidence,
            });
        }
    }
    Ok(found)
}

/// What kube-router writes on the rule for a pod's own traffic.
struct Comments {
    /// The chain's name follows it.
    long: String,
    short: String,
}

impl Comments {
    fn about(PodName { namespace, name }: &PodName) -> Self {
        let mut long =
            format!("rule to jump traffic from POD name:{name} namespace: {namespace} to chain ");
        let mut short = format!("{namespace}/{name} out");
        long.truncate(long.floor_char_boundary(MAX_LONG_COMMENT));
        short.truncate(short.floor_char_boundary(MAX_SHORT_COMMENT));
        Self { long, short }
    }

    fn include(&self, comment: &str) -> bool {
        comment.starts_with(&self.long) || comment == self.short
    }
}

/// A chain that has just been deleted isolates with no policy, as no pod's policies do.
fn policies_in(filter: &mut Filter, chain: &str, pod: &PodName, ip: IpAddr) -> Result<Policies> {
    let mut policies = Policies::default();
    (policies.isolates_ingress, policies.isolates_egress) = (true, true);
    for Rule {
        source,
        comment,
        target,
    } in filter.rules(chain)?
    {
        match target.as_deref().filter(|it| it.starts_with(POLICY_CHAIN)) {
            None | Some(COMMON_CHAIN) => {}
            Some(DEFAULT_CHAIN) if source == Some(ip) => policies.isolates_egress = false,
            Some(DEFAULT_CHAIN) => policies.isolates_ingress = false,
            Some(chain) => match comment.strip_prefix("run through nw policy ") {
                Some(name) => {
                    let namespace = namespace_of(&filter.rules(chain)?);
                    let namespace = namespace.as_deref().unwrap_or(&pod.namespace);
                    policies.add(&format!("{namespace}/{name}"));
                }
                None => policies.add(comment.split(' ').next().unwrap_or_default()),
            },
        }
    }
    Ok(policies)
}

/// With long comments, only a policy's own rules name its namespace. One without rules allows
/// nothing, whichever namespace it is in.
fn namespace_of(policy: &[Rule]) -> Option<String> {
    let mut whole = policy
        .iter()
        .filter(|it| it.comment.len() < MAX_LONG_COMMENT);
    whole.find_map(|it| Some(it.comment.rsplit_once(" namespace ")?.1.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_names_one_pod_in_either_form() {
        let comments = Comments::about(&PodName::new("shop", "web"));
        let long =
            |pod: &str| format!("rule to jump traffic from POD name:{pod} to chain KUBE-POD-FW-A");
        for (comment, is_named) in [
            (long("web namespace: shop"), true),
            (long("web namespace: shop2"), false),
            (long("web-1 namespace: shop"), false),
            ("shop/web out".into(), true),
            ("shop/web-1 out".into(), false),
            ("shop/web in".into(), false),
        ] {
            assert_eq!(comments.include(&comment), is_named, "{comment}");
        }
    }
}
