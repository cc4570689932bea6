//! The parts of the policies that are never enforced, even for running pods, and what causes each.

use observer_core::Family;
use serde::{Serialize, Serializer};

use super::{
    routes::{self, Route, family_name},
    rows::Place,
    verdict::{Kind, Verdict},
};

#[derive(Clone, Copy, Serialize)]
pub struct Gap {
    pub direction: Direction,
    pub peers: Place,
    #[serde(serialize_with = "by_name")]
    pub family: Family,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Ingress,
    Egress,
}

fn by_name<S: Serializer>(family: &Family, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(family_name(*family))
}

impl Gap {
    pub fn on(route: &Route, direction: Direction) -> Self {
        Self {
            direction,
            peers: route.place,
            family: route.family,
        }
    }

    fn describe(&self) -> String {
        let direction = match self.direction {
            Direction::Ingress => "ingress",
            Direction::Egress => "egress",
        };
        let (family, place) = (family_name(self.family), self.peers);
        format!("{family} {direction} to a pod on the {place}")
    }
}

/// `None` if there is no gap. `engine` is the one that the daemon has found.
pub fn judge(gaps: &[Gap], routes: &[Route], engine: Option<&str>) -> Option<Verdict> {
    if gaps.is_empty() {
        return None;
    }
    let is_unpoliced = |&family: &Family| {
        let mut of_family = routes.iter().filter(|it| it.family == family);
        of_family.all(|it| is_open(it, gaps))
    };
    let (unpoliced, policed): (Vec<_>, Vec<_>) = routes::families(routes).partition(is_unpoliced);
    let subject = engine.unwrap_or("The engine");
    let mut sentences = Vec::new();
    let kind = match (policed.first(), unpoliced.first()) {
        (None, _) => {
            sentences.push(without_enforcement(engine));
            // kube-router without IPv6 finds none of such a node's pods, and so polices no family.
            if unpoliced.first() == Some(&Family::V6) {
                let cure = family_cure(engine, Family::V6);
                sentences.push(format!(
                    "IPv6 is the primary family here, and an engine without it may police nothing. {cure}."
                ));
            }
            Kind::NoEngine
        }
        (Some(&policed), Some(&open)) => {
            let (cure, policed, open) = (
                family_cure(engine, open),
                family_name(policed),
                family_name(open),
            );
            sentences.push(format!(
                "{subject} polices only {policed}: over {open} even running pods reach what their policy forbids. {cure}, or give pods no {open} address."
            ));
            Kind::PartlyEnforced
        }
        (Some(_), None) => Kind::PartlyEnforced,
    };
    let others = gaps.iter().filter(|gap| policed.contains(&gap.family));
    let others = Vec::from_iter(others.map(Gap::describe)).join(" or ");
    if !others.is_empty() {
        sentences.push(format!(
            "{subject} does not enforce the policy on {others}, even for running pods."
        ));
    }
    if kind == Kind::PartlyEnforced {
        sentences.push("Neither an early IP nor the gate can mend that.".into());
    }
    if engine.is_some() || kind != Kind::NoEngine {
        sentences.extend(bridge_cure(gaps, routes));
    }
    Some(Verdict::new(kind, sentences.join(" ")))
}

/// Whether neither direction is enforced.
fn is_open(route: &Route, gaps: &[Gap]) -> bool {
    let is_on_route = |gap: &&Gap| (gap.peers, gap.family) == (route.place, route.family);
    gaps.iter().filter(is_on_route).count() == 2
}

/// A bridge takes packets past the firewall in both directions, and only within a node.
fn bridge_cure(gaps: &[Gap], routes: &[Route]) -> Option<String> {
    let may_be_bridged = |route: &&Route| {
        let mut of_family = routes.iter().filter(|it| it.family == route.family);
        of_family.all(|it| is_open(it, gaps) == (it.place == Place::SameNode))
    };
    let near = routes.iter().filter(|it| it.place == Place::SameNode);
    let settings = near
        .filter(may_be_bridged)
        .map(|it| bridge_setting(it.family));
    let settings = Vec::from_iter(settings).join(" and ");
    (!settings.is_empty()).then(|| {
        format!("If the node's pods share a bridge, they bypass its firewall without the sysctl {settings}.")
    })
}

fn without_enforcement(engine: Option<&str>) -> String {
    match engine {
        Some(engine) => format!(
            "The daemon has found {engine}, but no part of the policies was enforced. Check that it runs, with NetworkPolicy turned on."
        ),
        None => "No engine enforces NetworkPolicy here, so every pod reaches every other. Install one, or start the one that you have.".into(),
    }
}

fn family_cure(engine: Option<&str>, family: Family) -> String {
    match (engine, family) {
        (Some("kube-router"), Family::V4) => "Run it with --enable-ipv4".into(),
        (Some("kube-router"), Family::V6) => "Run it with --enable-ipv6".into(),
        (Some("calico"), Family::V6) => "Run calico-node with FELIX_IPV6SUPPORT=true".into(),
        _ => format!("Turn on {} in the engine", family_name(family)),
    }
}

fn bridge_setting(family: Family) -> &'static str {
    match family {
        Family::V4 => "net.bridge.bridge-nf-call-iptables=1",
        Family::V6 => "net.bridge.bridge-nf-call-ip6tables=1",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify::routes::tests::routes;

    const DUAL: [&str; 2] = ["10.0.0.1,fd00::1", "10.0.0.2,fd00::2"];
    const CURES: [&str; 8] = [
        "Install one",
        "Check that it runs",
        "--enable-ipv4",
        "--enable-ipv6",
        "FELIX_IPV6SUPPORT",
        "Turn on IPv6",
        "nf-call-iptables",
        "nf-call-ip6tables",
    ];

    /// A gap is open if its description has one of the `open` phrases.
    fn verdict(nodes: &[&str], open: &[&str], engine: Option<&str>) -> Option<Verdict> {
        let routes = routes(nodes).unwrap();
        let both = |route| [Direction::Ingress, Direction::Egress].map(|it| Gap::on(route, it));
        let is_open = |gap: &Gap| open.iter().any(|it| gap.describe().contains(it));
        let gaps = Vec::from_iter(routes.iter().flat_map(both).filter(is_open));
        judge(&gaps, &routes, engine)
    }

    #[test]
    fn an_engine_that_enforces_anything_is_an_engine() {
        let kind = |open| verdict(&DUAL, open, None).map(|it| it.kind);
        assert_eq!(kind(&[]), None);
        assert_eq!(kind(&["egress"]), Some(Kind::PartlyEnforced));
        assert_eq!(kind(&["IPv4", "egress"]), Some(Kind::PartlyEnforced));
        assert_eq!(kind(&["ingress", "egress"]), Some(Kind::NoEngine));
    }

    #[test]
    fn each_cure_is_printed_only_for_its_cause() {
        let (router, calico) = (Some("kube-router"), Some("calico"));
        let near_v6 = [
            "IPv6 ingress to a pod on the s",
            "IPv6 egress to a pod on the s",
        ];
        for (nodes, open, engine, cures) in [
            (&DUAL[..], &["IPv"][..], None, "Install one"),
            (&DUAL[..1], &["IPv"], None, "Install one"),
            (&DUAL, &["IPv"], router, "Check that it runs"),
            (
                &["fd00::1,10.0.0.1"],
                &["IPv"],
                None,
                "Install one,Turn on IPv6",
            ),
            (&DUAL, &["IPv6"], router, "--enable-ipv6"),
            (&DUAL, &["IPv4"], router, "--enable-ipv4"),
            (&DUAL, &["IPv6"], calico, "FELIX_IPV6SUPPORT"),
            (&DUAL, &["IPv6"], None, "Turn on IPv6"),
            (&DUAL, &near_v6, router, "nf-call-ip6tables"),
            (
                &DUAL[..1],
                &["IPv6"],
                None,
                "Turn on IPv6,nf-call-ip6tables",
            ),
            (&DUAL, &["IPv6 egress"], router, ""),
            (&DUAL, &["other node"], router, ""),
            (&["fd00::1"], &["ingress"], router, ""),
        ] {
            let Verdict { message, set, .. } = verdict(nodes, open, engine).unwrap();
            let printed = Vec::from_iter(CURES.into_iter().filter(|it| message.contains(it)));
            assert_eq!((&*printed.join(","), set.len()), (cures, 0), "{message}");
        }
    }

    #[test]
    fn a_gap_in_the_policed_family_is_named_too() {
        let message = verdict(&DUAL, &["IPv6", "egress"], None).unwrap().message;
        assert!(message.contains("polices only IPv4"), "{message}");
        assert!(message.contains("IPv4 egress to a pod on the other node"));
    }
}
