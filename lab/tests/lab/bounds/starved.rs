//! A daemon that is short of descriptors or PIDs, or one of whose threads is stuck.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Daemon, DaemonSpec, Lab, Options, Service, wait_until};

use super::publishes_early;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_leaky_client_cannot_take_the_health_ports_descriptors() -> Result<()> {
    let lab = Lab::shared()?;
    for limit in ["--nofile=600:", "--nofile=600:600"] {
        let daemon = DaemonSpec {
            wrapper: ["prlimit", limit].map(String::from).into(),
            ..DaemonSpec::new(&["--max-subscribers=1024"])
        }
        .start(lab)?;
        let socket = lab.host_path(daemon.socket())?;
        let _leaked: Vec<_> = (0..700)
            .map(|_| UnixStream::connect(&socket))
            .collect::<Result<_, _>>()?;
        assert_eq!(daemon.json(&["status"])?["socketReady"], true);
        assert_eq!(daemon.http("/healthz")?.0, 200);
        assert!(!daemon.log().contains("cannot accept"));
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn it_lists_again_although_it_can_start_no_thread() -> Result<()> {
    let lab = Lab::start(Options::default())?;
    let daemon = Daemon::start(&lab, &[])?;
    let starve = format!(
        "cd /sys/fs/cgroup/pids 2>/dev/null || cd /sys/fs/cgroup
        mkdir starved && echo {} >starved/cgroup.procs && echo 1 >starved/pids.max",
        daemon.pid()?
    );
    lab.run(&["sh", "-ec", &starve])?;
    // Longer than an idle thread is kept by default.
    sleep(Duration::from_secs(11));
    lab.restart_service(Service::Apiserver)?;
    publishes_early(&lab.namespace("starved")?, "web")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn it_is_unhealthy_while_the_kernels_thread_is_stuck() -> Result<()> {
    let lab = Lab::shared()?;
    let daemon = Daemon::start(lab, &[])?;
    let thread = kernel_thread(lab, daemon.pid()?)?;
    // SAFETY: these requests take no pointers, and the thread is this test's daemon's.
    let trace = |request| unsafe { libc::ptrace(request, thread, 0usize, 0usize) };
    ensure!(
        trace(libc::PTRACE_SEIZE) == 0 && trace(libc::PTRACE_INTERRUPT) == 0,
        "cannot stop the thread"
    );
    let unhealthy = wait_until("the daemon to be unhealthy", || {
        let (code, reason) = daemon.http("/healthz")?;
        Ok(code == 503 && reason.contains("stuck"))
    });
    let status = daemon.json(&["status"]);
    ensure!(trace(libc::PTRACE_DETACH) == 0, "cannot let the thread go");
    unhealthy?;
    let status = status?;
    let names_it = status["problems"].to_string().contains("stuck");
    ensure!(status["ready"] == false && names_it, "{status:#}");
    wait_until("the daemon to be healthy", || {
        Ok(daemon.http("/healthz")?.0 == 200)
    })
}

/// Its id as this process sees it, which is outside the lab's PID namespace.
fn kernel_thread(lab: &Lab, pid_in_lab: i32) -> Result<i32> {
    let lab_namespace = fs::read_link(lab.host_path("/proc/1/ns/pid")?)?;
    let read = |path: &Path, name| fs::read_to_string(path.join(name)).unwrap_or_default();
    let is_daemon = |process: &Path| {
        let is_its_pid =
            |line: &str| line.starts_with("NSpid:") && line.ends_with(&format!("\t{pid_in_lab}"));
        fs::read_link(process.join("ns/pid")).is_ok_and(|it| it == lab_namespace)
            && read(process, "status").lines().any(is_its_pid)
    };
    let mut processes = fs::read_dir("/proc")?.flatten().map(|it| it.path());
    let daemon = processes
        .find(|it| is_daemon(it))
        .context("no such process")?;
    let mut threads = fs::read_dir(daemon.join("task"))?.flatten();
    let thread = threads
        .find(|it| read(&it.path(), "comm") == "kernel\n")
        .context("no such thread")?;
    Ok(thread.file_name().to_string_lossy().parse()?)
}
