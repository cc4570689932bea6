//! Clients that open much and read nothing. They speak raw HTTP/2, since no library is so careless.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::usage::Usage;
use lab::{Feed, Lab, Namespace, PodSpec, deploy, patience, wait_until};
use serde_json::{Value, json};
use tools::{build, progress};

use super::publishes_early;
use crate::scene::Scene;

const SOCKET: &str = "/run/podip-observer/observer.sock";
/// A `LookupRequest` that waits 60 s for an IP that no pod gets.
const WAITING_LOOKUP: &[u8] = b"\x0a\x09192.0.2.1\x12\x02\x08\x3c";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_flood_of_calls_and_connections_starves_no_other_client() -> Result<()> {
    let scene = Scene::new("flood", &[])?;
    start_pods_with_many_labels(&scene, 3)?;
    let usage = || Usage::of(scene.lab, scene.daemon.pid()?);
    let before = usage()?;

    let connections = flood(&scene.lab.host_path(SOCKET)?)?;
    let newcomer = Feed(scene.daemon.watch()?);
    assert_eq!(scene.daemon.records(&scene.name)?.len(), 3);
    publishes_early(&scene, "web")?;
    for feed in [&scene.feed, &newcomer] {
        feed.wait_record(&scene.name, "web", |_| true)?;
    }

    wait_for_the_last_refusal(|| scene.daemon.metric("socket_refusals_total", &[]))?;
    // The unread lists alone come to 300 MB.
    let peak = usage()?.peak_mib;
    assert!(peak - before.resident_mib < 64.0, "{peak} MiB");
    for limit in ["connections", "memory"] {
        scene.wait_metric("socket_refusals_total", &[("limit", limit)], 1)?;
    }
    let complaints = scene.daemon.log().matches("at a limit").count();
    assert!((1..100).contains(&complaints), "{complaints} lines");

    drop(connections);
    wait_until("all that the flood held to be let go", || {
        let subscribers = scene.daemon.metric("subscribers", &[])?;
        Ok(subscribers == 2.0 && usage()?.descriptors <= before.descriptors + 2)
    })
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_flood_fits_in_64_mib_under_the_chart() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::install(lab, &json!({}))?;
    let (pods, pid) = (lab.namespace("flood")?, release.pid()?);
    start_pods_with_many_labels(&pods, 10)?;
    let (socket, binary) = (lab.host_path(SOCKET)?, build::daemon()?);

    let mut slowest = Duration::ZERO;
    let _connections = std::thread::scope(|threads| {
        let flood = threads.spawn(|| {
            let connections = flood(&socket)?;
            wait_for_the_last_refusal(|| release.metric("socket_refusals_total", &[]))?;
            anyhow::Ok(connections)
        });
        let mut is_last = false;
        while !is_last {
            is_last = flood.is_finished();
            let start = Instant::now();
            lab.watch(&binary, SOCKET)?;
            slowest = slowest.max(start.elapsed());
        }
        flood.join().expect("the flood panicked")
    })?;
    publishes_early(&pods, "web")?;

    let (resident, charged) = (Usage::of(lab, pid)?.peak_mib, cgroup_peak_mib(lab, pid)?);
    progress(format_args!(
        "peak {resident:.1} MiB resident, {charged:.1} MiB charged to the container; \
         the slowest new subscriber had its snapshot after {slowest:.0?}"
    ));
    assert!(resident.max(charged) <= 64.0);
    assert_eq!(release.pid()?, pid);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn too_many_waiting_lookups_are_refused_in_words() -> Result<()> {
    let scene = Scene::new("lookups", &[])?;
    let socket = scene.lab.host_path(SOCKET)?;
    let mut waiting = Vec::new();
    let refusals = || scene.daemon.metric("socket_refusals_total", &[]);
    while refusals()? == 0.0 {
        ensure!(waiting.len() < 200, "there is no limit");
        let mut connection = open(&socket, "Lookup", WAITING_LOOKUP, 100)?;
        connection.write_all(&frame(PING, 0, 0, &[0; 8]))?;
        wait_for_frame(&mut connection, PING)?;
        waiting.push(connection);
    }
    assert!(waiting.len() > 10, "a thousand lookups are no flood");

    // A waiting lookup sends nothing, and a refusal ends its call with headers alone.
    let mut refused = open(&socket, "Lookup", WAITING_LOOKUP, 1)?;
    assert_eq!(
        wait_for_frame(&mut refused, HEADERS)? & END_STREAM,
        END_STREAM
    );
    assert!(scene.daemon.json(&["status"])?["ready"] == true);
    wait_until("a warning", || {
        Ok(scene.daemon.log().contains("refused a call"))
    })
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn frozen_and_silent_clients_lose_their_places() -> Result<()> {
    let mut scene = Scene::new("frozen", &["--max-subscribers", "2"])?;
    let mut silent = UnixStream::connect(scene.lab.host_path(SOCKET)?)?;
    let mut frozen = scene.daemon.watch()?;
    frozen.signal(libc::SIGSTOP)?;

    wait_until("a place for a new subscriber", || {
        scene.daemon.watch().map(|_| true)
    })?;
    frozen.signal(libc::SIGCONT)?;
    assert!(!frozen.wait()?.success());
    assert!(
        scene.feed.0.is_running(),
        "the older subscriber was quiet, not frozen"
    );

    silent.set_read_timeout(Some(patience()))?;
    silent.read_to_end(&mut Vec::new())?;
    scene.wait_metric("socket_refusals_total", &[("limit", "silence")], 1)
}

fn start_pods_with_many_labels(pods: &Namespace, count: usize) -> Result<()> {
    let labels: Value = (0..100)
        .map(|n| (format!("{n:063}"), "x".repeat(63)))
        .collect();
    let names: Vec<_> = (0..count)
        .map(|number| format!("labelled-{number}"))
        .collect();
    for name in &names {
        pods.create(PodSpec::new(name).merge(json!({"metadata": {"labels": labels}})))?;
    }
    names
        .iter()
        .try_for_each(|name| pods.own_view(name).map(drop))
}

/// Watches, lists, lookups and silent connections, side by side.
fn flood(socket: &Path) -> Result<Vec<UnixStream>> {
    let mut connections = Vec::new();
    for _ in 0..16 {
        connections.push(open(socket, "List", b"", 500)?);
        for _ in 0..3 {
            connections.push(open(socket, "Lookup", WAITING_LOOKUP, 500)?);
        }
        for _ in 0..16 {
            connections.push(open(socket, "Watch", b"", 1)?);
            connections.extend([UnixStream::connect(socket)?, UnixStream::connect(socket)?]);
        }
    }
    Ok(connections)
}

/// The daemon takes a flood in one call at a time, and nothing tells when it has reached the end.
fn wait_for_the_last_refusal(refusals: impl Fn() -> Result<f64>) -> Result<()> {
    wait_until("the refusals to stop", || {
        let before = refusals()?;
        std::thread::sleep(Duration::from_millis(500));
        Ok(before > 0.0 && refusals()? == before)
    })
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// A connection with `calls` calls on it.
fn open(socket: &Path, method: &str, request: &[u8], calls: u32) -> Result<UnixStream> {
    let path = format!("/podipobserver.v1.Observer/{method}");
    let mut headers = Vec::new();
    for (name, value) in [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", &path),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
    ] {
        headers.push(0);
        for text in [name, value] {
            headers.push(text.len() as u8);
            headers.extend(text.bytes());
        }
    }
    let message = [&[0, 0, 0, 0, request.len() as u8], request].concat();
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    bytes.extend(frame(SETTINGS, 0, 0, b""));
    for stream in (0..calls).map(|call| 2 * call + 1) {
        bytes.extend(frame(HEADERS, END_HEADERS, stream, &headers));
        bytes.extend(frame(DATA, END_STREAM, stream, &message));
    }
    let mut connection = UnixStream::connect(socket)?;
    connection.set_read_timeout(Some(patience()))?;
    connection.set_write_timeout(Some(patience()))?;
    // The daemon may hang up halfway.
    let _ = connection.write_all(&bytes);
    Ok(connection)
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Returns its flags.
fn wait_for_frame(connection: &mut UnixStream, wanted: u8) -> Result<u8> {
    loop {
        let mut header = [0; 9];
        connection.read_exact(&mut header)?;
        let [a, b, c, kind, flags, ..] = header;
        connection.read_exact(&mut vec![0; u32::from_be_bytes([0, a, b, c]) as usize])?;
        if kind == wanted {
            return Ok(flags);
        }
    }
}

/// With what the kernel holds for the container, such as its sockets' buffers.
fn cgroup_peak_mib(lab: &Lab, pid: i32) -> Result<f64> {
    let cgroups = lab.read_file(format!("/proc/{pid}/cgroup"))?;
    let path = |marker| Some(cgroups.lines().find_map(|line| line.split_once(marker))?.1);
    let file = match path(":memory:") {
        Some(path) => format!("/sys/fs/cgroup/memory{path}/memory.max_usage_in_bytes"),
        None => format!(
            "/sys/fs/cgroup{}/memory.peak",
            path("::").unwrap_or_default()
        ),
    };
    Ok(lab.read_file(file)?.trim().parse::<f64>()? / f64::from(1 << 20))
}
