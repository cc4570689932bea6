//! Calico's agent, Felix, writes a file for each pod once the pod's rules, and those of its peers
//! on the node, are in place.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    os::unix::fs::MetadataExt,
    time::Duration,
};

use anyhow::Result;
use observer_core::{Evidence, Family, PRIMARY_INTERFACE, PodName, Policed, parse_ip};
use serde::Deserialize;

use super::{Dataplane, Traces, filter::Filter};
use crate::{clock, host::Host};

const OWN_TABLE: &str = "calico";
/// Its name in iptables, and in Felix's own table.
const FORWARD: [&str; 2] = ["cali-FORWARD", "filter-cali-FORWARD"];
/// A file that has been empty for this long is not being written.
const WRITING: Duration = Duration::from_secs(2);
const MAX_FILE: u64 = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    ipv4_nets: Option<Vec<String>>,
    ipv6_nets: Option<Vec<String>>,
}

pub struct Calico;

impl Dataplane for Calico {
    fn find(&self, host: &Host) -> Result<Option<Traces>> {
        let (what, obstacle) = match host.calico_dir() {
            Some((root, directory)) => (
                format!("Felix's files are in {}", directory.display()),
                has_only_empty_files(fs::read_dir(&*root.resolve(directory)?)?)
                    .then_some("Felix's files are empty, as they are before Calico 3.30; upgrade it, or use gate.settle instead"),
            ),
            None if has_chains(Family::V4)? || has_chains(Family::V6)? => (
                "the firewall has Felix's chains".into(),
                Some("Felix writes no files; use Calico 3.30 or later, with endpointStatusPathPrefix set to /var/run/calico"),
            ),
            None => return Ok(None),
        };
        Ok(Some(Traces {
            what,
            unpoliced: ignores_ipv6()?.then_some(Family::V6),
            obstacle,
        }))
    }

    fn read(&self, host: &Host, pods: &[PodName]) -> Result<Vec<Policed>> {
        let Some((root, directory)) = host.calico_dir() else {
            return Ok(Vec::new());
        };
        let read = |pod: &PodName| {
            let PodName { namespace, name } = pod;
            let file = format!("k8s {namespace}%2F{name} {PRIMARY_INTERFACE}");
            policed(pod, root.open(directory.join(file)).ok()?)
        };
        let mut found = Vec::from_iter(pods.iter().filter_map(read).flatten());
        // Its files list a pod's IPv6 address even then.
        if found.iter().any(|it| it.ip.is_ipv6()) && ignores_ipv6()? {
            found.retain(|it| it.ip.is_ipv4());
        }
        Ok(found)
    }

    fn programs(&self) -> &'static [&'static str] {
        &["calico"]
    }
}

fn has_chains(family: Family) -> Result<bool> {
    Filter::any_has(family, OWN_TABLE, &FORWARD)
}

/// With no chains at all, Felix may have a dataplane that cannot be seen from here.
fn ignores_ipv6() -> Result<bool> {
    Ok(!has_chains(Family::V6)? && has_chains(Family::V4)?)
}

fn has_only_empty_files(directory: fs::ReadDir) -> bool {
    let files = directory.filter_map(|entry| entry.ok()?.metadata().ok());
    let age = |file: &fs::Metadata| file.modified().ok()?.elapsed().ok();
    let mut written = files
        .filter(|it| it.len() > 0 || age(it) > Some(WRITING))
        .peekable();
    written.peek().is_some() && written.all(|it| it.len() == 0)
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
            pod: Some(pod.clone()),
            ip,
            evidence: Evidence::File { written_at },
        });
    Some(policed.collect())
}
