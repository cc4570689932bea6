//! What a pod is held for. The pod's own clock says when it started.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use lab::{DaemonSpec, Lab, Pod, PodSpec, Service, Step, wait_until};

use super::{PATIENT_GATE, gated, wait_gate};
use crate::scene::{Scene, has_nothing_of_ours};

const STALL: Duration = Duration::from_millis(700);

/// Lets the pod reach the gate, and resumes what is stalled only after a while.
fn starts_only_after(scene: &Scene, pod: &str, resume: impl FnOnce() -> Result<()>) -> Result<()> {
    let held = scene.wait_held(pod);
    sleep(STALL);
    let resumed_at = SystemTime::now();
    resume().and(held)?;
    let started_at = scene.own_view(pod)?.first_instruction;
    ensure!(started_at > resumed_at, "{pod} was not held");
    scene.expect_passage(pod, "in-force")
}

pub fn until_a_stalled_apiserver_has_the_ip(lab: &Lab) -> Result<()> {
    let cni = lab.scripted_cni()?;
    let scene = gated(lab, "stalled", &[PATIENT_GATE, "--gate-settle=500ms"])?;
    cni.pause("web", Step::BeforeAddress, "")?;
    scene.create(PodSpec::new("web").held())?;
    cni.wait_paused("web", Step::BeforeAddress)?;

    lab.signal_service(Service::Apiserver, libc::SIGSTOP)?;
    cni.resume("web", Step::BeforeAddress)?;
    starts_only_after(&scene, "web", || {
        lab.signal_service(Service::Apiserver, libc::SIGCONT)
    })?;

    let own = scene.own_view("web")?;
    let published = scene.wait_first("web", "show its IPs", |pod| pod.ips() == own.ips)?;
    assert!(published.at < own.first_instruction);
    Ok(())
}

pub fn until_each_subscriber_of_the_name_has_acknowledged(lab: &Lab) -> Result<()> {
    let scene = gated(
        lab,
        "acknowledged",
        &[PATIENT_GATE, "--gate-subscribers=fw"],
    )?;
    scene.create(PodSpec::new("absent"))?;
    let mut first = None;
    starts_only_after(&scene, "absent", || {
        first = Some(scene.daemon.acknowledging("fw")?);
        Ok(())
    })?;

    let mut twin = scene.daemon.acknowledging("FW")?;
    twin.signal(libc::SIGSTOP)?;
    scene.create(PodSpec::new("stalled"))?;
    starts_only_after(&scene, "stalled", || twin.signal(libc::SIGCONT))?;

    twin.signal(libc::SIGSTOP)?;
    scene.create(PodSpec::new("left"))?;
    starts_only_after(&scene, "left", || twin.kill().map(drop))
}

/// The subscriber is absent, so a pod that was waited for would time out.
pub fn not_what_cannot_be_waited_for(lab: &Lab) -> Result<()> {
    let excluded = lab.namespace("excluded")?;
    let exclude = format!("--exclude-namespaces={}", excluded.name);
    let scene = gated(
        lab,
        "exempt",
        &[PATIENT_GATE, "--gate-subscribers=fw", &exclude],
    )?;
    scene.create(PodSpec::new("host").host_network())?;
    scene.create(PodSpec::new("out").annotation("podip-observer/publish", "false"))?;
    excluded.create(PodSpec::new("web"))?;
    let _static_pod = scene.unmirrored_pod("static")?;

    for (cause, count) in [("host-network", 1), ("opted-out", 2), ("no-mirror", 1)] {
        scene.wait_metric("gate_releases_total", &[("cause", cause)], count)?;
    }
    assert_eq!(scene.daemon.metric("gate_releases_total", &[])?, 4.0);
    scene.release("static-lab")?;
    wait_gate(&scene.daemon, "holding")
}

/// Neither may wait for CRI, which lists the sandbox only after the hook.
pub fn without_bpf_and_after_set_up(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "set-up", &[PATIENT_GATE, "--write-after=set-up"])?;
    scene.create(PodSpec::new("web"))?;
    scene.expect_passage("web", "in-force")?;
    let hooks_have_ips = scene.daemon.json(&["status"])?["runtime"]
        .to_string()
        .contains(" 2.");
    drop(scene);

    let scene = Scene::on(
        lab,
        "no-bpf",
        DaemonSpec::new(&["--gate=on", PATIENT_GATE]).without_bpf(),
    )?;
    wait_gate(&scene.daemon, "holding")?;
    scene.create(PodSpec::new("web"))?;
    scene.expect_passage(
        "web",
        if hooks_have_ips {
            "in-force"
        } else {
            "no-address"
        },
    )
}

pub fn and_taking_back_what_a_later_plugin_refuses(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "refused", &[PATIENT_GATE])?;
    let plugin = refusing_plugin(lab)?;
    scene.create(PodSpec::new("web"))?;
    let first = scene.wait_first("web", "show an IP", Pod::has_ip)?;
    let is_later = |pod: &Pod| {
        let version = |pod: &Pod| {
            pod["metadata"]["resourceVersion"]
                .as_str()?
                .parse::<u64>()
                .ok()
        };
        version(pod) > version(&first.pod)
    };
    scene.wait_first("web", "lose it", |pod| {
        is_later(pod) && has_nothing_of_ours(pod)
    })?;
    wait_until("its record to go", || {
        Ok(!scene.events("remove", "web").is_empty())
    })?;
    assert!(
        scene
            .events("upsert", "web")
            .iter()
            .all(|it| !it.is_confirmed())
    );

    plugin.shutdown(std::net::Shutdown::Both)?;
    scene.wait_first("web", "run", Pod::is_running).map(drop)
}

/// An NRI plugin with index 99 that fails every sandbox. It ends when the stream is shut down.
fn refusing_plugin(lab: &Lab) -> Result<UnixStream> {
    let field = |number: u8, value: &[u8]| [&[number << 3 | 2, value.len() as u8], value].concat();
    let send = |mut stream: &UnixStream, connection: u32, id: &[u8], body: &[u8]| {
        let length = body.len() as u32;
        let lengths = [connection, length + 10, length]
            .map(u32::to_be_bytes)
            .concat();
        stream.write_all(&[&lengths, id, &[3 - connection as u8, 0], body].concat())
    };
    let registered = || {
        lab.log_tail("containerd", 10_000)
            .matches("99-refuser")
            .count()
    };
    let before = registered();
    let stream = UnixStream::connect(lab.host_path("/run/nri/nri.sock")?)?;
    let registration = [
        field(1, b"nri.pkg.api.v1alpha1.Runtime"),
        field(2, b"RegisterPlugin"),
        field(3, &[field(1, b"refuser"), field(2, b"99")].concat()),
    ];
    send(&stream, 2, &[0, 0, 0, 1], &registration.concat())?;

    let mut own = stream.try_clone()?;
    thread::spawn(move || -> std::io::Result<()> {
        let mut calls = Vec::new();
        loop {
            let number = |bytes: &[u8]| {
                bytes[..4]
                    .iter()
                    .fold(0, |sum, &byte| sum << 8 | usize::from(byte))
            };
            let mut header = [0; 8];
            own.read_exact(&mut header)?;
            let mut payload = vec![0; number(&header[4..])];
            own.read_exact(&mut payload)?;
            calls.extend(payload.into_iter().filter(|_| number(&header) == 1));
            if calls.len() < 10 || calls.len() < 10 + number(&calls) {
                continue;
            }
            let call = std::mem::take(&mut calls);
            let names = |method: &str| {
                String::from_utf8_lossy(&call[10..call.len().min(70)]).contains(method)
            };
            let answer = match (names("Configure"), names("Synchronize")) {
                (true, _) => field(2, &[0x10, 1]),
                (_, true) => Vec::new(),
                _ => field(
                    1,
                    &[&[0x08, 2][..], &field(2, b"refused on purpose")].concat(),
                ),
            };
            send(&own, 1, &call[4..8], &answer)?;
        }
    });
    wait_until("the refusing plugin to be registered", || {
        Ok(registered() >= before + 2)
    })?;
    Ok(stream)
}
