//! What the probes may see, and life without them.

use anyhow::Result;
use lab::{DaemonSpec, Lab, Pod, PodSpec, Service};
use serde_json::Value;
use tools::build;

use crate::seal::wait_for_seal;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn only_cni_variables_of_the_runtimes_children_reach_the_ring() -> Result<()> {
    let lab = Lab::shared()?;
    // Plugins inherit these. The probe reads in pieces, so a `CNI_` falls on each side of a seam.
    let decoys: Vec<_> = (240..260)
        .map(|length| {
            (
                format!("DECOY_{length}"),
                format!("{}CNI_LEAK=secret", "x".repeat(length)),
            )
        })
        .chain([("NOT_CNI_ARGS".to_owned(), "secret".to_owned())])
        .collect();
    lab.stop_service(Service::Containerd)?;
    lab.start_service_with(Service::Containerd, &decoys)?;
    let runtime = lab.service_pid(Service::Containerd)?;
    assert!(
        lab.read_file(format!("/proc/{runtime}/environ"))?
            .contains("CNI_LEAK=secret")
    );
    let pods = lab.namespace("privacy")?;
    let mut trace = lab.spawn(build::daemon()?, |command| {
        command.args(["trace", "-o", "json"])
    })?;
    trace.wait_line("the probes", |line| line["type"] == "attached")?;

    let forged = [
        ("CNI_COMMAND", "ADD"),
        ("CNI_CONTAINERID", "forged"),
        ("CNI_IFNAME", "eth0"),
    ];
    tools::run(lab.command("true").envs(forged))?;
    pods.create(
        PodSpec::new("web").script("CNI_CONTAINERID=forged /bin/true; echo done; sleep 600"),
    )?;
    lab::wait_until("the pod's program", || {
        Ok(pods.log("web")?.contains("done"))
    })?;
    let add = trace.wait_line("the ADD", |line| {
        line["namespace"] == *pods.name && line["interface"] == "eth0"
    })?;
    wait_for_seal(lab, &trace, &add.json["netnsPath"])?;
    assert!(trace.stop()?.success());

    let events: Vec<Value> = trace.lines().into_iter().map(|line| line.json).collect();
    assert!(
        events.iter().all(|event| event["type"] != "lost"),
        "an event was not shown"
    );
    let calls: Vec<_> = events
        .iter()
        .filter(|event| event["type"] == "cni")
        .collect();
    for variable in calls
        .iter()
        .flat_map(|call| call["variables"].as_array())
        .flatten()
    {
        let variable = variable.as_str().unwrap_or_default();
        assert!(variable.starts_with("CNI_"), "{variable}");
        assert!(
            !variable.contains("secret") && !variable.contains("forged"),
            "{variable}"
        );
    }
    // `bridge` runs `host-local` with the same variables, but that is the runtime's grandchild.
    let is_the_add = |call: &&&Value| {
        call["namespace"] == *pods.name && call["command"] == "ADD" && call["interface"] == "eth0"
    };
    assert_eq!(calls.iter().filter(is_the_add).count(), 1);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_bpf_denied_the_daemon_says_so_and_still_beats_kubelet() -> Result<()> {
    let lab = Lab::shared()?;
    let wrapper = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"]
        .map(String::from)
        .into();
    let daemon = DaemonSpec {
        wrapper,
        ..DaemonSpec::default()
    }
    .start(lab)?;
    let pods = lab.namespace("no-bpf")?;

    pods.create(PodSpec::new("hooked").held())?;
    let published = pods.wait_first("hooked", "show an IP", Pod::has_ip)?.pod;

    assert_eq!(published.phase(), "Pending");
    assert_eq!(published.ips(), pods.own_view("hooked")?.ips);
    assert_eq!(daemon.metric("early_identity", &[])?, 0.0);
    let log = daemon.log();
    assert!(
        log.contains("without BPF") && log.contains("CAP_BPF"),
        "{log}"
    );
    Ok(())
}
