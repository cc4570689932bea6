//! The socket, and the commands that use it.

use std::io::Write;
use std::os::unix::{fs::MetadataExt, net::UnixStream};

use anyhow::Result;
use lab::{DaemonSpec, Feed, PodSpec, Record, wait_until};
use serde_json::json;

use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_record_says_all_that_a_dataplane_needs() -> Result<()> {
    let scene = Scene::new("record", &[])?;
    scene.start(PodSpec::new("web").label("app", "web"))?;
    let record = scene.wait_record("web", |record| record["hostInterface"] != "")?;

    assert_eq!(record["uid"], scene.get("web")?.uid());
    assert_eq!(record.sandbox(), scene.sandbox_id("web")?);
    assert_eq!(
        (&record["labels"], &record["serviceAccount"]),
        (&json!({"app": "web"}), &json!("default"))
    );
    let veth = scene.lab.run(&[
        "ip",
        "link",
        "show",
        record["hostInterface"].as_str().unwrap_or_default(),
    ])?;
    let netns = record["netnsPath"]
        .as_str()
        .and_then(|path| path.rsplit('/').next());
    assert!(
        veth.contains(&format!("link-netns {}", netns.unwrap_or("?"))),
        "{veth}"
    );

    // An nsid for the node's own netns would change what other netlink listeners hear.
    let nsids = scene.lab.run(&[
        "sh",
        "-c",
        "ip netns attach own 1; ip netns list; ip netns delete own",
    ])?;
    assert!(nsids.lines().any(|line| line == "own"), "{nsids}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn lookup_takes_any_spelling_and_can_wait() -> Result<()> {
    let scene = Scene::new("lookup", &[])?;
    let ips = scene.start(PodSpec::new("web"))?.ips();
    let v6: std::net::Ipv6Addr = ips[1].parse()?;
    let long = v6
        .segments()
        .map(|segment| format!("{segment:04X}"))
        .join(":");
    for spelling in [format!("{}/22", ips[0]), long, format!("[{v6}]")] {
        assert_eq!(scene.daemon.json(&["lookup", &spelling])?["name"], "web");
    }
    let code = |args: &[&str]| {
        scene
            .daemon
            .command(args)
            .output()
            .map(|output| output.status.code())
    };
    assert_eq!(code(&["lookup", "10.244.3.254"])?, Some(1));
    assert_eq!(code(&["lookup", &ips[0], "-n", "elsewhere"])?, Some(1));
    assert_eq!(code(&["lookup", "web"])?, Some(2));

    let table = tools::run(&mut scene.daemon.command(&["list", "-n", &scene.name]))?;
    let column = |text| table.lines().find_map(|line| line.find(text));
    assert_eq!(
        (table.lines().count(), column("IPS")),
        (2, column(&ips[0])),
        "{table}"
    );

    // host-local hands out addresses in turn.
    let next = std::net::Ipv6Addr::from_bits(v6.to_bits() + 1).to_string();
    std::thread::scope(|threads| {
        let mut lookup = scene.daemon.command(&["lookup", &next, "--wait", "1m"]);
        let waiting = threads.spawn(move || tools::run(&mut lookup));
        scene.start(PodSpec::new("next"))?;
        assert!(
            waiting
                .join()
                .is_ok_and(|answer| answer.is_ok_and(|table| table.contains("next")))
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_hundred_subscribers_lose_nothing_to_garbage_or_a_restart() -> Result<()> {
    let mut scene = Scene::new("subscribers", &["--max-subscribers", "101"])?;
    let socket = scene.lab.host_path(scene.daemon.socket())?;
    for round in ["before", "after"] {
        let mut feeds = (0..100)
            .map(|_| scene.daemon.watch().map(Feed))
            .collect::<Result<Vec<_>>>()?;
        let refused = scene.daemon.watch().map(drop);
        assert!(refused.is_err_and(|error| error.to_string().contains("--max-subscribers")));

        let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
        let noise: Vec<_> = (0..1u32 << 16)
            .map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8)
            .collect();
        let mut idle = Vec::new();
        for garbage in [
            &b"GET / HTTP/1.1\r\n\r\n"[..],
            &noise,
            &[preface, &noise[..]].concat(),
            &preface[..9],
        ] {
            let mut stream = UnixStream::connect(&socket)?;
            // The daemon may hang up halfway.
            let _ = stream.write_all(garbage);
            idle.push(stream);
        }

        scene.start(PodSpec::new(round))?;
        for feed in &feeds {
            wait_until("a subscriber to catch up", || {
                Ok(feed.records()? == scene.feed.records()?)
            })?;
        }
        assert_eq!(scene.records_of("before")?.len(), 1);

        scene.daemon.kill()?;
        for feed in &mut feeds {
            assert!(
                !feed.0.wait()?.success(),
                "a broken watch must not look like an ended one"
            );
        }
        scene.restart_daemon()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_stopped_subscriber_holds_nobody_up_and_is_told_what_it_missed() -> Result<()> {
    let scene = Scene::new("lagging", &[])?;
    scene.start(PodSpec::new("web"))?;
    let mut stopped = Feed(scene.daemon.watch()?);
    stopped.0.signal(libc::SIGSTOP)?;

    // Large records fill the connection, and small ones then overtake the subscriber.
    let relabel = |labels| {
        scene.lab.api().patch(
            &scene.path("pods/web"),
            &json!({"metadata": {"labels": labels}}),
        )
    };
    relabel(
        (0..100)
            .map(|n| (format!("{n:063}"), "x".repeat(63)))
            .collect::<serde_json::Value>(),
    )?;
    for turn in 0..2300 {
        if turn == 100 {
            relabel(json!(null))?;
        }
        relabel(json!({"turn": turn.to_string()}))?;
    }
    scene.wait_record("web", |record| record["labels"]["turn"] == "2299")?;

    stopped.0.signal(libc::SIGCONT)?;
    assert!(!stopped.0.wait()?.success());
    assert!(stopped.0.log().contains("fell behind"));
    stopped.records()?;
    scene.wait_metric("subscriber_disconnects_total", &[("reason", "lagged")], 1)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_socket_is_roots_alone_and_a_live_one_is_not_replaced() -> Result<()> {
    let mut scene = Scene::new("socket-file", &[])?;
    let file = scene.lab.host_path(scene.daemon.socket())?;
    assert_eq!(
        (file.metadata()?.mode() & 0o777, file.metadata()?.uid()),
        (0o600, 0)
    );

    let mut second = DaemonSpec::new(&["--listen", "off"]).spawn(scene.lab)?;
    assert!(!second.wait()?.success());
    assert!(second.log().contains("another daemon is serving"));
    scene.start(PodSpec::new("web"))?;
    assert!(
        scene
            .daemon
            .records(&scene.name)?
            .into_iter()
            .map(Record)
            .all(|record| record.is_confirmed())
    );

    assert!(scene.daemon.stop()?.success());
    assert!(!file.exists());
    assert!(
        !scene.feed.0.wait()?.success() && scene.feed.0.log().contains("the daemon is stopping")
    );
    let absent = scene.daemon.json(&["list"]);
    assert!(absent.is_err_and(|error| error.to_string().contains("is podip-observer running")));

    let _shared = DaemonSpec::new(&["--socket-group", "4242"]).start(scene.lab)?;
    assert_eq!(
        (file.metadata()?.mode() & 0o777, file.metadata()?.gid()),
        (0o660, 4242)
    );
    Ok(())
}
