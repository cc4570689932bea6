//! What the runtime hands the plugin for an ADD: the gate's entry, and the result so far.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    net::IpAddr,
};

use observer_core::{
    PRIMARY_INTERFACE, SandboxAnnotations, chain::ChainEntry, is_routable, parse_ip,
};
use serde::{Deserialize, de::Error as _};
use serde_json::value::RawValue;

use super::error::Error;

/// The input includes the pod's annotations: at most 256 KiB, which JSON escapes can make six times
/// as long.
const MAX_BYTES: usize = 4 << 20;

pub struct Config {
    pub version: String,
    pub entry: ChainEntry,
    /// The previous plugin's result, byte for byte, since the gate must pass it on unchanged.
    pub result: String,
    pub ips: Vec<IpAddr>,
    pub annotations: SandboxAnnotations,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input<'a> {
    #[serde(default)]
    cni_version: String,
    #[serde(borrow)]
    prev_result: Option<&'a RawValue>,
    runtime_config: Option<RuntimeConfig>,
}

#[derive(Deserialize)]
struct RuntimeConfig {
    #[serde(rename = "io.kubernetes.cri.pod-annotations")]
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct CniResult {
    interfaces: Option<Vec<Interface>>,
    ips: Option<Vec<IpConfig>>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
}

#[derive(Deserialize)]
struct IpConfig {
    address: String,
    interface: Option<i64>,
}

impl Config {
    pub fn read(source: impl Read) -> Result<Self, Error> {
        let text = io::read_to_string(source.take(MAX_BYTES as u64 + 1))?;
        if text.len() > MAX_BYTES {
            return Err(io::Error::other("it is larger than 4 MiB").into());
        }
        let input: Input = serde_json::from_str(&text)?;
        // Any 1.x is accepted, since the CNI may move its list to a newer version while the daemon
        // is down.
        let version = input.cni_version;
        if !["0.3.", "0.4.", "1."]
            .iter()
            .any(|it| version.starts_with(it))
        {
            return Err(Error::Version(version));
        }
        let result = input.prev_result.ok_or(Error::NotChained)?.get();
        let annotations = input.runtime_config.and_then(|it| it.annotations);
        Ok(Self {
            version,
            entry: serde_json::from_str(&text)?,
            result: result.to_owned(),
            ips: pod_ips(serde_json::from_str(result)?)?,
            annotations: SandboxAnnotations::from(&annotations.unwrap_or_default()),
        })
    }
}

/// The IPs that the runtime will report. Like the runtime, this gives an IP without an interface to
/// the primary one.
fn pod_ips(result: CniResult) -> serde_json::Result<Vec<IpAddr>> {
    let interfaces = result.interfaces.unwrap_or_default();
    let mut ips = observer_core::Ips::default();
    for config in result.ips.unwrap_or_default() {
        let ip = parse_ip(&config.address).map_err(serde_json::Error::custom)?;
        let interface = (config.interface).and_then(|it| interfaces.get(usize::try_from(it).ok()?));
        if is_routable(ip) && interface.is_none_or(|it| it.name == PRIMARY_INTERFACE) {
            ips.insert(ip);
        }
    }
    Ok(ips.iter().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pod_ips_are_the_first_of_each_family_on_eth0() {
        let result = json!({
            "interfaces": [{"name": "cni0"}, {"name": "eth0", "sandbox": "/n"}],
            "ips": [
                {"address": "10.0.0.1/24", "interface": 0},
                {"address": "fe80::1/64", "interface": 1},
                {"address": "10.0.0.7/24", "interface": 1},
                {"address": "10.0.0.8/24", "interface": 1},
                {"address": "fd00::7/64"},
            ],
        });
        let ips = pod_ips(serde_json::from_value(result).unwrap()).unwrap();
        let ips = Vec::from_iter(ips.iter().map(IpAddr::to_string));
        assert_eq!(ips, ["10.0.0.7", "fd00::7"]);
    }
}
