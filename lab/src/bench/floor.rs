//! What no daemon can beat.

use std::io::{Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use machine::sys;
use serde_json::{Value, json};

use super::cpu;
use super::load::pod_names;
use super::run::Spread;
use crate::cluster::{Lab, Namespace, PodSpec, millis};

const SAMPLES: u8 = 25;
const PAUSE: Duration = Duration::from_millis(50);

/// The floor on an idle node. It is sampled before every round, since a machine's speed drifts.
#[derive(Default)]
pub struct Idle {
    patches: Vec<f64>,
    socket_hops: Vec<f64>,
}

impl Idle {
    pub fn add_round(&mut self, lab: &Lab) -> Result<()> {
        cpu::wait_quiet()?;
        self.patches.extend(patch(lab)?);
        self.socket_hops.extend(socket_hop()?);
        Ok(())
    }

    pub fn summarise(self) -> Vec<(&'static str, Spread)> {
        [
            ("one warm PATCH, until seen on a watch", self.patches),
            ("one unix-socket hop", self.socket_hops),
        ]
        .into_iter()
        .filter_map(|(name, samples)| Some((name, Spread::of(samples)?)))
        .collect()
    }
}

fn patch(lab: &Lab) -> Result<Vec<f64>> {
    let pods = lab.namespace("floor")?;
    // No kubelet serves this pod, so nothing else writes to it.
    pods.create(PodSpec::new("idle").spec(json!({"nodeName": "none"})))?;
    let sample = |number| {
        sleep(PAUSE);
        let ip = format!("10.244.3.{number}");
        let sent = SystemTime::now();
        lab.api()
            .patch(&pods.path("pods/idle/status"), &bare_patch(&[&ip]))?;
        Ok(millis(
            sent,
            pods.wait_first("idle", "show the IP", |pod| pod.ips() == [ip.as_str()])?
                .at,
        ))
    };
    (1..=SAMPLES).map(sample).collect()
}

/// The floor while pods start: each is patched the moment that it has an address of each family.
/// Nothing has to find out whose they are, because single pods get them in turn.
pub fn patch_each_pod(lab: &Lab, pods: &Namespace, assigned: Receiver<IpAddr>) {
    let (api, collection, mut names) = (lab.api().clone(), pods.path("pods"), pod_names(pods));
    thread::spawn(move || {
        sys::never_queue();
        let mut ips = Vec::new();
        for ip in assigned {
            let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            if !is_link_local && !ip.is_loopback() {
                ips.push(ip.to_string());
            }
            if let [v4, v6] = &ips[..]
                && let Some(name) = names.next()
            {
                let path = format!("{collection}/{name}/status");
                if let Err(error) = api.patch(&path, &bare_patch(&[v4, v6])) {
                    eprintln!("the floor has missed a pod: {error:#}");
                }
                ips.clear();
            }
        }
    });
}

fn bare_patch(ips: &[&str]) -> Value {
    let list: Value = ips.iter().map(|ip| json!({"ip": ip})).collect();
    json!([
        {"op": "add", "path": "/status/podIP", "value": ips.first()},
        {"op": "add", "path": "/status/podIPs", "value": list},
    ])
}

fn socket_hop() -> Result<Vec<f64>> {
    let (mut near, mut far) = UnixStream::pair()?;
    let reader = thread::spawn(move || {
        (0..SAMPLES)
            .map(|_| far.read_exact(&mut [0]).map(|()| SystemTime::now()))
            .collect::<Result<Vec<_>, _>>()
    });
    let mut sent = Vec::new();
    for _ in 0..SAMPLES {
        sleep(PAUSE / 5);
        sent.push(SystemTime::now());
        near.write_all(&[0])?;
    }
    let received = reader
        .join()
        .map_err(|_| anyhow!("the reader panicked"))??;
    Ok(sent
        .into_iter()
        .zip(received)
        .map(|(sent, received)| millis(sent, received))
        .collect())
}
