//! The commands behave as other tools do, with the values and pipes that people give them.

use std::io::{self, BufRead, BufReader};
use std::process::Command;

use anyhow::{Context, Result};
use lab::{Daemon, DaemonSpec, Lab, deploy, wait_for, wait_until};
use serde_json::json;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn line_endings_and_missing_kubeconfigs_are_passed_over() -> Result<()> {
    let lab = Lab::shared()?;
    let files = format!(
        "/missing::{}:/also/missing\n",
        lab.daemon_kubeconfig()?.display()
    );
    let env = [
        ("KUBECONFIG", &*files),
        ("PODIP_OBSERVER_WRITE_QPS", "50\r\n"),
        ("PODIP_OBSERVER_LOG_FORMAT", "json\r"),
        ("PODIP_OBSERVER_BTF", "\n"),
    ];
    let daemon = DaemonSpec {
        env: env.map(|(name, value)| (name.into(), value.into())).into(),
        ..DaemonSpec::new(&["--log-level", "info\r", "--probes=netlink\n"])
    }
    .start(lab)?;
    wait_until("the daemon's watch", || {
        Ok(daemon.json(&["status"])?["apiserverConnected"] == true)
    })?;

    let mut all_missing = daemon.command(&["cleanup", "--dry-run"]);
    let refusal = tools::run(all_missing.env("KUBECONFIG", "/missing:/also/missing"));
    assert!(refusal.is_err_and(|error| error.to_string().contains("/missing")));
    let script = tools::run(&mut daemon.command(&["completions", "PowerShell"]))?;
    assert!(script.contains("Register-ArgumentCompleter"));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_closed_pipe_changes_no_answer_and_ends_a_stream() -> Result<()> {
    let daemon = Daemon::start(Lab::shared()?, &[])?;
    for (args, code) in [
        (&["list"][..], 0),
        (&["lookup", "192.0.2.1"], 1),
        (&["check", "--cri-socket", "/missing/cri.sock"], 1),
        (&["status", "--socket", "/missing.sock"], 2),
    ] {
        let (_, closed) = io::pipe()?;
        let mut command = daemon.command(args);
        let status = command
            .stdout(closed.try_clone()?)
            .stderr(closed)
            .status()?;
        assert_eq!(status.code(), Some(code), "{args:?}");
    }

    // No pod is in that namespace, so no later line would find the pipe closed.
    let watch = ["watch", "-o", "json", "-n", "empty"];
    for args in [&watch[..], &["trace"]] {
        assert_eq!(
            code_after_one_line(daemon.command(args))?,
            Some(0),
            "{args:?}"
        );
    }
    let trace = tools::run(&mut daemon.command(&["trace", "--duration", "300ms"]))?;
    assert!(trace.contains("attached"));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_a_trace_that_kubectl_left_behind_ends() -> Result<()> {
    let lab = Lab::shared()?;
    let _release = deploy::install(lab, &json!({}))?;
    let exec = "exec -n kube-system daemonset/podip-observer -- podip-observer trace -o json";
    let mut kubectl = lab.spawn("kubectl", |command| command.args(exec.split(' ')))?;
    kubectl.wait_line("the probes", |line| line["type"] == "attached")?;
    let is_tracing = || {
        let commands = lab.run(&["sh", "-c", "head -qz -n2 /proc/[0-9]*/cmdline; true"])?;
        anyhow::Ok(commands.contains("podip-observer\0trace"))
    };
    assert!(is_tracing()?);

    kubectl.kill()?;
    wait_until("the trace to end", || Ok(!is_tracing()?))
}

/// As under `head -1`.
fn code_after_one_line(mut command: Command) -> Result<Option<i32>> {
    let mut child = command.stdout(std::process::Stdio::piped()).spawn()?;
    BufReader::new(child.stdout.take().context("no pipe")?).read_line(&mut String::new())?;
    let status = wait_for("the command to end", || Ok(child.try_wait()?));
    child.kill()?;
    Ok(status?.code())
}
