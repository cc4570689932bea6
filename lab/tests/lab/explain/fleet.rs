//! The binary as a kubectl plugin, against two nodes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Output;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use lab::{APISERVER_IP, Lab, Options, PodSpec, Service, deploy, wait_for, wait_until};
use serde_json::{Value, json};
use tools::build;
use tools::chart::items;

/// Well above what an exec takes on a busy machine.
const PATIENT: &str = "--timeout=30s";

fn plugin(lab: &Lab, args: &[&str], variables: &[(&str, &str)]) -> Result<Output> {
    let path = format!("PATH={}:$PATH", lab.path("plugins").display());
    let script = format!("{path} exec kubectl podip-observer \"$@\"");
    let mut command = lab.command("sh");
    command.args(["-c", &script, "-"]).args(args);
    Ok(command.envs(variables.iter().copied()).output()?)
}

fn json(lab: &Lab, args: &[&str]) -> Result<(Option<i32>, Value)> {
    let output = plugin(lab, &[args, &["-o", "json"]].concat(), &[])?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(!output.stdout.is_empty(), "{errors}");
    Ok((
        output.status.code(),
        serde_json::from_slice(&output.stdout)?,
    ))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_plugin_finds_a_pods_node_and_points_to_a_broken_one() -> Result<()> {
    let lab = &Lab::start(Options {
        nodes: 2,
        ..Options::default()
    })?;
    let second = lab.second_node()?;
    std::fs::create_dir(lab.path("plugins"))?;
    std::os::unix::fs::symlink(build::daemon()?, lab.path("plugins/kubectl-podip_observer"))?;
    let release = deploy::install(
        lab,
        &json!({
            "extraArgs": ["--resync-interval=1s"],
            "nodeSelector": {"kubernetes.io/hostname": "lab"},
            "policies": {"keepEarlyIP": false},
        }),
    )?;
    let (code, lines) = json(lab, &["fleet", PATIENT])?;
    let health = |lines: &Value| Value::from_iter(items(lines).map(|it| it["health"].clone()));
    assert_eq!(
        (code, health(&lines)),
        (Some(1), json!(["unprotected", "no-daemon"]))
    );
    let values = json!({"extraArgs": ["--resync-interval=1s"]});
    tools::run(&mut deploy::helm_on(lab, "upgrade", &values)?)?;
    release.wait_rollout()?;
    wait_until("both nodes to be well", || {
        let (code, lines) = json(lab, &["fleet", PATIENT])?;
        ensure!(
            code == Some(0) && health(&lines) == json!(["ok", "ok"]),
            "{lines}"
        );
        Ok(true)
    })?;
    let on_second = |command| json(lab, &[command, "--node=lab-2", PATIENT]);
    assert_eq!(on_second("status")?.1["nodeName"], "lab-2");
    assert_eq!(on_second("check")?.1[0]["detail"], "lab-2");

    let pods = lab.namespace("fleet")?;
    let late = PodSpec::new("late").annotation("podip-observer/publish", "false");
    pods.run(late.post_start("sleep 1").on(second))?;
    let explain = || json(lab, &["explain", "late", "-n", &pods.name, PATIENT]);
    wait_until("the verdict", || Ok(explain()?.1[0]["verdict"] == "late"))?;
    assert!(items(&on_second("list")?.1).any(|it| it["name"] == "late"));
    pods.empty()?;
    assert_eq!(explain()?.1[0]["node"], "lab-2");
    assert_eq!(
        json(lab, &["audit", PATIENT])?.1["workloads"][0]["workload"],
        "Pod/late"
    );
    let nobody = plugin(lab, &["explain", "default/nobody", PATIENT], &[])?;
    assert!(String::from_utf8(nobody.stderr)?.contains("none of 2 daemons"));
    through_a_proxy(lab)?;

    let daemon = second.run(&[
        "sh",
        "-c",
        "grep -lzx run $(grep -l '^podip-observer$' /proc/[0-9]*/comm | sed s/comm/cmdline/) | cut -d/ -f3",
    ])?;
    second.run(&["sh", "-c", &format!("kill -STOP {daemon}")])?;
    let started = Instant::now();
    let table = plugin(lab, &["fleet"], &[])?;
    tools::progress(format_args!(
        "after {:.1?}:\n{}",
        started.elapsed(),
        String::from_utf8_lossy(&table.stdout)
    ));
    let (code, lines) = json(lab, &["fleet", PATIENT])?;
    second.run(&["sh", "-c", &format!("kill -CONT {daemon}")])?;
    assert_eq!((code, table.status.code()), (Some(1), Some(1)));
    assert_eq!([&lines[0]["node"], &lines[1]["health"]], ["lab-2", "ok"]);
    assert!(
        lines[0]["problems"].to_string().contains("stopped or hung"),
        "{lines}"
    );

    second.signal_service(Service::Kubelet, libc::SIGSTOP)?;
    let silent = wait_for("the silent node", || {
        let lines = json(lab, &["fleet"])?.1;
        Ok((lines[1]["health"] == "ok").then_some(lines))
    });
    second.signal_service(Service::Kubelet, libc::SIGCONT)?;
    let problems = silent?[0]["problems"].to_string();
    assert!(problems.contains("kubelet or runtime"), "{problems}");
    Ok(())
}

/// `HTTPS_PROXY`, `NO_PROXY` and a kubeconfig's `proxy-url` work as they do for kubectl.
fn through_a_proxy(lab: &Lab) -> Result<()> {
    let tunnels = Arc::new(AtomicUsize::new(0));
    let url = lab.netns().run(|| {
        let (listener, tunnels) = (TcpListener::bind("127.0.0.1:0")?, tunnels.clone());
        let url = format!("http://{}", listener.local_addr()?);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                tunnels.fetch_add(1, Ordering::SeqCst);
                thread::spawn(move || tunnel(client));
            }
        });
        Ok(url)
    })?;
    let proxied = lab.path("proxied.kubeconfig").display().to_string();
    let view = lab.kubectl(&["config", "view", "--raw", "--flatten", "-o=json"])?;
    let mut kubeconfig: Value = serde_json::from_str(&view)?;
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = url.clone().into();
    tools::write(proxied.as_ref(), kubeconfig.to_string())?;

    for (variables, is_proxied) in [
        (&[("HTTPS_PROXY", &*url)][..], true),
        (&[("HTTPS_PROXY", &*url), ("NO_PROXY", "10.0.0.0/8")], false),
        (&[("KUBECONFIG", &*proxied)], true),
    ] {
        for command in [
            &["fleet", PATIENT][..],
            &["cleanup", "--all-nodes", "--dry-run"],
        ] {
            let output = plugin(lab, command, variables)?;
            ensure!(output.status.success(), "{variables:?}: {output:?}");
            assert_eq!(
                tunnels.swap(0, Ordering::SeqCst) > 0,
                is_proxied,
                "{command:?} {variables:?}"
            );
        }
    }
    let elsewhere = plugin(
        lab,
        &["cleanup", "--all-nodes", "--dry-run", "--context=absent"],
        &[],
    )?;
    assert!(String::from_utf8(elsewhere.stderr)?.contains("absent"));
    Ok(())
}

/// Leads to the lab's apiserver, whatever was asked for.
fn tunnel(mut client: TcpStream) -> io::Result<u64> {
    let mut from_client = BufReader::new(client.try_clone()?);
    from_client
        .by_ref()
        .lines()
        .find(|line| !line.as_ref().is_ok_and(|it| !it.is_empty()));
    let mut server = TcpStream::connect((APISERVER_IP, 443))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut from_server = server.try_clone()?;
    thread::spawn(move || io::copy(&mut from_server, &mut client));
    io::copy(&mut from_client, &mut server)
}
