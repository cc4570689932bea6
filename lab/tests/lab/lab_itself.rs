//! The lab's own promises, which every other test leans on.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use lab::engines::Iptables;
use lab::{
    AddressClock, Daemon, Lab, Options, Pod, PodSpec, Service, deploy, millis, wait_for, wait_until,
};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_the_daemon_a_hook_hides_the_address() -> Result<()> {
    let lab = Lab::shared()?;
    let clock = AddressClock::start(lab)?;
    let pods = lab.namespace("baseline")?;

    pods.create(PodSpec::new("web").held())?;
    let own = pods.own_view("web")?;
    assert_eq!(own.ips.len(), 2);
    assert!(!pods.get("web")?.has_ip());
    pods.release("web")?;
    let visible = pods.wait_first("web", "show an IP", Pod::has_ip)?;

    assert_eq!(visible.pod.ips(), own.ips);
    assert!(millis(clock.first_assigned(&own.ips)?, own.first_instruction) > 0.0);
    assert!(millis(own.first_instruction, visible.at) > 0.0);
    let writes = lab.pod_writes()?;
    assert!(
        writes
            .iter()
            .any(|write| write.namespace == pods.name && write.user == "system:node:lab")
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pods_and_their_recorder_survive_restarts() -> Result<()> {
    let lab = Lab::shared()?;
    let pods = lab.namespace("restarts")?;
    pods.run(PodSpec::new("old"))?;
    let sandbox = pods.sandbox_id("old")?;

    for service in [
        Service::Containerd,
        Service::Kubelet,
        Service::Etcd,
        Service::Apiserver,
    ] {
        lab.restart_service(service)?;
    }

    pods.run(PodSpec::new("new"))?;
    assert_eq!(pods.sandbox_id("old")?, sandbox);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_reboot_leaves_a_node_nothing_but_its_disk() -> Result<()> {
    let lab = Lab::start(Options {
        nodes: 2,
        ..Options::default()
    })?;
    let pods = lab.namespace("reboots")?;
    for node in lab.nodes() {
        let name = node.identity().name;
        pods.run(PodSpec::new(name).on(node))?;
        let before = pods.own_view(name)?;
        let mut process = node.spawn("sleep", |it| it.arg("1000"))?;
        node.run(&["touch", "/run/trace", "/etc/trace", "/var/trace"])?;
        Iptables::Nft.run(node, "iptables --new-chain OURS")?;

        node.reboot(|| {
            assert!(!process.is_running());
            assert!(!node.run(&["ip", "link"])?.contains("cni0"));
            assert!(node.read_file("/run/trace").is_err());
            node.run(&["ls", "/etc/trace", "/var/trace"])?;
            Iptables::Nft.run(node, "! iptables --list-rules OURS")
        })?;

        let own = wait_for("the pod to start again", || {
            Ok(Some(pods.own_view(name)?).filter(|own| *own != before))
        })?;
        pods.wait_latest(name, "show its new IPs", |pod| pod.ips() == own.ips)?;
        for other in lab.nodes() {
            let port = format!("{}:10250", other.identity().ips[0]);
            node.netns().connect(&port)?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_daemon_has_as_much_memory_as_the_chart_gives_it() -> Result<()> {
    let lab = Lab::shared()?;
    let limit = |pid: i32| {
        let script = format!(
            "cd /sys/fs/cgroup; cat $(sed -n 's|.*:memory:\\(.*\\)|memory\\1/memory.limit_in_bytes|p; \
             s|^0::\\(.*\\)|.\\1/memory.max|p' /proc/{pid}/cgroup) 2>/dev/null || true"
        );
        anyhow::Ok(lab.run(&["sh", "-c", &script])?.trim().parse::<u64>()?)
    };
    let as_process = limit(Daemon::start(lab, &[])?.pid()?)?;
    assert_eq!(as_process, limit(deploy::apply(lab)?.pid()?)?);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_node_has_no_route_out() -> Result<()> {
    let lab = Lab::shared()?;
    for family in ["-4", "-6"] {
        assert_eq!(lab.run(&["ip", family, "route", "show", "default"])?, "");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_lab_goes_when_its_owner_is_killed() -> Result<()> {
    let name = format!("killed-{}", std::process::id());
    let folder = Path::new("/tmp").join(format!("podip-lab-{name}"));
    let mut owner = tools::cargo()
        .args(["xtask", "lab", "up", "--name", &name])
        .stderr(Stdio::null())
        .spawn()?;
    wait_until("containerd to start", || {
        Ok(folder.join("services/containerd.pid").exists())
    })?;
    let cgroups: Vec<serde_json::Value> =
        serde_json::from_slice(&fs::read(folder.join("cgroups.json"))?)?;

    owner.kill()?;
    owner.wait()?;

    wait_until("the lab's folder to go", || Ok(!folder.exists()))?;
    assert!(!cgroups.is_empty());
    for cgroup in cgroups.iter().filter_map(|cgroup| cgroup["path"].as_str()) {
        assert!(!Path::new(cgroup).exists(), "{cgroup} is left");
    }
    Ok(())
}
