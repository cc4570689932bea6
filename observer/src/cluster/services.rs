//! The endpoints behind a port of a Service.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::{
    core::v1::{Service, ServicePort, ServiceSpec},
    discovery::v1 as discovery,
};
use kube::{api::ListParams, core::Request};
use observer_client::apiserver::List;
use observer_core::{Endpoint, MAX_PEERS, Peer, PeerPort, PodName, ServiceReading};
use serde::Deserialize;

use super::{Api, ApiError};

const PATIENCE: Duration = Duration::from_secs(2);
/// By default, 10,000 endpoints.
const MAX_SLICES: u32 = 100;
/// Enough to tell that there are too many, even if one has only the waiting pod.
const SAMPLED_NODES: usize = MAX_PEERS + 2;
/// One of them may be the waiting pod.
const SAMPLED_PER_NODE: usize = 2;

/// An EndpointSlice, cut down to a sample as soon as it is parsed.
#[derive(Deserialize)]
#[serde(from = "WireSlice")]
struct Slice {
    ports: Vec<discovery::EndpointPort>,
    backends: Vec<Backend>,
}

/// The apiserver writes an empty list as `null`.
#[derive(Deserialize)]
struct WireSlice {
    ports: Option<Vec<discovery::EndpointPort>>,
    endpoints: Option<Vec<discovery::Endpoint>>,
}

/// A serving endpoint that is on a node.
struct Backend {
    ip: IpAddr,
    node: Arc<str>,
    pod: Option<PodName>,
    is_terminating: bool,
}

impl From<WireSlice> for Slice {
    fn from(wire: WireSlice) -> Self {
        let endpoints = wire.endpoints.into_iter().flatten();
        Self {
            ports: wire.ports.unwrap_or_default(),
            backends: sample(endpoints.filter_map(Backend::of).collect(), |it| it),
        }
    }
}

impl Backend {
    fn of(endpoint: discovery::Endpoint) -> Option<Self> {
        // `ready` would not do. Under `publishNotReadyAddresses` it is true of pods that are held.
        let conditions = endpoint.conditions.unwrap_or_default();
        if conditions.serving.or(conditions.ready) == Some(false) {
            return None;
        }
        let target = endpoint.target_ref.unwrap_or_default();
        let pod = target.namespace.zip(target.name);
        Some(Self {
            ip: endpoint.addresses.first()?.parse().ok()?,
            node: endpoint.node_name?.into(),
            pod: pod.map(|(namespace, name)| PodName::new(&namespace, &name)),
            is_terminating: conditions.terminating == Some(true),
        })
    }
}

/// A few of each family on each of the first nodes. Those that are terminating come last.
fn sample<T>(mut all: Vec<T>, backend: impl Fn(&T) -> &Backend) -> Vec<T> {
    all.sort_by_key(|it| backend(it).is_terminating);
    let mut counts_by_family = [BTreeMap::new(), BTreeMap::new()];
    all.retain(|it| {
        let Backend { ip, node, .. } = backend(it);
        let counts = &mut counts_by_family[usize::from(ip.is_ipv6())];
        (counts.len() < SAMPLED_NODES || counts.contains_key(node)) && {
            let count = counts.entry(node.clone()).or_insert(0);
            *count += 1;
            *count <= SAMPLED_PER_NODE
        }
    });
    all.shrink_to_fit();
    all
}

impl Api {
    pub async fn read_service(&self, peer: &Peer) -> Result<ServiceReading, ApiError> {
        let Peer {
            namespace, service, ..
        } = peer;
        let services = Request::new(format!("/api/v1/namespaces/{namespace}/services"));
        let found = self.fetch_large::<Service>(services.get(service, &<_>::default()), PATIENCE);
        let spec = match found.await {
            Err(error) if error.code() == Some(404) => return Ok(ServiceReading::NoService),
            found => found?.spec.unwrap_or_default(),
        };
        let Some(port) = find_port(&spec, peer.port.as_ref()) else {
            return Ok(ServiceReading::NoPort);
        };
        let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
        let of_service = format!("kubernetes.io/service-name={service}");
        let params = ListParams::default().labels(&of_service).limit(MAX_SLICES);
        let slices: List<Option<Vec<Slice>>> =
            (self.fetch_large(Request::new(path).list(&params), PATIENCE)).await?;
        let endpoints = endpoints(slices.items.unwrap_or_default(), &spec, port);
        Ok(ServiceReading::Endpoints(endpoints.into()))
    }
}

fn find_port<'a>(spec: &'a ServiceSpec, wanted: Option<&PeerPort>) -> Option<&'a ServicePort> {
    let ports = spec.ports.iter().flatten();
    let mut tcp = ports.filter(|it| is_tcp(it.protocol.as_deref()));
    match wanted {
        Some(PeerPort::Number(number)) => tcp.find(|it| it.port == i32::from(*number)),
        Some(PeerPort::Name(name)) => tcp.find(|it| it.name.as_deref() == Some(name)),
        None => tcp.next().filter(|_| tcp.next().is_none()),
    }
}

fn is_tcp(protocol: Option<&str>) -> bool {
    matches!(protocol, None | Some("TCP"))
}

/// Those of the Service's primary family come first. A slice lists the target port under the name
/// of the Service's port.
fn endpoints(slices: Vec<Slice>, spec: &ServiceSpec, port: &ServicePort) -> Vec<Endpoint> {
    let name = port.name.as_deref().unwrap_or_default();
    let with_ports = slices.into_iter().filter_map(|slice| {
        let mut tcp = (slice.ports.iter()).filter(|it| is_tcp(it.protocol.as_deref()));
        let target = tcp.find(|it| it.name.as_deref().unwrap_or_default() == name)?;
        let target = u16::try_from(target.port?).ok()?;
        Some(slice.backends.into_iter().map(move |it| (it, target)))
    });
    let mut sampled = sample(with_ports.flatten().collect(), |(it, _)| it);
    let prefers_ipv6 = (spec.ip_families.iter().flatten().next()).is_some_and(|it| it == "IPv6");
    sampled.sort_by_key(|(it, _)| it.ip.is_ipv6() != prefers_ipv6);
    let endpoint = |(Backend { ip, node, pod, .. }, port)| Endpoint {
        address: SocketAddr::new(ip, port),
        node,
        pod,
    };
    sampled.into_iter().map(endpoint).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn dialled(families: &[&str], slices: Value) -> Vec<String> {
        let spec = json!({"ipFamilies": families, "ports": [{"name": "sql", "port": 5432}]});
        let spec: ServiceSpec = from_value(spec).unwrap();
        let port = find_port(&spec, None).unwrap();
        let endpoints = endpoints(from_value(slices).unwrap(), &spec, port);
        Vec::from_iter(endpoints.iter().map(|it| it.address.to_string()))
    }

    fn slice(target: u16, endpoints: Value) -> Value {
        let ports = json!([{"name": "metrics", "port": 9187}, {"name": "sql", "port": target}]);
        json!({"ports": ports, "endpoints": endpoints})
    }

    fn on(node: &str, ip: &str, conditions: Value) -> Value {
        json!({"addresses": [ip], "nodeName": node, "conditions": conditions})
    }

    #[test]
    fn only_serving_endpoints_on_nodes_count_and_terminating_ones_come_last() {
        let endpoints = json!([
            on("a", "10.0.0.1", json!({"ready": true, "serving": false})),
            on("a", "10.0.0.2", json!({"ready": false, "serving": true, "terminating": true})),
            on("a", "10.0.0.3", json!({})),
            on("b", "10.0.0.4", json!({"ready": false})),
            on("c", "db.example", json!({})),
            {"addresses": ["192.0.2.1"]},
        ]);
        let slices = json!([slice(80, endpoints), {"ports": null, "endpoints": null}]);
        assert_eq!(dialled(&[], slices), ["10.0.0.3:80", "10.0.0.2:80"]);
    }

    #[test]
    fn each_slice_has_its_own_target_port_and_the_primary_family_comes_first() {
        let slices = json!([
            slice(81, json!([on("a", "10.0.0.1", json!({}))])),
            slice(82, json!([on("a", "fd00::1", json!({}))])),
        ]);
        let dialled = dialled(&["IPv6", "IPv4"], slices);
        assert_eq!(dialled, ["[fd00::1]:82", "10.0.0.1:81"]);
    }

    #[test]
    fn a_crowded_node_hides_no_other_and_a_large_service_is_cut_down() {
        let many = |node: &dyn Fn(u32) -> String| {
            let ip = |n: u32| format!("10.0.{}.{}", n / 250, n % 250);
            Value::from_iter((0..1000).map(|n| on(&node(n), &ip(n), json!({}))))
        };
        let lone = slice(80, json!([on("b", "10.1.0.1", json!({}))]));
        let crowded = dialled(&[], json!([slice(80, many(&|_| "a".into())), lone]));
        assert_eq!(crowded, ["10.0.0.0:80", "10.0.0.1:80", "10.1.0.1:80"]);
        let spread = dialled(&[], json!([slice(80, many(&|n| format!("node-{n}")))]));
        assert!((17..40).contains(&spread.len()), "{spread:?}");
    }

    #[test]
    fn a_port_is_the_services_own_and_is_tcp() {
        let spec = json!({"ports": [
            {"name": "dns", "port": 53, "protocol": "UDP"},
            {"name": "web", "port": 80, "targetPort": 8080, "protocol": "TCP"},
            {"name": "tls", "port": 443},
        ]});
        let spec: ServiceSpec = from_value(spec).unwrap();
        for (wanted, found) in [
            (Some(PeerPort::Number(80)), Some(80)),
            (Some(PeerPort::Name("tls".into())), Some(443)),
            (Some(PeerPort::Number(8080)), None),
            (Some(PeerPort::Number(53)), None),
            (None, None),
        ] {
            assert_eq!(find_port(&spec, wanted.as_ref()).map(|it| it.port), found);
        }
    }
}
