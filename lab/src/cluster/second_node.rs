//! A lab's second node: another set of namespaces, with a cable to the first.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use machine::init::ip;
use machine::state::State;
use machine::supervisor::{Owner, Supervisor};
use serde_json::json;

use super::{APISERVER_IP, Lab, NODE_IPV4, Netns, PodSpec};

/// The folders of credentials, which hold for the whole cluster.
const SHARED_FOLDERS: [&str; 2] = ["pki", "daemon"];

impl Lab {
    /// The second node, for its commands, files, kubelet, runtime and daemon. The control plane
    /// and [namespaces](Lab::namespace) go through the first, and cover both.
    pub fn second_node(&self) -> Result<&Self> {
        let second = self.second.as_deref();
        second.context("the lab has one node: start it with `--nodes 2`")
    }

    /// This node, then the second if there is one.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.second.as_deref())
    }

    pub(super) fn start_second_node(&self) -> Result<Self> {
        let state = self.state.of_second_node();
        let supervisor = Supervisor::start(&state, &self.options, Owner::ThisProcess)?;
        for folder in SHARED_FOLDERS {
            fs::create_dir_all(self.path(folder))?;
            symlink(self.path(folder), state.path(folder))?;
        }
        let second = Self::connect(state, self.software.clone(), Some(supervisor))?;
        second.plug_in_cable()?;

        let joined = second.start_runtime().and_then(|()| second.join_cluster());
        joined.with_context(|| {
            let log = second.log_tail("kubelet", 10);
            format!("the second node did not start; its kubelet said:\n{log}")
        })?;
        Ok(second)
    }

    /// Links the two nodes, also after one of them has lost its network.
    pub(super) fn plug_in_cable(&self) -> Result<()> {
        let first = self.state.of_first_node();
        let second = first.of_second_node();
        for node in [&first, &second] {
            // A dead netns keeps its end for as long as a socket of it is open.
            let _ = Netns::of(node).run(|| ip("link delete cable0"));
        }
        let far_end = second.init_pid()?;
        let cable = format!("link add cable0 type veth peer name cable0 netns {far_end}");
        Netns::of(&first).run(|| ip(&cable))?;
        route(&first, &second)?;
        route(&second, &first)?;
        Netns::of(&second).run(|| ip(&format!("route replace {APISERVER_IP} via {NODE_IPV4}")))
    }
}

fn route(from: &State, to: &State) -> Result<()> {
    let other = to.identity();
    Netns::of(from).run(|| {
        ip("link set cable0 master node0 up")?;
        ip("neighbour flush dev node0")?;
        for (address, pods) in other.ips.iter().zip(other.pod_cidrs) {
            ip(&format!("route replace {address} dev node0"))?;
            ip(&format!("route replace {pods} via {address}"))?;
        }
        Ok(())
    })
}

impl PodSpec {
    /// Runs the pod on this node. Otherwise the scheduler chooses.
    pub fn on(self, node: &Lab) -> Self {
        self.spec(json!({"nodeName": node.identity().name}))
    }
}
