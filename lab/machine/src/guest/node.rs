//! The PID 1 of a guest that is a lab's node.

use std::path::Path;

use anyhow::{Context, Result};

use super::boot::{modprobe, switch_root};
use crate::init::{empty_node_folders, ip, prepare_network, reap_orphans};
use crate::options::{APISERVER_IP, GATEWAY_IP, NODE_IPV4, NODE_IPV6, NODE_NAME};
use crate::state::State;

pub fn init(state: &State) -> Result<()> {
    switch_root()?;
    empty_node_folders(Path::new("/run/node"))?;
    let guest = state.options()?.guest.context("the lab has no guest")?;
    let mut modules = ["virtio_net"]
        .into_iter()
        .chain(guest.modules.iter().map(String::as_str));
    modules.try_for_each(modprobe)?;
    set_up_network()?;
    // A process of its own, because it waits for its children itself.
    state.helper("guest-agent").spawn()?;
    reap_orphans()
}

fn set_up_network() -> Result<()> {
    prepare_network(NODE_NAME)?;
    ip("link set eth0 name node0 up")?;
    ip(&format!("address add {NODE_IPV4}/24 dev node0"))?;
    if Path::new("/proc/sys/net/ipv6").exists() {
        ip(&format!("address add {NODE_IPV6} dev node0 nodad"))?;
    }
    ip(&format!("route add {APISERVER_IP} via {GATEWAY_IP}"))
}
