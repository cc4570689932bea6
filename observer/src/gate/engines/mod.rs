//! Reads what an unmodified policy engine leaves on the node. Each engine has a file with its
//! `Dataplane`, and the core decides which sandbox the evidence belongs to.

mod calico;
mod filter;
mod iptables_legacy;
mod kube_network_policies;
mod kube_router;
mod monitor;
mod nftables;
mod processes;
mod rule;
mod search;

use anyhow::Result;
use observer_core::{Engine, Family, PodName, Policed};

pub use self::{monitor::Monitor, search::EngineSearch};
use crate::host::Host;

trait Dataplane {
    /// `None` if the node has none of its rules or files.
    fn find(&self, host: &Host) -> Result<Option<Traces>>;

    /// Its evidence for pods of these names, and all that names no pod.
    fn read(&self, host: &Host, pods: &[PodName]) -> Result<Vec<Policed>>;

    /// What the names of its processes start with. Empty if `find` can tell whether it runs.
    fn programs(&self) -> &'static [&'static str];
}

/// What shows that an engine is, or was, at work on the node.
struct Traces {
    /// For a person, such as "its chains are in the firewall".
    what: String,
    /// A family in which it is seen to police nothing.
    unpoliced: Option<Family>,
    /// Why it can give no evidence as it is, and what to do.
    obstacle: Option<&'static str>,
}

fn dataplane(engine: Engine) -> &'static dyn Dataplane {
    match engine {
        Engine::Calico => &calico::Calico,
        Engine::KubeRouter => &kube_router::KubeRouter,
        Engine::KubeNetworkPolicies => &kube_network_policies::KubeNetworkPolicies,
    }
}
