//! The image as a DaemonSet: installing it with kubectl and with Helm.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use lab::deploy::{self, Release};
use lab::{APISERVER_IP, Guest, Kernel, Lab, NODE_NAME, Options, Pod, PodSpec, millis, wait_until};
use serde_json::{Value, json};
use tools::chart::items;

const ACCOUNT: &str = "system:serviceaccount:kube-system:podip-observer";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_manifest_runs_on_default_feature_gates_before_the_cni_is_ready() -> Result<()> {
    let lab = Lab::start(Options {
        cni: false,
        ..Options::default()
    })?;

    let mut release = deploy::apply(&lab)?;
    let node = lab.api().get(&format!("/api/v1/nodes/{NODE_NAME}"))?;
    let ready = items(&node["status"]["conditions"]).find(|condition| condition["type"] == "Ready");
    assert_eq!(ready.map(|ready| &ready["status"]), Some(&json!("False")));

    lab.write_conflist(&lab.default_conflist())?;
    new_pods_are_published_early(&lab, &release)?;

    let log = release.log()?;
    let is_json = |line| serde_json::from_str::<Value>(line).is_ok();
    assert!(!log.is_empty() && log.lines().all(is_json), "{log}");

    release.uninstall()?;
    assert_eq!(lab.run(&["ls", "-A", "/run/podip-observer"])?, "");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_chart_runs_with_capabilities_alone() -> Result<()> {
    let lab = Lab::shared()?;
    let older = lab.namespace("older")?;
    older.run(PodSpec::new("web"))?;
    let older_sandbox = older.sandbox_id("web")?;

    let values = json!({
        "security": {"privileged": false},
        "socket": {"groupID": 4242},
        "apiserver": {"url": format!("https://{APISERVER_IP}:443")},
    });
    let release = deploy::install(lab, &values)?;

    let process = format!("/proc/{}", release.pid()?);
    let status = lab.read_file(format!("{process}/status"))?;
    // CHOWN, NET_BROADCAST, NET_ADMIN, SYS_PTRACE, SYS_ADMIN, SYS_NICE, PERFMON, BPF.
    let granted: u64 = [0, 11, 12, 19, 21, 23, 38, 39]
        .iter()
        .map(|bit| 1 << bit)
        .sum();
    assert!(
        status.contains(&format!("CapBnd:\t{granted:016x}")),
        "{status}"
    );
    assert!(status.contains("Seccomp:\t2"), "{status}");
    let socket = fs::metadata(lab.host_path("/run/podip-observer/observer.sock")?)?;
    assert_eq!((socket.gid(), socket.mode() & 0o777), (4242, 0o660));
    release.exec(&["check"])?;

    new_pods_are_published_early(lab, &release)?;

    assert!(
        release
            .exec(&["list", "-o", "json"])?
            .contains(&older_sandbox)
    );
    // A mount in the daemon's container would hold on to a pod's files or its netns.
    let mounts = lab.read_file(format!("{process}/mountinfo"))?;
    assert!(
        !mounts.contains(&older_sandbox) && !mounts.contains("nsfs"),
        "{mounts}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_capabilities_suffice_for_the_bpf_tiers() -> Result<()> {
    let defaults = [
        "BPF",
        "PERFMON",
        "NET_ADMIN",
        "NET_BROADCAST",
        "SYS_ADMIN",
        "SYS_NICE",
    ];
    for (kernel, tier, added) in [
        (Kernel::V6_12, "fentry", &[][..]),
        (Kernel::V5_10, "kprobe", &["SYS_RESOURCE"]),
    ] {
        let lab = Lab::start(Options::in_guest(Guest {
            kernel,
            ..Guest::default()
        }))?;
        let capabilities = [&defaults[..], added].concat();
        let values = json!({"kernel": {"probes": tier}, "security": {"privileged": false, "capabilities": capabilities}});
        let release = deploy::install(&lab, &values)?;
        release.wait_protected()?;
        let before = release.metric("attributions_total", &[("source", tier)])?;
        let pods = lab.namespace("tier")?;
        pods.create(PodSpec::new("web").held())?;
        let ips = pods.own_view("web")?.ips;
        pods.wait_first("web", "show its IPs", |pod| pod.ips() == ips)?;
        assert_eq!(
            release.metric("attributions_total", &[("source", tier)])?,
            before + 1.0
        );
    }
    Ok(())
}

fn new_pods_are_published_early(lab: &Lab, release: &Release) -> Result<()> {
    const PODS: usize = 5;
    release.wait_protected()?;
    let from_the_kernel = || -> Result<f64> {
        let from_the_runtime = release.metric("attributions_total", &[("source", "cri")])?;
        Ok(release.metric("attributions_total", &[])? - from_the_runtime)
    };
    let before = from_the_kernel()?;
    let pods = lab.namespace("early")?;
    let mut leads = Vec::new();
    for name in (0..PODS).map(|number| format!("web-{number}")) {
        pods.create(PodSpec::new(&name).held())?;
        let own = pods.own_view(&name)?;
        let published = pods.wait_first(&name, "show its IPs", |pod: &Pod| pod.ips() == own.ips)?;
        leads.push(millis(published.at, own.first_instruction));
        pods.release(&name)?;
        wait_until("a write from the DaemonSet's account", || {
            Ok(pods
                .daemon_writes(&name)?
                .iter()
                .any(|write| write.user == ACCOUNT && write.code == 200))
        })?;
    }
    // It is a race, which a busy machine may lose now and then.
    eprintln!("ms from each pod's IPs on the apiserver to its first instruction: {leads:.0?}");
    assert!(
        leads.iter().filter(|lead| **lead > 0.0).count() > PODS / 2,
        "{leads:?}"
    );

    assert_eq!(release.metric("early_identity", &[])?, 1.0);
    assert_eq!(
        from_the_kernel()? - before,
        PODS as f64,
        "the kernel should have shown every pod"
    );
    assert_eq!(
        release.metric("writes_total", &[("outcome", "denied")])?,
        0.0
    );
    Ok(())
}
