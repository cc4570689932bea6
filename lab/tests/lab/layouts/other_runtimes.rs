//! Sockets that look like the runtime's, at paths that are tried before the real one.

use std::os::unix::net::UnixListener;

use anyhow::Result;
use lab::{CRI_SOCKET, DaemonSpec, Lab, Layout, Options, PodSpec, Process, Service, wait_until};
use serde_json::json;

use super::Installed;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_runtime_that_runs_the_pods_is_found() -> Result<()> {
    let lab = &Lab::start(Options::default())?;
    let _idle = idle_containerd(lab)?;
    lab.run(&["mkdir", "/run/k0s", "/run/crio"])?;
    drop(UnixListener::bind(
        lab.host_path(Layout::K0s.cri_socket())?,
    )?);
    outside_a_pod_the_first_pod_settles_it(lab)?;

    let _never_answers = UnixListener::bind(lab.host_path("/run/crio/crio.sock")?)?;
    let node = Installed::on(lab, &json!({}))?;
    let expected = json!({"value": CRI_SOCKET, "how": "it runs the daemon's own pod"});
    assert_eq!(node.found("criSocket")?, expected);
    node.publishes_early()?;

    restart_in_a_mount_namespace_of_its_own(lab)?;
    wait_until("the daemon to connect again", || {
        Ok(node
            .release
            .log()?
            .matches("connected to the runtime")
            .count()
            == 2)
    })?;
    node.publishes_early()?;
    assert_eq!(node.found("criSocket")?, expected);
    Ok(())
}

fn outside_a_pod_the_first_pod_settles_it(lab: &Lab) -> Result<()> {
    let spec = DaemonSpec {
        env: vec![("CONTAINER_RUNTIME_ENDPOINT".into(), String::new())],
        ..DaemonSpec::default()
    };
    let daemon = spec.start(lab)?;
    let socket = || anyhow::Ok(daemon.json(&["status"])?["found"]["criSocket"]["value"].take());
    assert_eq!(socket()?, Layout::K3s.cri_socket());

    let pods = lab.namespace("outside")?;
    pods.create(PodSpec::new("web").held())?;
    pods.wait_early("web")?;
    assert_eq!(socket()?, CRI_SOCKET);
    Ok(())
}

/// It serves CRI, and kubelet does not know it.
fn idle_containerd(lab: &Lab) -> Result<Process<'_>> {
    let socket = Layout::K3s.cri_socket();
    let config = format!(
        r#"version = 2
root = "/run/idle/root"
state = "/run/idle/state"
grpc.address = "{socket}"
[plugins."io.containerd.grpc.v1.cri"]
containerd.snapshotter = "native"
"#
    );
    lab.write_file("/run/idle/config.toml", 0o644, config)?;
    let idle = lab.spawn("containerd", |it| it.arg("--config=/run/idle/config.toml"))?;
    let check = || {
        lab.command(lab.daemon_binary()?)
            .args(["check", "--cri-socket", socket])
            .output()
            .map_err(anyhow::Error::from)
    };
    wait_until("the idle runtime to answer", || {
        Ok(String::from_utf8(check()?.stdout)?.contains("CRI peer"))
    })?;
    Ok(idle)
}

/// As OpenShift hides the runtime's mounts from PID 1. New pods' namespaces are then only in there.
fn restart_in_a_mount_namespace_of_its_own(lab: &Lab) -> Result<()> {
    let real = lab.run(&["sh", "-c", "command -v containerd"])?;
    let wrapper = format!(
        "#!/bin/sh\nexec unshare --mount --propagation=slave {} \"$@\"",
        real.trim()
    );
    lab.write_file("/run/hidden/containerd", 0o755, wrapper)?;
    let path = format!("/run/hidden:{}", lab.run(&["printenv", "PATH"])?.trim());
    lab.stop_service(Service::Containerd)?;
    lab.start_service_with(Service::Containerd, &[("PATH".into(), path)])
}
