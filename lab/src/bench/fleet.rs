//! `fleet` against a stand-in apiserver with many nodes, of which some never answer.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tools::build;
use tools::chart::items;
use tungstenite::handshake::server::{Request, Response};

use super::report::Report;
use crate::cluster::Lab;

const NODES: usize = 500;
/// Those whose number ends in 00 or 50.
const SILENT_NODES: usize = 10;
/// A distant cluster's round trips, and the runtime's exec.
const EXEC_TIME: Duration = Duration::from_secs(1);

pub fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    let listener = lab.netns().run(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    let kubeconfig = json!({
        "current-context": "fleet",
        "contexts": [{"name": "fleet", "context": {"cluster": "fleet"}}],
        "clusters": [{"name": "fleet", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
    });
    tools::write(&lab.path("fleet.kubeconfig"), kubeconfig.to_string())?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || serve(client));
        }
    });

    let mut fleet = lab.command(build::daemon()?);
    fleet
        .args(["fleet", "-o", "json", "--kubeconfig"])
        .arg(lab.path("fleet.kubeconfig"));
    let started = Instant::now();
    let output = fleet.output()?;
    let took = started.elapsed().as_secs_f64();
    ensure!(!output.stdout.is_empty(), "{output:?}");
    let lines: Value = serde_json::from_slice(&output.stdout)?;
    let healthy = items(&lines).filter(|line| line["health"] == "ok").count();
    ensure!(
        healthy == NODES - SILENT_NODES,
        "{healthy} nodes are healthy; the first line is {}",
        lines[0]
    );
    report.add_figure(
        format!("fleet, {NODES} imitated nodes of which {SILENT_NODES} are silent"),
        took,
        "s",
    )
}

fn serve(mut client: TcpStream) -> Result<()> {
    let mut head = [0; 4096];
    let length = client.peek(&mut head)?;
    let head = String::from_utf8_lossy(&head[..length]).into_owned();
    if !head.contains("/exec?") {
        let pod = |n| {
            json!({
                "metadata": {"namespace": "kube-system", "name": format!("daemon-{n:03}")},
                "spec": {"hostNetwork": true, "nodeName": format!("node-{n:03}")},
                "status": {"containerStatuses": [{"name": "podip-observer", "state": {"running": {}}}]},
            })
        };
        let node = |n| json!({"metadata": {"name": format!("node-{n:03}")}});
        let item = if head.contains("/nodes?") { node } else { pod };
        let body = json!({"items": Vec::from_iter((0..NODES).map(item))}).to_string();
        client.read_exact(&mut vec![0; length])?;
        let length = body.len();
        return Ok(write!(
            client,
            "HTTP/1.1 200 OK\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
        )?);
    }
    let is_silent = head.contains("00/exec") || head.contains("50/exec");
    sleep(if is_silent { 60 * EXEC_TIME } else { EXEC_TIME });
    let mut socket = tungstenite::accept_hdr(client, |_: &Request, mut response: Response| {
        let protocol = tungstenite::http::HeaderValue::from_static("v4.channel.k8s.io");
        response
            .headers_mut()
            .insert("sec-websocket-protocol", protocol);
        Ok(response)
    })
    .map_err(|error| anyhow::anyhow!("{error}"))?;
    // The first byte names the channel: standard output, then the exit status.
    let status = json!({
        "version": "", "tier": "", "ready": true, "gate": "off", "erasures": "prevented",
        "erasuresDetail": "", "problems": [], "starts": {"early": 0, "late": 0, "unknown": 0},
    });
    for message in [
        format!("\x01{status}"),
        format!("\x03{}", json!({"status": "Success"})),
    ] {
        socket.send(message.as_bytes().into())?;
    }
    Ok(socket.close(None)?)
}
