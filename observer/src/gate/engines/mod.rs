//! Reads the evidence that a stock policy engine leaves on the node. The core judges whose it is.

mod calico;
mod iptables_legacy;
mod kube_router;
mod nftables;

use std::{
    io,
    net::IpAddr,
    sync::{Arc, mpsc},
    thread,
};

use observer_core::{Engine, Family, PodName, Policed};

use crate::host::Host;

/// A firewall rule that jumps to another chain.
#[derive(Clone, Debug, Default, PartialEq)]
struct Jump {
    /// The one address that it is for, if it has one.
    source: Option<IpAddr>,
    comment: String,
    target: String,
}

/// `None` unless the bytes are a whole address.
fn address(bytes: &[u8], family: Family) -> Option<IpAddr> {
    match family {
        Family::V4 => <[u8; 4]>::try_from(bytes).map(IpAddr::from).ok(),
        Family::V6 => <[u8; 16]>::try_from(bytes).map(IpAddr::from).ok(),
    }
}

pub fn read(host: &Host, engine: Engine, pods: &[PodName]) -> Result<Vec<Policed>, String> {
    let found = match engine {
        Engine::Calico => calico::read(host, pods),
        Engine::KubeRouter => kube_router::read(pods),
    };
    found.map_err(|error| format!("cannot tell what {engine} polices: {error:#}"))
}

/// Answers each question on a thread of its own, since a large firewall takes long to read.
pub fn spawn(
    host: Arc<Host>,
    engine: Engine,
    questions: mpsc::Receiver<Vec<PodName>>,
    answer: impl Fn(Result<Vec<Policed>, String>) + Send + 'static,
) -> io::Result<()> {
    let serve = move || {
        questions
            .iter()
            .for_each(|pods| answer(read(&host, engine, &pods)))
    };
    thread::Builder::new()
        .name("engine".into())
        .spawn(serve)
        .map(drop)
}
