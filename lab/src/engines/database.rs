//! The Service `db`, whose servers admit only known clients, and note each connection.

use std::io::Read;
use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, ensure};
use machine::wait::unpoisoned;
use serde_json::json;

use super::Dial;
use crate::cluster::{Lab, Namespace, Pod, PodNetns, PodSpec, wait_for, wait_until};

const SERVICE_PORT: u16 = 5432;
const TARGET_PORT: u16 = 8080;

/// Clients run on the lab's first node.
pub struct Database<'a> {
    pub lab: &'a Lab,
    pub pods: Namespace<'a>,
    pub servers: Vec<Server>,
}

/// An idle pod, in whose netns this process listens.
pub struct Server {
    pub address: SocketAddr,
    /// For each connection that has ended: the client's IP, and how many bytes it sent.
    connections: Arc<Mutex<Vec<(String, usize)>>>,
}

impl Server {
    fn start(pods: &Namespace, name: &str, node: &Lab) -> Result<Self> {
        let spec = PodSpec::new(name).label("role", "server").behind_service();
        let netns = PodNetns::of_next_pod(node, || pods.create(spec.on(node)).map(drop))?;
        let ready = pods.wait_first(name, "be ready", Pod::is_ready)?.pod;
        let listener =
            netns.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, TARGET_PORT))?))?;
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let noted = connections.clone();
        thread::spawn(move || {
            while let Ok((mut stream, client)) = listener.accept() {
                let noted = noted.clone();
                thread::spawn(move || {
                    let bytes = stream.read(&mut [0; 64]).unwrap_or_default();
                    unpoisoned(&noted).push((client.ip().to_canonical().to_string(), bytes));
                });
            }
        });
        Ok(Self {
            address: SocketAddr::new(ready.ips()[0].parse()?, TARGET_PORT),
            connections,
        })
    }

    /// How many connections have come from the IP. Fails if any carried data.
    pub fn connections_from(&self, ip: &str) -> Result<usize> {
        let all = unpoisoned(&self.connections);
        ensure!(all.iter().all(|(_, bytes)| *bytes == 0), "data in {all:?}");
        Ok(all.iter().filter(|(client, _)| client == ip).count())
    }
}

impl<'a> Database<'a> {
    /// Starts one server on each of the nodes. There is no policy yet.
    pub fn start(lab: &'a Lab, nodes: &[&Lab]) -> Result<Self> {
        let pods = lab.namespace("database")?;
        let port = json!({"port": SERVICE_PORT, "targetPort": TARGET_PORT});
        pods.expose("db", json!({"ports": [port]}))?;
        let start = |(n, node): (usize, &&Lab)| Server::start(&pods, &format!("server-{n}"), node);
        let servers = nodes.iter().enumerate().map(start).collect::<Result<_>>()?;
        let database = Self { lab, pods, servers };
        database.wait_serving("db", nodes.len())?;
        Ok(database)
    }

    /// A Service whose endpoints are each on a node of their own, and are not there.
    pub fn expose_unreachable(&self, name: &str, endpoints: u16) -> Result<()> {
        let service = json!({"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}});
        (self.lab.api()).create(&self.pods.path("services"), &service)?;
        let endpoint = |n: u16| {
            let ip = format!("198.18.{}.{}", n / 250, 1 + n % 250);
            json!({"addresses": [ip], "nodeName": format!("absent-{n}")})
        };
        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"name": "", "port": 80}],
            "endpoints": Vec::from_iter((0..endpoints).map(endpoint)),
        });
        self.lab.api().create(&self.slices(), &slice).map(drop)
    }

    fn slices(&self) -> String {
        let namespace = &self.pods.name;
        format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices")
    }

    pub fn wait_serving(&self, service: &str, count: usize) -> Result<()> {
        let slices = self.slices() + "?labelSelector=kubernetes.io/service-name=" + service;
        wait_until(&format!("the endpoints of {service}"), || {
            let listed = self.lab.api().get(&slices)?.to_string();
            Ok(listed.matches(r#""serving":true"#).count() == count)
        })
    }

    /// Returns once a running engine keeps all but clients from the servers.
    pub fn admit_only_clients(&self) -> Result<()> {
        let role = |name| json!({"matchLabels": {"role": name}});
        let from_clients = json!({"from": [{"podSelector": role("client")}]});
        let policy = json!({"podSelector": role("server"), "ingress": [from_clients]});
        (self.lab.api()).create_network_policy(&self.pods.name, "only-clients", policy)?;
        self.pods.run(PodSpec::new("stranger").on(self.lab))?;
        wait_until("the servers to refuse a stranger", || {
            let output = self.pods.exec("stranger", &["sh", "-c", &self.dials()])?;
            Ok(self.parse(&output)?.iter().all(|it| !it.connected()))
        })
    }

    /// A pod that dials each server once as its first action; see [`Self::first_dials`].
    pub fn client(&self, name: &str) -> PodSpec {
        let client = PodSpec::new(name).label("role", "client");
        client.first_runs(&self.dials()).on(self.lab)
    }

    /// A client that names the Service as its peer.
    pub fn patient_client(&self, name: &str) -> PodSpec {
        self.client(name).awaiting(&format!("db:{SERVICE_PORT}"))
    }

    pub fn first_dials(&self, client: &str) -> Result<Vec<Dial>> {
        wait_for(&format!("pod {client} to dial"), || {
            self.parse(&self.pods.log(client)?).map(Some)
        })
    }

    fn dials(&self) -> String {
        let dial = |Server { address, .. }: &Server| {
            let ip = address.ip().to_string();
            Dial::script(&ip, &ip, address.port()) + " & "
        };
        String::from_iter(self.servers.iter().map(dial)) + "wait"
    }

    fn parse(&self, output: &str) -> Result<Vec<Dial>> {
        let parse = |it: &Server| Dial::parse(&it.address.ip().to_string(), output);
        self.servers.iter().map(parse).collect()
    }
}

impl PodSpec {
    pub fn awaiting(self, peers: &str) -> Self {
        self.annotation("podip-observer/await-peers", peers)
    }
}
