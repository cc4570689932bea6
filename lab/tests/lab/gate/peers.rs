//! Waiting for peers on one node, with no policy engine.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use lab::engines::Database;
use lab::{DAEMON_ROLE, Lab, Pod, PodNetns, PodSpec, wait_for, wait_until};
use serde_json::{Value, json};

use super::{PATIENT_GATE, gated};
use crate::scene::Scene;

const AWAIT_PEERS: &str = "--gate-await-peers=on";

impl Scene<'_> {
    /// The outcome of each of the pod's peers, from the log's record.
    fn peer_outcomes(&self, pod: &str) -> Result<Vec<Value>> {
        let uid = self
            .wait_first(pod, "run", Pod::is_running)?
            .pod
            .uid()
            .to_owned();
        let line: Value = wait_for("the pod's line in the record", || {
            let log = self.daemon.log();
            let is_it = |it: &&str| it.contains(&uid) && it.contains(r#""gate":"in-force""#);
            Ok(log
                .lines()
                .rfind(is_it)
                .map(serde_json::from_str)
                .transpose()?)
        })?;
        tools::progress(&line["peers"]);
        let peers = line["peers"].as_array().context("no peers")?;
        Ok(peers.iter().map(|it| it["outcome"].clone()).collect())
    }

    fn wait_dialling(&self, pod: &str) -> Result<()> {
        wait_until("the wait for peers", || {
            Ok(json!(self.explain(pod)?)
                .to_string()
                .contains("wait for its peers"))
        })
    }
}

pub fn until_they_accept(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "peers", &[PATIENT_GATE, AWAIT_PEERS])?;
    let database = Database::start(lab, &[lab])?;
    let (db, server) = (format!("db.{}", database.pods.name), &database.servers[0]);

    let peers = format!("{db}:5432, nobody:80, {db}:8080, http://db");
    let pod = scene.run(PodSpec::new("client").awaiting(&peers))?;
    let outcomes = ["malformed", "no-service", "no-port", "accepted"];
    assert_eq!(scene.peer_outcomes("client")?, outcomes);
    // The pod itself dials nobody.
    wait_until("the server to see the pod's IP", || {
        Ok(server.connections_from(&pod.ips()[0])? > 0)
    })?;
    let steps = json!(scene.explain("client")?).to_string();
    ensure!(
        steps.contains(&format!("{db}:5432 at {}", server.address)),
        "{steps}"
    );
    scene.wait_event("client", "there is no such Service")?;
    scene.wait_metric("gate_peers_total", &[("outcome", "accepted")], 1)
}

/// A sidecar's proxy does not listen yet during the hold, and that of an ambient mesh does.
pub fn not_behind_a_mesh(lab: &Lab) -> Result<()> {
    let scene = gated(
        lab,
        "mesh",
        &[PATIENT_GATE, AWAIT_PEERS, "--gate-subscribers=brake"],
    )?;
    let brake = scene.daemon.acknowledging("brake")?;
    let database = Database::start(lab, &[lab])?;
    let nftables = tools::debian_with_dependencies("nftables", &["nftables"])?;
    let redirect = "table inet mesh {
        chain output { type nat hook output priority -100; meta l4proto tcp redirect to :15001; }
    }";
    for (pod, listens) in [("sidecar", false), ("ambient", true)] {
        brake.signal(libc::SIGSTOP)?;
        let spec = PodSpec::new(pod).awaiting(&format!("db.{}", database.pods.name));
        let netns = PodNetns::of_next_pod(lab, || scene.create(spec).map(drop))?;
        scene.wait_held(pod)?;
        let _proxy = netns.run(|| {
            tools::run(nftables.command("nft")?.arg(redirect))?;
            Ok(listens
                .then(|| TcpListener::bind("[::]:15001"))
                .transpose()?)
        })?;
        brake.signal(libc::SIGCONT)?;
        assert_eq!(scene.peer_outcomes(pod)?, ["redirected"]);
        scene.wait_event(pod, "service mesh")?;
    }
    Ok(())
}

pub fn and_never_refusing_for_them(lab: &Lab) -> Result<()> {
    let flags = [
        "--gate=strict",
        "--gate-require-persistence=off",
        AWAIT_PEERS,
    ];
    let mut scene = Scene::on(lab, "strict-peers", lab::DaemonSpec::new(&flags))?;
    scene.daemon.wait_gate("holding")?;
    let database = Database::start(lab, &[lab])?;
    database.pods.expose("down", json!({}))?;
    database.wait_serving("down", 1)?;
    let client = |name| PodSpec::new(name).awaiting(&format!("down.{}", database.pods.name));

    // The pod runs while the daemon is still away, so the plugin has let it go by itself.
    for (pod, signal) in [("hung", libc::SIGSTOP), ("killed", libc::SIGKILL)] {
        scene.create(client(pod))?;
        scene.wait_dialling(pod)?;
        scene.daemon.signal(signal)?;
        scene.wait_first(pod, "run", Pod::is_running)?;
        if signal == libc::SIGSTOP {
            scene.daemon.signal(libc::SIGCONT)?;
            assert_eq!(scene.peer_outcomes(pod)?, ["interrupted"]);
        }
    }
    scene.daemon.wait()?;
    scene.restart_daemon()?;
    scene.daemon.wait_gate("holding")?;

    let mut role = lab.api().get(DAEMON_ROLE)?;
    let rules = role["rules"].as_array_mut().context("no rules")?;
    rules.retain(|it| it["resources"] != json!(["endpointslices"]));
    lab.api().patch(DAEMON_ROLE, &json!({"rules": rules}))?;
    scene.create(client("unread"))?;
    assert_eq!(scene.peer_outcomes("unread")?, ["unread"]);
    let mut check = scene.daemon.command(&["check", "--gate=on", AWAIT_PEERS]);
    let check = check
        .env("KUBECONFIG", lab.path("daemon/kubeconfig"))
        .output()?;
    let said = String::from_utf8_lossy(&check.stdout);
    ensure!(
        !check.status.success() && said.contains("list endpointslices"),
        "{said}"
    );

    let events = lab.api().get(&scene.path("events"))?.to_string();
    ensure!(!events.contains("FailedCreatePodSandBox"), "{events}");
    Ok(())
}
