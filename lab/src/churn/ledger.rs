//! Every allocation, noted before the address is assigned. It vouches for the sandboxes that
//! failed before a container could report its own view.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};
use tools::chart::items;

use crate::cluster::{ConflistGuard, Lab, POD_CIDR_IPV4, POD_CIDR_IPV6, POD_FROM_CNI_ARGS};

const FILE: &str = "/run/allocations";

#[derive(Debug)]
pub struct Lease {
    pub pod: String,
    pub sandbox: String,
    pub asked_at: SystemTime,
    /// IPv4 first.
    pub ips: Vec<String>,
}

/// Gives the pods a few IPs, from a plugin that keeps the ledger.
pub fn keep(lab: &Lab) -> Result<ConflistGuard<'_>> {
    let ipam = format!(
        r#"[ "$CNI_COMMAND" = ADD ] || exec /opt/cni/bin/host-local
        {POD_FROM_CNI_ARGS}
        now=$(date +%s%N)
        result=$(/opt/cni/bin/host-local); code=$?
        echo $pod $CNI_CONTAINERID $now $result >> {FILE}
        echo "$result"; exit $code"#
    );
    lab.install_plugin("noted-ipam", &ipam)?;
    let mut conflist = lab.default_conflist();
    let range = |subnet, prefix| json!([{"subnet": subnet, "rangeStart": format!("{prefix}10"), "rangeEnd": format!("{prefix}39")}]);
    let ranges = [
        range(POD_CIDR_IPV4, "10.244.2."),
        range(POD_CIDR_IPV6, "fd00:10:244::2:"),
    ];
    conflist["plugins"][0]["ipam"] = json!({"type": "noted-ipam", "ranges": ranges});
    lab.swap_conflist(&conflist)
}

/// Oldest first. A plugin that was killed has left no result, and so no lease.
pub fn read(lab: &Lab) -> Result<Vec<Lease>> {
    let parse = |line: &str| {
        let [pod, sandbox, nanos, result] = Vec::from_iter(line.splitn(4, ' '))[..] else {
            return None;
        };
        let result: Value = serde_json::from_str(result).ok()?;
        let ip = |it: &Value| Some(it["address"].as_str()?.split_once('/')?.0.to_owned());
        Some(Lease {
            pod: pod.into(),
            sandbox: sandbox.into(),
            asked_at: SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.parse().ok()?),
            ips: items(&result["ips"]).filter_map(ip).collect(),
        })
    };
    Ok(lab.read_file(FILE)?.lines().filter_map(parse).collect())
}
