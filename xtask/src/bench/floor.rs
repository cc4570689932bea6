//! What no daemon can beat, measured on an idle node.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use super::report::{Report, Spread};
use crate::lab::{Lab, PodSpec, millis};

const SAMPLES: u8 = 100;
const PAUSE: Duration = Duration::from_millis(50);

pub fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    for (name, samples) in [
        ("one warm PATCH, until seen on a watch", patch(lab)?),
        ("one unix-socket hop", socket_hop()?),
    ] {
        report
            .floors
            .push((name, Spread::of(samples).context("no samples")?));
    }
    Ok(())
}

fn patch(lab: &Lab) -> Result<Vec<f64>> {
    let pods = lab.namespace("floor")?;
    // No kubelet serves this pod, so nothing else writes to it.
    pods.create(PodSpec::new("idle").spec(json!({"nodeName": "none"})))?;
    let sample = |number| {
        sleep(PAUSE);
        let ip = format!("10.244.3.{number}");
        let patch = json!([
            {"op": "add", "path": "/status/podIP", "value": ip},
            {"op": "add", "path": "/status/podIPs", "value": [{"ip": ip}]},
        ]);
        let sent = SystemTime::now();
        lab.api().patch(&pods.path("pods/idle/status"), &patch)?;
        Ok(millis(
            sent,
            pods.wait_first("idle", "show the IP", |pod| pod.ips() == [ip.as_str()])?
                .at,
        ))
    };
    (1..=SAMPLES).map(sample).collect()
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
