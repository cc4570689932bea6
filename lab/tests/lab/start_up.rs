//! Whatever keeps the daemon from running is named, with its cure.

use anyhow::Result;
use lab::{DAEMON_ROLE, Daemon, DaemonSpec, Lab, PodSpec, wait_until};
use serde_json::{Value, json};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_mistake_gets_its_cause_and_cure() -> Result<()> {
    let lab = Lab::shared()?;
    let mistakes: [(&[&str], &[&str], [&str; 2]); 11] = [
        (
            &[],
            &["--publish", "stats"],
            ["\"stats\"", "status, annotation"],
        ),
        (
            &["env", "PODIP_OBSERVER_RING_SIZE=5"],
            &[],
            ["--ring-size", "power of two"],
        ),
        (
            &["env", "-u", "NODE_NAME"],
            &[],
            ["no node name", "--node-name"],
        ),
        (
            &[],
            &["--cri-socket", "/run/nowhere/cri.sock"],
            ["/run/nowhere/cri.sock", "mount"],
        ),
        (
            &[],
            &["--cri-socket", "/etc/group"],
            ["not a socket", "--cri-socket"],
        ),
        (
            &[],
            &["--host-root", "/nowhere"],
            ["--host-root /nowhere", "No such file"],
        ),
        (
            &[],
            &["--include-namespaces", "shop, team_a"],
            ["\"team_a\" is no namespace", "'*'"],
        ),
        (
            &["env", "-u", "KUBECONFIG"],
            &[],
            ["no apiserver credentials", "--publish none"],
        ),
        (&[], &["--btf", "/etc/group"], ["/etc/group", "not raw BTF"]),
        (
            &["setpriv", "--bounding-set=-net_admin"],
            &[],
            ["CAP_NET_ADMIN", "capabilities"],
        ),
        (
            &["setpriv", "--bounding-set=-bpf,-sys_admin"],
            &["--probes", "fentry"],
            ["CAP_BPF", "--probes auto"],
        ),
    ];
    for (wrapper, args, expected) in mistakes {
        let wrapper = wrapper.iter().map(|&word| word.to_owned()).collect();
        let mut daemon = DaemonSpec {
            wrapper,
            ..DaemonSpec::new(args)
        }
        .spawn(lab)?;
        assert_eq!(daemon.wait()?.code(), Some(2));
        let log = daemon.log();
        assert!(
            expected.iter().all(|text| log.contains(text)) && !log.contains("panicked"),
            "{log}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_socket_alone_needs_no_credentials_and_logs_can_be_json() -> Result<()> {
    let lab = Lab::shared()?;
    let pods = lab.namespace("no-apiserver")?;
    let wrapper = [
        "env",
        "-u",
        "KUBECONFIG",
        "PODIP_OBSERVER_PUBLISH=none",
        "PODIP_OBSERVER_BTF=",
    ];
    let spec = DaemonSpec {
        wrapper: wrapper.map(String::from).into(),
        ..DaemonSpec::new(&["--log-format", "json"])
    };
    let daemon = spec.start(lab)?;

    let ip = pods.run(PodSpec::new("web"))?.ips().remove(0);
    assert_eq!(daemon.json(&["lookup", &ip])?["name"], "web");
    let lines = daemon
        .log()
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "ready" && line["level"] == "INFO")
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn check_and_the_daemon_both_name_a_missing_permission() -> Result<()> {
    let lab = Lab::shared()?;
    let pods = lab.namespace("check")?;
    pods.run(PodSpec::new("web"))?;
    let daemon = Daemon::start(lab, &[])?;
    let check = || {
        let output = daemon.command(&["check", "-o", "json"]).output()?;
        anyhow::Ok((
            output.status.code(),
            serde_json::from_slice::<Vec<Value>>(&output.stdout)?,
        ))
    };
    let (code, findings) = check()?;
    assert_eq!(code, Some(0));
    for name in [
        "host root",
        "write after",
        "BTF",
        "hook copy_net_ns",
        "tier",
        "CRI peer",
        "netns directory",
        "RBAC patch pods/status",
    ] {
        assert!(
            findings
                .iter()
                .any(|finding| finding["name"] == name && finding["status"] == "ok"),
            "{name}"
        );
    }

    let mut without_ptrace = lab.command("setpriv");
    without_ptrace
        .args(["--bounding-set=-sys_ptrace"])
        .arg(lab.daemon_binary()?);
    let said = String::from_utf8(without_ptrace.arg("check").output()?.stdout)?;
    assert!(
        said.contains("CAP_SYS_PTRACE") && said.contains("--host-root"),
        "{said}"
    );

    lab.api()
        .patch(DAEMON_ROLE, &json!([{"op": "remove", "path": "/rules/1"}]))?;
    wait_until("the role to change", || Ok(check()?.0 == Some(1)))?;
    let failures: Vec<_> = check()?
        .1
        .into_iter()
        .filter(|finding| finding["status"] == "fail")
        .collect();
    assert!(
        failures.len() == 1 && failures[0]["cure"].to_string().contains("ClusterRole"),
        "{failures:?}"
    );

    let second = lab.spawn(tools::build::daemon()?, |command| {
        command
            .args(["run", "--socket=/run/second.sock", "--listen=off"])
            .env("KUBECONFIG", lab.path("daemon/kubeconfig"))
    })?;
    wait_until("the daemon to complain", || {
        Ok(second
            .log()
            .contains("RBAC does not allow `patch pods/status`"))
    })
}
