//! The health port, the socket file and the log.

use std::io::{Read, Write};
use std::os::unix::{fs::MetadataExt, net::UnixStream};

use anyhow::Result;
use lab::{Daemon, DaemonSpec, Lab, NODE_IPV4, wait_until};

use super::publishes_early;

/// Standard output and error become one full pipe that stays open and is never read.
const INTO_A_FULL_PIPE: &str = r#"pipe=/run/unread-$$; mkfifo $pipe; exec 3<>$pipe
    dd if=/dev/zero of=$pipe bs=4096 oflag=nonblock 2>/dev/null; rm $pipe; exec "$@" >&3 2>&3"#;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn idle_connections_do_not_keep_a_health_check_waiting() -> Result<()> {
    let lab = Lab::shared()?;
    let mut daemon = Daemon::start(lab, &[])?;
    let connect = || lab.netns().connect(&format!("{NODE_IPV4}:9784"));
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(connect()?);
    }

    assert_eq!(daemon.http("/healthz")?.0, 200);
    // It was served in the place of another, not after that one's time had run out.
    let refusals = |limit| daemon.metric("health_port_refusals_total", &[("limit", limit)]);
    assert!(refusals("connections")? > 0.0);
    wait_until("a warning", || Ok(daemon.log().contains("health port")))?;
    publishes_early(&lab.namespace("idle")?, "web")?;
    for mut connection in idle {
        assert!(matches!(connection.read(&mut [0]), Ok(0)));
    }
    assert!(refusals("silence")? > 0.0);

    let _idle = connect()?;
    assert!(daemon.stop()?.success());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_log_that_nobody_reads_stops_nothing() -> Result<()> {
    let lab = Lab::shared()?;
    let mut daemon = DaemonSpec {
        wrapper: ["sh", "-c", INTO_A_FULL_PIPE, "sh"]
            .map(String::from)
            .into(),
        ..DaemonSpec::new(&["--log-level", "debug"])
    }
    .start(lab)?;

    // Each of these is worth a line.
    let socket = lab.host_path(daemon.socket())?;
    wait_until("lines to be dropped", || {
        for _ in 0..200 {
            UnixStream::connect(&socket)?.write_all(&[b'?'; 40])?;
        }
        Ok(daemon.metric("dropped_log_lines_total", &[])? > 0.0)
    })?;

    publishes_early(&lab.namespace("unread")?, "web")?;
    assert_eq!(daemon.http("/healthz")?.0, 200);
    assert!(daemon.stop()?.success());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_deleted_socket_is_served_again_or_the_daemon_is_unhealthy() -> Result<()> {
    let lab = Lab::shared()?;
    let mut daemon = Daemon::start(lab, &["--socket-group", "4242"])?;
    let (socket, mut watch) = (daemon.socket(), daemon.watch()?);
    let is_served = || {
        wait_until("the socket to be served", || {
            Ok(daemon.json(&["status"])?["subscribers"] == 1 && daemon.http("/healthz")?.0 == 200)
        })
    };
    for deleted in [&socket, "/run/podip-observer"] {
        lab.run(&["rm", "-r", deleted])?;
        is_served()?;
    }
    let file = lab.host_path(&socket)?.metadata()?;
    assert_eq!((file.mode() & 0o777, file.gid()), (0o660, 4242));

    lab.write_file(&socket, 0o644, "in the way")?;
    let unhealthy = wait_until("the daemon to be unhealthy", || {
        let (code, reason) = daemon.http("/healthz")?;
        Ok(code == 503 && reason.contains("is not a socket") && daemon.http("/readyz")?.0 == 503)
    });
    lab.remove_file(&socket)?;
    unhealthy?;
    is_served()?;

    assert!(watch.is_running());
    assert!(daemon.stop()?.success());
    assert!(!lab.host_path(&socket)?.exists());
    Ok(())
}
