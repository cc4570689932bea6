//! Large lists, and an apiserver whose history has changed.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::usage::Usage;
use lab::{Daemon, DaemonSpec, Lab, NODE_NAME, Options, PodSpec, Service, wait_until};
use serde_json::{Value, json};
use tools::progress;

use super::publishes_early;

const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn memory_does_not_follow_the_size_of_finished_pods() -> Result<()> {
    let (without, with) = peaks(150, 200_000)?;
    // Holding the list even once would take twice as much.
    assert!(with - without < 14.0, "from {without} to {with} MiB");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_large_finished_pods_fit_in_48_mib() -> Result<()> {
    assert!(peaks(400, 200_000)?.1 <= 48.0);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_many_finished_pods_fit_in_48_mib() -> Result<()> {
    assert!(peaks(10_000, 4_000)?.1 <= 48.0);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_pods_with_many_labels_fit_in_48_mib() -> Result<()> {
    let mut lab = own_lab()?;
    lab.stop_service(Service::Kubelet)?;
    lab.start_kubelet_with(&json!({"maxPods": 120}))?;
    let pods = lab.namespace("labelled")?;
    let names = Vec::from_iter((0..110).map(|number| format!("pod-{number}")));
    for name in &names {
        pods.create(PodSpec::new(name))?;
    }
    (names.iter()).try_for_each(|name| pods.own_view(name).map(drop))?;

    let symbols = || ('0'..='9').chain('a'..='z').chain('A'..='Z');
    let pairs = || symbols().flat_map(move |a| symbols().map(move |b| format!("{a}{b}")));
    let short = pairs().chain(pairs().map(|pair| pair + "x")).take(6_700);
    let short: Value = short.map(|key| (key, "")).collect();
    let long: Value = (0..256)
        .map(|n| (format!("{n:032}"), "x".repeat(32)))
        .collect();
    for (labels, are_kept) in [(short, false), (long, true)] {
        for name in &names {
            let path = format!("{}/{name}", pods.path("pods"));
            for labels in [&Value::Null, &labels] {
                let patch = json!({"metadata": {"labels": labels}});
                lab.api().patch(&path, &patch)?;
            }
        }
        let daemon = Daemon::start(&lab, &[])?;
        lab.restart_service(Service::Apiserver)?;
        publishes_early(&lab.namespace("later")?, "web")?;
        let records = daemon.records(&pods.name)?;
        let peak = Usage::of(&lab, daemon.pid()?)?.peak_mib;
        progress(format_args!("labels kept: {are_kept}, peak {peak:.1} MiB"));
        assert_eq!(records.len(), names.len());
        assert!(records.iter().all(|it| it["metadataKnown"] == are_kept));
        assert!(peak <= 48.0);
    }
    Ok(())
}

/// The apiserver is a stand-in, since a real one takes most of an hour to store so many.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn finished_pods_past_the_limit_take_no_memory() -> Result<()> {
    const FINISHED: usize = 163_840;
    let lab = Lab::shared()?;
    let listener = lab.netns().run(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    let apiserver = format!("--apiserver=http://{}", listener.local_addr()?);
    let watches = Arc::new(AtomicUsize::new(0));
    let counter = watches.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let counter = counter.clone();
            thread::spawn(move || serve_finished_pods(&client, FINISHED, &counter));
        }
    });
    let daemon = DaemonSpec::new(&[&apiserver]).spawn(lab)?;
    wait_until("the second list", || Ok(watches.load(Ordering::SeqCst) > 1))?;
    wait_until("the daemon to count what it left out of both", || {
        let left_out = daemon.metric("lost_events_total", &[("stage", "tracker")])?;
        let known = daemon.metric("pods", &[])?;
        Ok(left_out == 2.0 * (FINISHED as f64 - known))
    })?;
    let peak = Usage::of(lab, daemon.pid()?)?.peak_mib;
    progress(format_args!("{FINISHED} pods: peak {peak:.1} MiB"));
    assert!(peak <= 48.0);
    Ok(())
}

/// It ends the first watch at once, which causes a second list.
fn serve_finished_pods(client: &TcpStream, count: usize, watches: &AtomicUsize) -> Result<()> {
    let head = BufReader::new(client).lines().map_while(Result::ok);
    let head: String = head.take_while(|line| !line.is_empty()).collect();
    let mut reply = BufWriter::new(client);
    if !head.starts_with("GET /api/v1/pods?") {
        return Ok(write!(reply, "HTTP/1.0 404 Not Found\r\n\r\n")?);
    }
    write!(reply, "HTTP/1.0 200 OK\r\n\r\n")?;
    if head.contains("watch=true") {
        reply.flush()?;
        if watches.fetch_add(1, Ordering::SeqCst) > 0 {
            thread::sleep(Duration::from_secs(60));
        }
        return Ok(());
    }
    write!(
        reply,
        r#"{{"metadata": {{"resourceVersion": "1"}}, "items": ["#
    )?;
    for number in 0..count {
        let pod = json!({
            "metadata": {
                "namespace": "default",
                "name": format!("nightly-report-{number:014}"),
                "uid": format!("{number:036}"),
                "resourceVersion": "1",
            },
            "status": {
                "phase": "Succeeded",
                "podIPs": [{"ip": "10.244.100.100"}],
                "hostIPs": [{"ip": "192.0.2.100"}],
            },
        });
        write!(reply, "{}{pod}", if number == 0 { "" } else { "," })?;
    }
    Ok(write!(reply, "]}}")?)
}

/// The daemon's peak memory with no pods, and over a start and a second list with these.
fn peaks(count: usize, padding: usize) -> Result<(f64, f64)> {
    let lab = own_lab()?;
    for service in [
        Service::Kubelet,
        Service::Scheduler,
        Service::ControllerManager,
    ] {
        lab.stop_service(service)?;
    }
    let peak_with = |daemon: &Daemon, pods: usize| {
        wait_until("the daemon to know every pod", || {
            let is_watching = daemon.metric("apiserver_connected", &[])? == 1.0;
            Ok(is_watching && daemon.metric("pods", &[])? == pods as f64)
        })?;
        anyhow::Ok(Usage::of(&lab, daemon.pid()?)?.peak_mib)
    };
    let without = peak_with(&Daemon::start(&lab, &[])?, 0)?;
    let finish = |number| {
        let name = format!("job-{number}");
        let env = json!({"env": [{"name": "PADDING", "value": "x".repeat(padding / 2)}]});
        let pod = PodSpec::new(&name)
            .annotation("padding", &"x".repeat(padding / 2))
            .label("job-name", &name)
            .container(env)
            .spec(json!({"nodeName": NODE_NAME}));
        lab.api().create(PODS, &pod.0)?;
        let finished = json!({"status": {"phase": "Succeeded"}});
        lab.api().patch(&format!("{PODS}/{name}/status"), &finished)
    };
    let mut size = 0;
    for number in 0..count {
        size = finish(number)?.to_string().len();
    }

    let daemon = Daemon::start(&lab, &[])?;
    let at_start = peak_with(&daemon, count)?;
    lab.restart_service(Service::Apiserver)?;
    finish(count)?;
    let with = peak_with(&daemon, count + 1)?;
    progress(format_args!(
        "{count} pods of {size} bytes: peak {at_start:.1} MiB at start, {with:.1} after listing \
         again, {without:.1} with no pods"
    ));
    Ok((without, with))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn publishing_goes_on_after_etcd_is_restored_from_a_backup() -> Result<()> {
    let lab = own_lab()?;
    let daemon = Daemon::start(&lab, &[])?;
    let (data, backup) = (lab.path("etcd"), lab.path("etcd-backup"));
    lab.signal_service(Service::Etcd, libc::SIGSTOP)?;
    tools::run(
        std::process::Command::new("cp")
            .arg("-a")
            .args([&data, &backup]),
    )?;
    lab.signal_service(Service::Etcd, libc::SIGCONT)?;

    // More revisions than the restored cluster reaches during this test.
    let lost = PodSpec::new("lost").spec(json!({"nodeName": NODE_NAME}));
    lab.api().create(PODS, &lost.0)?;
    for turn in 0..600 {
        let labels = json!({"metadata": {"labels": {"turn": turn.to_string()}}});
        lab.api().patch(&format!("{PODS}/lost"), &labels)?;
    }
    wait_until("the daemon to see the last revision", || {
        let records = daemon.records("default")?;
        Ok(records.iter().any(|it| it["labels"]["turn"] == "599"))
    })?;

    let restarted = Service::ALL
        .into_iter()
        .filter(|it| *it != Service::Containerd);
    (restarted.clone().rev()).try_for_each(|service| lab.stop_service(service))?;
    wait_until("the daemon to notice", || {
        Ok(daemon.metric("apiserver_connected", &[])? == 0.0)
    })?;
    std::fs::remove_dir_all(&data)?;
    std::fs::rename(&backup, &data)?;
    let restored_at = Instant::now();
    (restarted.clone()).try_for_each(|service| lab.start_service(service))?;

    let pods = lab.namespace("restored")?;
    publishes_early(&pods, "web")?;
    progress(format_args!(
        "published {:.1?} after etcd was started",
        restored_at.elapsed()
    ));
    assert_eq!(
        daemon.metric("pods", &[])?,
        1.0,
        "the lost pod is still known"
    );
    Ok(())
}

fn own_lab() -> Result<Lab> {
    Lab::start(Options {
        audit: false,
        ..Options::default()
    })
}
