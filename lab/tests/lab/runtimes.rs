//! The same binary with each containerd, and the chart with unusual places for its files.

use anyhow::Result;
use lab::{CRI_SOCKET, Containerd, Daemon, Lab, Namespace, Options, Pod, PodSpec, Process, deploy};
use serde_json::json;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn containerd_1_6() -> Result<()> {
    follows_a_pod(
        &lab_with(Containerd::V1_6, "containerd://1.6.")?,
        PodSpec::new("web"),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn containerd_1_7() -> Result<()> {
    follows_a_pod(
        &lab_with(Containerd::V1_7, "containerd://1.7.")?,
        PodSpec::new("web"),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn containerd_2_also_with_a_user_namespace() -> Result<()> {
    let lab = lab_with(Containerd::V2, "containerd://2.")?;
    follows_a_pod(&lab, PodSpec::new("web"))?;
    follows_a_pod(&lab, PodSpec::new("web").spec(json!({"hostUsers": false})))
}

/// The socket is containerd's own, where cri-dockerd has its socket.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_chart_copes_with_a_socket_directly_in_var_run() -> Result<()> {
    let lab = Lab::shared()?;
    let socket = "/var/run/cri-dockerd.sock";
    lab.run(&["ln", "--force", CRI_SOCKET, socket])?;
    let _release = deploy::install(lab, &json!({"runtime": {"socket": socket}}))?;
    let pods = lab.namespace("var-run")?;

    pods.create(PodSpec::new("web").held())?;
    pods.wait_early("web")?;
    lab.remove_file(socket)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_moved_netns_directory_works_with_the_chart() -> Result<()> {
    let lab = Lab::start(Options {
        netns_under_state_dir: true,
        ..Options::default()
    })?;
    let release = deploy::install(&lab, &json!({}))?;
    let (watch, pods) = (release.watch()?, lab.namespace("moved")?);

    pods.create(PodSpec::new("web").held())?;
    pods.wait_early("web")?;
    let first = watch.wait_line("the pod", |line| line["record"]["name"] == "web")?;
    assert_eq!(first.json["record"]["state"], "provisional");
    let path = first.json["record"]["netnsPath"]
        .as_str()
        .unwrap_or_default();
    let directory = "/run/containerd/io.containerd.grpc.v1.cri/netns";
    assert!(path.starts_with(directory), "{path}");
    assert!(release.exec(&["status"])?.contains(directory));
    Ok(())
}

fn lab_with(containerd: Containerd, version: &str) -> Result<Lab> {
    let lab = Lab::start(Options {
        containerd,
        ..Options::default()
    })?;
    let node = lab.api().get("/api/v1/nodes/lab")?;
    let running = node["status"]["nodeInfo"]["containerRuntimeVersion"]
        .as_str()
        .unwrap_or_default();
    assert!(running.starts_with(version), "{running}");
    Ok(lab)
}

/// From the early address, over confirmation and a restart of the daemon, to the release.
fn follows_a_pod(lab: &Lab, pod: PodSpec) -> Result<()> {
    let pods = lab.namespace("runtime")?;
    let mut daemon = Daemon::start(lab, &[])?;
    let watch = daemon.watch()?;

    pods.create(pod.held())?;
    let published = pods.wait_first("web", "show an IP", Pod::has_ip)?.pod;
    assert_eq!(published.phase(), "Pending");
    let first = watch.wait_line("the pod", |line| line["record"]["name"] == "web")?;
    assert_eq!(first.json["record"]["state"], "provisional");
    let ips = confirmed_ips(&watch)?;
    assert_eq!(ips, kubelets_ips(&pods, &mut daemon)?);
    assert!(ips.starts_with(&published.ips()));
    assert!(
        watch
            .lines()
            .iter()
            .all(|line| line.json["type"] != "remove")
    );

    let daemon = Daemon::start(lab, &[])?;
    let watch = daemon.watch()?;
    assert_eq!(confirmed_ips(&watch)?, ips);
    pods.delete("web")?;
    watch
        .wait_line("the release", |line| line["type"] == "remove")
        .map(drop)
}

fn confirmed_ips(watch: &Process) -> Result<Vec<String>> {
    let mut line = watch.wait_line("the confirmation", |line| {
        line["record"]["state"] == "confirmed"
    })?;
    assert!(
        line.json["record"]["netnsPath"]
            .as_str()
            .is_some_and(|path| path.contains("/netns/"))
    );
    Ok(serde_json::from_value(line.json["record"]["ips"].take())?)
}

/// What kubelet publishes once the daemon is out of the way.
fn kubelets_ips(pods: &Namespace, daemon: &mut Daemon) -> Result<Vec<String>> {
    assert!(daemon.stop()?.success());
    pods.release("web")?;
    Ok(pods.wait_first("web", "run", Pod::is_running)?.pod.ips())
}
