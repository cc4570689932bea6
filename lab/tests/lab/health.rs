//! What `status` and `fleet` say in an outage, and after its cure.

use std::process::Output;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::deploy::{self, Release};
use lab::engines::Engine;
use lab::{
    Daemon, DaemonSpec, Families, Lab, NODE_IPV4, Options, PodSpec, Service, wait_for, wait_until,
    wait_within,
};
use serde_json::{Value, json};
use tools::{build, progress};

use crate::installs::tests;
use crate::scene::Scene;

tests! {
    full_matrix_fleet_names_a_stopped_engine: a_stopped_engine(),
    full_matrix_fleet_names_an_absent_subscriber: an_absent_subscriber(),
    full_matrix_fleet_names_a_gate_out_of_the_chain: a_gate_out_of_the_chain(),
    full_matrix_fleet_names_a_kill_for_memory: a_kill_for_memory(),
    full_matrix_pods_from_before_the_gate_are_not_reported: pods_from_before_the_gate(),
    full_matrix_an_event_in_a_dying_namespace_gets_no_cure: an_event_in_a_dying_namespace(),
}

const TO_NOTICE: Duration = Duration::from_secs(60);
const TO_RECOVER: Duration = Duration::from_secs(300);

fn start_lab() -> Result<Lab> {
    Lab::start(Options {
        families: Families::V4,
        ..Options::default()
    })
}

/// The kubectl plugin's `fleet`, on a lab of one node.
struct Fleet<'a>(&'a Lab);

impl Fleet<'_> {
    fn run(&self, format: &str) -> Result<Output> {
        let plugin = std::env::var("LAB_PLUGIN").context("run this through cargo xtask test")?;
        let args = ["fleet", "--timeout=30s", "-o", format];
        Ok(self.0.command(plugin).args(args).output()?)
    }

    fn wait_line(&self, limit: Duration, code: i32, words: &str) -> Result<Value> {
        let began = Instant::now();
        let line = wait_within(limit, &format!("{code} and {words:?}"), || {
            // Each run is an exec, which a busy machine can ill afford five times a second.
            std::thread::sleep(Duration::from_secs(1));
            let output = self.run("json")?;
            let line = serde_json::from_slice::<Value>(&output.stdout)?[0].take();
            let is_it = output.status.code() == Some(code) && line.to_string().contains(words);
            ensure!(is_it, "{}: {line}", output.status);
            Ok(Some(line))
        })?;
        progress(format_args!(
            "fleet exited with {code} after {:.0?}: {line}",
            began.elapsed()
        ));
        Ok(line)
    }

    fn wait_failure(&self, cause: &str) -> Result<Value> {
        self.wait_line(TO_NOTICE, 1, cause)
    }

    fn wait_ok(&self) -> Result<Value> {
        self.wait_line(TO_RECOVER, 0, r#""health":"ok""#)
    }

    fn gate_column(&self) -> Result<String> {
        let table = String::from_utf8(self.run("table")?.stdout)?;
        let mut rows = table.lines().map(str::split_whitespace);
        let mut cells = (rows.next().context("no heading")?).zip(rows.next().context("no row")?);
        let (_, cell) = cells.find(|(it, _)| *it == "GATE").context("no GATE")?;
        Ok(cell.into())
    }
}

/// Whether the daemon is ready, on which `status` and `/readyz` must agree.
fn is_ready(lab: &Lab, release: &Release) -> Result<bool> {
    let status: Value = serde_json::from_str(&release.exec(&["status", "-o", "json"])?)?;
    let (code, body) = (lab.netns()).http_get(&format!("{NODE_IPV4}:9784"), "/readyz")?;
    let reason = if code == 200 { "" } else { body.trim() };
    assert_eq!(status["ready"], code == 200, "{status:#}");
    assert_eq!(status["notReadyReason"], reason);
    assert_eq!(status["socketReady"], true);
    Ok(code == 200)
}

fn a_stopped_engine() -> Result<()> {
    let lab = &start_lab()?;
    let fleet = Fleet(lab);
    let mut engine = Engine::KubeRouter.start(lab)?;
    let gate = json!({"enabled": true, "strict": true, "engine": "kube-router"});
    let release = deploy::install_unready(lab, &json!({"gate": gate}))?;
    release.make_gate_last()?;
    let pods = lab.namespace("engine")?;
    pods.run(PodSpec::new("before"))?;
    let line = fleet.wait_ok()?;
    assert_eq!(
        [&line["gate"], &line["gateMode"], &line["gateEngine"]],
        ["holding", "strict", "kube-router"]
    );
    assert_eq!(fleet.gate_column()?, "strict");

    engine[0].kill()?;
    let idle = fleet.wait_failure("kube-router shows no sign of life")?;
    assert_eq!(idle["engine"], "kube-router");
    pods.create(PodSpec::new("during"))?;
    fleet.wait_failure("refused pods, after waiting in vain for kube-router")?;
    assert!(is_ready(lab, &release)?);

    let _engine = Engine::KubeRouter.start(lab)?;
    fleet.wait_ok()?;
    assert!(pods.get("during")?.is_running());
    Ok(())
}

fn an_absent_subscriber() -> Result<()> {
    let lab = &start_lab()?;
    let fleet = Fleet(lab);
    let gate = json!({"enabled": true, "subscribers": ["firewall"]});
    let release = deploy::install(lab, &json!({"gate": gate}))?;
    let subscribe = || {
        lab.spawn(&build::daemon()?, |it| {
            it.args(["watch", "-o", "json", "--ack", "firewall"])
        })
    };
    let mut subscriber = subscribe()?;
    fleet.wait_ok()?;
    assert_eq!(fleet.gate_column()?, "on");

    subscriber.kill()?;
    fleet.wait_failure("not connected: firewall")?;
    assert_eq!(release.metric("problem", &[("part", "subscribers")])?, 1.0);
    let pods = lab.namespace("subscriber")?;
    pods.run(PodSpec::new("during"))?;
    fleet.wait_failure("and started, after waiting in vain for the subscriber firewall")?;
    assert!(is_ready(lab, &release)?);

    let _subscriber = subscribe()?;
    fleet.wait_ok().map(drop)
}

fn a_gate_out_of_the_chain() -> Result<()> {
    let lab = &start_lab()?;
    let fleet = Fleet(lab);
    let release = deploy::install(lab, &json!({"gate": {"enabled": true}}))?;
    fleet.wait_ok()?;

    let mut lone = lab.default_conflist();
    let mut plugin = lone["plugins"][0].take();
    lab::merge(
        &mut plugin,
        &json!({"name": lone["name"], "cniVersion": lone["cniVersion"]}),
    );
    let file = "/etc/cni/net.d/00-lone.conf";
    lab.write_file(file, 0o644, plugin.to_string())?;
    fleet.wait_failure("configures a lone plugin")?;
    assert_eq!(fleet.gate_column()?, "on,disconnected");
    assert!(!is_ready(lab, &release)?);
    let pods = lab.namespace("chain")?;
    pods.run(PodSpec::new("during"))?;
    fleet.wait_failure("passed ungated")?;

    lab.remove_file(file)?;
    fleet.wait_ok()?;
    assert!(is_ready(lab, &release)?);
    Ok(())
}

fn a_kill_for_memory() -> Result<()> {
    let lab = &start_lab()?;
    let fleet = Fleet(lab);
    let release = deploy::install(lab, &json!({}))?;
    fleet.wait_ok()?;

    // Kubelet restarts it at once the first time, and backs off the second.
    for restarts in [1, 2] {
        exhaust_memory(lab, &release)?;
        fleet.wait_failure("OOMKilled")?;
        wait_until("the daemon to run again", || {
            let container = &release.pod()?["status"]["containerStatuses"][0];
            Ok(container["restartCount"] == restarts && container["ready"] == true)
        })?;
        assert_eq!(fleet.wait_failure("OOMKilled")?["health"], "unhealthy");
    }
    fleet.wait_ok().map(drop)
}

/// Fills the daemon's cgroup, with the daemon as the kernel's first choice of victim.
fn exhaust_memory(lab: &Lab, release: &Release) -> Result<()> {
    let pid = wait_for("the daemon's process", || release.pid().map(Some))?;
    let script = format!(
        "set -e
         id=$(sed -n '1s|.*/||p' /proc/{pid}/cgroup)
         limit=$(find /sys/fs/cgroup -path \"*/$id/memory.max\" -o -path \"*/$id/memory.limit_in_bytes\")
         test -f \"$limit\"
         echo 1000 >/proc/{pid}/oom_score_adj
         sh -c 'echo $$ >$0 && head -c 200M /dev/zero | tail >/dev/null' ${{limit%/*}}/cgroup.procs || true"
    );
    lab.run(&["sh", "-c", &script]).map(drop)
}

fn count_not_gated(daemon: &Daemon) -> Result<f64> {
    daemon.metric("gate_releases_total", &[("cause", "not-gated")])
}

fn pods_from_before_the_gate() -> Result<()> {
    let lab = &start_lab()?;
    let pods = lab.namespace("before")?;
    let reported = || {
        let events = pods.path("events?fieldSelector=reason%3DPodNotGated");
        let events = lab.api().list(&events)?;
        let names = events
            .iter()
            .flat_map(|it| it["involvedObject"]["name"].as_str());
        let mut names = Vec::from_iter(names.map(str::to_owned));
        names.sort();
        anyhow::Ok(names)
    };
    // Returns how many pods it found ungated, once it has dealt with this one.
    let turn_on_beside = |pod: &str| {
        pods.run(PodSpec::new(pod))?;
        let daemon = Daemon::start(lab, &["--gate=on"])?;
        daemon.wait_gate("holding")?;
        wait_until("a receipt", || Ok(!pods.get(pod)?.receipt().is_empty()))?;
        anyhow::Ok((count_not_gated(&daemon)?, daemon))
    };

    let (count, mut daemon) = turn_on_beside("older-than-the-gate")?;
    assert_eq!(count, 0.0);
    assert_eq!(daemon.metric("gate_last_miss_timestamp_seconds", &[])?, 0.0);

    daemon.stop()?;
    let (count, mut daemon) = turn_on_beside("daemon-away")?;
    assert_eq!(count, 1.0);
    wait_until("its Event", || Ok(reported()? == ["daemon-away"]))?;

    daemon.stop()?;
    lab.run(&["rm", "-rf", "/etc/cni/net.d/lab"])?;
    lab.write_conflist(&lab.default_conflist())?;
    let (count, mut daemon) = turn_on_beside("entry-wiped")?;
    assert_eq!(count, 1.0);
    wait_until("its Event", || Ok(reported()?.len() == 2))?;

    daemon.stop()?;
    tools::run(
        lab.command(build::daemon()?)
            .args(["cleanup", "--only-gate"]),
    )?;
    let (count, _daemon) = turn_on_beside("gate-off")?;
    assert_eq!(count, 0.0);
    assert_eq!(reported()?, ["daemon-away", "entry-wiped"]);
    Ok(())
}

fn an_event_in_a_dying_namespace() -> Result<()> {
    let lab = &start_lab()?;
    let mut scene = Scene::on(lab, "dying", DaemonSpec::new(&["--gate=on"]))?;
    scene.daemon.wait_gate("holding")?;
    scene.daemon.stop()?;
    scene.run(PodSpec::new("ungated"))?;
    // Without its controller, the namespace stays as it is being deleted.
    lab.stop_service(Service::ControllerManager)?;
    lab.kubectl(&["delete", "namespace", &scene.name, "--wait=false"])?;
    scene.restart_daemon()?;
    scene.wait_metric("events_total", &[("outcome", "failed")], 1)?;
    scene.daemon.stop()?;
    let log = scene.daemon.log();
    ensure!(
        !log.contains("ClusterRole") && !log.contains("cannot create Events"),
        "{log}"
    );
    lab.start_service(Service::ControllerManager)
}
