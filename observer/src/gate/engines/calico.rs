//! Calico's agent, Felix, writes a file for each pod once the pod's rules, and those of its peers
//! on the node, are in place.

use std::{
    fs::File,
    io::{BufReader, Read},
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result};
use observer_core::{Evidence, PRIMARY_INTERFACE, PodName, Policed, parse_ip};
use serde::Deserialize;

use crate::{
    clock,
    host::{Host, USUAL_CALICO_DIRS},
};

const MAX_FILE: u64 = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    ipv4_nets: Option<Vec<String>>,
    ipv6_nets: Option<Vec<String>>,
}

pub fn read(host: &Host, pods: &[PodName]) -> Result<Vec<Policed>> {
    let (root, directory) = host.calico_dir().with_context(|| {
        let usual = USUAL_CALICO_DIRS.join(" or ");
        format!("there is no {usual}; set Felix's endpointStatusPathPrefix to /var/run/calico")
    })?;
    let read = |pod: &PodName| {
        let PodName { namespace, name } = pod;
        let file = format!("k8s {namespace}%2F{name} {PRIMARY_INTERFACE}");
        policed(pod, root.open(directory.join(file)).ok()?)
    };
    Ok(pods.iter().filter_map(read).flatten().collect())
}

/// `None` while the file is empty or half written.
fn policed(pod: &PodName, file: File) -> Option<Vec<Policed>> {
    // Read the modification time first, so that it is never newer than the contents.
    let metadata = file.metadata().ok()?;
    let nanos = metadata
        .mtime()
        .checked_mul(1_000_000_000)?
        .checked_add(metadata.mtime_nsec())?;
    let written_at = clock::from_unix_nanos(nanos);
    let endpoint: Endpoint = serde_json::from_reader(BufReader::new(file.take(MAX_FILE))).ok()?;
    let nets = [endpoint.ipv4_nets, endpoint.ipv6_nets]
        .into_iter()
        .flatten()
        .flatten();
    let policed = nets
        .filter_map(|net| parse_ip(&net).ok())
        .map(|ip| Policed {
            pod: pod.clone(),
            ip,
            evidence: Evidence::File { written_at },
        });
    Some(policed.collect())
}
