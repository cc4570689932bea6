//! The ways that a client's packets can take: to each node's peers, over each IP family.

use std::net::IpAddr;

use anyhow::{Context, Result};
use observer_core::Family;
use serde_json::Value;

use super::{plan::Peer, rows::Place};
use crate::cluster::{items, text};

/// An allowed and a forbidden peer in one place, by their IPs of one family.
#[derive(Clone, Copy)]
pub struct Route {
    pub place: Place,
    pub family: Family,
    allowed: IpAddr,
    forbidden: IpAddr,
}

impl Route {
    /// Takes the running peers: for each place the allowed one, and then the forbidden one. The
    /// clients share a node with the first, so they can dial only the families that it has.
    pub fn to_all(peers: &[Value]) -> Result<Vec<Self>> {
        let families = Vec::from_iter(peers.iter().take(1).flat_map(ips).map(Family::of));
        let mut routes = Vec::new();
        for (place, pair) in Place::ALL.into_iter().zip(peers.chunks(2)) {
            let route = |&family: &Family| {
                let ip = |peer| ips(peer).find(|&ip| Family::of(ip) == family);
                Some(Self {
                    place,
                    family,
                    allowed: ip(&pair[0])?,
                    forbidden: ip(&pair[1])?,
                })
            };
            let mut found = families.iter().filter_map(route).peekable();
            found
                .peek()
                .with_context(|| format!("the peers on the {place} have no IP to dial"))?;
            routes.extend(found);
        }
        Ok(routes)
    }

    /// What a client dials: the allowed peer, and then the forbidden one.
    pub fn peers(self) -> [Peer; 2] {
        [(self.allowed, true), (self.forbidden, false)]
            .map(|(ip, is_allowed)| Peer { ip, is_allowed })
    }
}

/// Whether the EndpointSlices show each allowed peer as serving, in each family of their Service.
pub fn are_served(routes: &[Route], service: &Value, slices: &[Value]) -> bool {
    let has_family = |route: &&Route| {
        items(&service["spec"]["ipFamilies"]).any(|it| it == family_name(route.family))
    };
    let endpoints = slices.iter().flat_map(|it| items(&it["endpoints"]));
    let serving = endpoints.filter(|it| it["conditions"]["serving"] == true);
    let addresses = serving.flat_map(|it| items(&it["addresses"]));
    let served: Vec<IpAddr> = addresses.filter_map(|it| text(it).parse().ok()).collect();
    let mut expected = routes.iter().filter(has_family);
    !served.is_empty() && expected.all(|it| served.contains(&it.allowed))
}

fn ips(pod: &Value) -> impl Iterator<Item = IpAddr> {
    items(&pod["status"]["podIPs"]).filter_map(|it| text(&it["ip"]).parse().ok())
}

/// The families of the clients, the primary one first.
pub fn families(routes: &[Route]) -> impl Iterator<Item = Family> {
    let near = routes.iter().filter(|it| it.place == Place::SameNode);
    near.map(|it| it.family)
}

/// As Kubernetes writes it, for example in a Service's `ipFamilies`.
pub fn family_name(family: Family) -> &'static str {
    match family {
        Family::V4 => "IPv4",
        Family::V6 => "IPv6",
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// Takes each node's pod IPs, with commas between them.
    pub fn routes(nodes: &[&str]) -> Result<Vec<Route>> {
        let peer = |ips: &&str| {
            let ips = Value::from_iter(ips.split(',').map(|ip| json!({"ip": ip})));
            vec![json!({"status": {"podIPs": ips}}); 2]
        };
        Route::to_all(&Vec::from_iter(nodes.iter().flat_map(peer)))
    }

    #[test]
    fn a_service_is_served_once_every_node_has_an_endpoint_in_each_of_its_families() {
        let routes = routes(&["10.0.0.1,fd00::1", "10.0.0.2,fd00::2"]).unwrap();
        for (families, serving, is_served) in [
            ("IPv4", "10.0.0.1 10.0.0.2", true),
            ("IPv4", "10.0.0.1", false),
            ("IPv4 IPv6", "10.0.0.1 10.0.0.2 fd00::1", false),
            ("IPv4 IPv6", "10.0.0.1 10.0.0.2 fd00::1 fd00::2", true),
            ("", "", false),
        ] {
            let service = json!({"spec": {"ipFamilies": Value::from_iter(families.split(' '))}});
            let slices = ["10.0.0.1", "10.0.0.2", "fd00::1", "fd00::2"].map(|ip| {
                let conditions = json!({"serving": serving.contains(ip)});
                json!({"endpoints": [{"addresses": [ip], "conditions": conditions}]})
            });
            assert_eq!(
                are_served(&routes, &service, &slices),
                is_served,
                "{serving}"
            );
        }
    }

    #[test]
    fn nodes_with_different_families_are_tried_over_those_that_they_share() {
        let dialled = |nodes: [&str; 2]| {
            let ips = routes(&nodes).ok()?.into_iter().map(|it| it.allowed);
            Some(Vec::from_iter(ips.map(|ip| ip.to_string())).join(" "))
        };
        for (nodes, expected) in [
            (
                ["fd00::1,10.0.0.1", "10.0.0.2"],
                "fd00::1 10.0.0.1 10.0.0.2",
            ),
            (["10.0.0.1", "fd00::2,10.0.0.2"], "10.0.0.1 10.0.0.2"),
        ] {
            assert_eq!(dialled(nodes).as_deref(), Some(expected));
        }
        assert_eq!(dialled(["10.0.0.1", "fd00::2"]), None);
        assert_eq!(dialled(["", "10.0.0.2"]), None);
    }
}
