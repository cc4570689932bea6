//! The rule that gives a pod on the node's network the node's IPs.

use anyhow::Result;
use lab::wait_until;
use serde_json::{Value, json};

use super::bench::{Bench, EARLY, NONE, OTHER, Status};
use crate::kubelet_writes::ip_fields;

pub fn host_network_pods_follow_their_node(bench: &Bench) -> Result<()> {
    let on_node_network = json!({"spec": {"hostNetwork": true}});
    let pod = bench.pod(on_node_network, &Status::new(), &Value::Null)?;
    let write = |ips: &[&str], node: &[&str]| -> Result<_> {
        let node = ip_fields(node);
        let node = json!({"hostIP": node["podIP"], "hostIPs": node["podIPs"]});
        Ok(bench.write(&pod, &Status::new().ips(ips).with(node))?.ips())
    };
    wait_until("the rule to be enforced", || {
        Ok(write(EARLY, OTHER)? == OTHER)
    })?;
    assert_eq!(write(EARLY, &OTHER[..1])?, OTHER[..1]);
    assert_eq!(write(&EARLY[..1], OTHER)?, OTHER);
    assert_eq!(write(EARLY, NONE)?, EARLY);
    assert_eq!(write(NONE, OTHER)?, NONE);
    Ok(())
}
