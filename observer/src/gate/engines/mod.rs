//! Reads the evidence that an unmodified policy engine leaves on the node. The core decides which
//! sandbox it belongs to.

mod calico;
mod iptables_legacy;
mod jump;
mod kube_router;
mod nftables;

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use observer_core::{Engine, PodName, Policed};

use crate::host::Host;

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
