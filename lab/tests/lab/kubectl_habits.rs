//! The plugin's commands, typed as kubectl's users type them.

use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use lab::{Lab, Options, PodSpec, deploy, wait_until};
use serde_json::{Value, json};

/// Well above what an exec takes on a busy machine.
const PATIENT: &str = "--timeout=60s";

/// A binary that kubectl finds as its plugin.
struct Plugin<'a> {
    lab: &'a Lab,
    folder: PathBuf,
}

#[derive(Debug)]
struct Answer {
    code: Option<i32>,
    printed: String,
    remarks: String,
}

impl<'a> Plugin<'a> {
    /// The plugin's own binary, and the daemon's, which can stand in for it.
    fn both(lab: &'a Lab) -> Result<[Self; 2]> {
        let install = |folder, binary: PathBuf| -> Result<Self> {
            let folder = lab.path(folder);
            fs::create_dir(&folder)?;
            symlink(binary, folder.join("kubectl-podip_observer"))?;
            Ok(Self { lab, folder })
        };
        let own = env::var("LAB_PLUGIN").context("run this through cargo xtask test")?;
        Ok([
            install("plugin", own.into())?,
            install("daemon-as-plugin", lab.daemon_binary()?)?,
        ])
    }

    fn run(&self, line: &str, code: i32) -> Result<Answer> {
        let folder = self.folder.display();
        let script = format!("PATH={folder}:$PATH exec kubectl podip-observer {line} {PATIENT}");
        let output = self.lab.command("sh").args(["-c", &script]).output()?;
        let answer = Answer {
            code: output.status.code(),
            printed: String::from_utf8(output.stdout)?,
            remarks: String::from_utf8(output.stderr)?,
        };
        assert_eq!(answer.code, Some(code), "{script}: {answer:#?}");
        Ok(answer)
    }

    fn json(&self, line: &str) -> Result<Value> {
        let answer = self.run(&format!("{line} -o json"), 0)?;
        Ok(serde_json::from_str(&answer.printed)?)
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_lookup_and_version_answer_for_a_node_or_the_whole_cluster() -> Result<()> {
    let lab = &Lab::start(Options {
        nodes: 2,
        ..Options::default()
    })?;
    let _release = deploy::install(lab, &json!({}))?;
    let pods = lab.namespace("habits")?;
    pods.run(PodSpec::new("web").on(lab.second_node()?))?;
    let ips = pods.own_view("web")?.ips;
    let plugins = Plugin::both(lab)?;
    for plugin in &plugins {
        finds_the_pod(plugin, &pods.name, &ips)?;
        tells_the_versions(plugin)?;
    }

    // The lab's IPAM hands out addresses in order.
    let next = Ipv4Addr::from_bits(ips[0].parse::<Ipv4Addr>()?.to_bits() + 1);
    let line = format!("lookup {next} --node lab-2 --wait 1m");
    let mut waiting = lab.spawn(lab.daemon_binary()?, |it| it.args(line.split(' ')))?;
    // The default --timeout must not end the wait.
    thread::sleep(Duration::from_secs(5));
    pods.create(PodSpec::new("next").on(lab.second_node()?))?;
    assert_eq!(waiting.wait()?.code(), Some(0), "{}", waiting.log());
    assert!(waiting.lines()[1].text.contains(" next "));

    // A node that cannot be asked may have the IP, so the answer is not "nobody".
    let crash = r#"{"spec":{"containers":[{"name":"podip-observer","image":"localhost/absent"}]}}"#;
    let on_second = "--field-selector=spec.nodeName=lab-2";
    let daemons = "--selector=app.kubernetes.io/name=podip-observer";
    let get = ["get", "pods", "-nkube-system", "-oname", on_second, daemons];
    let daemon = lab.kubectl(&get)?;
    lab.kubectl(&["patch", "-nkube-system", daemon.trim(), "-p", crash])?;
    wait_until("the daemon to stop", || {
        let pod = lab.kubectl(&["get", "-nkube-system", daemon.trim(), "-oyaml"])?;
        Ok(pod.contains("waiting:"))
    })?;
    let unsure = plugins[0].run(&format!("lookup {}", ips[0]), 2)?;
    assert!(unsure.remarks.contains("node lab-2: "), "{unsure:?}");
    let partial = plugins[0].run("version", 2)?;
    assert!(partial.printed.contains("(1 node)"), "{partial:?}");
    assert!(partial.remarks.contains("node lab-2: "), "{partial:?}");
    Ok(())
}

fn finds_the_pod(plugin: &Plugin, namespace: &str, ips: &[String]) -> Result<()> {
    let (v4, v6) = (&ips[0], &ips[1]);
    for line in [
        format!("lookup {v4} --node lab-2"),
        format!("lookup {v6}/64 --node node/lab-2"),
        format!("lookup {v4}"),
        format!("lookup {v6} -A -n default"),
        format!("-n {namespace} lookup {v4}"),
    ] {
        let found = plugin.json(&line)?;
        let found = [&found["node"], &found["namespace"], &found["name"]];
        assert_eq!(found, ["lab-2", namespace, "web"], "{line}");
    }
    let table = plugin.run(&format!("lookup {v4}"), 0)?.printed;
    let row = table.lines().nth(1).context("no row")?;
    let cells = Vec::from_iter(row.split_whitespace().take(4));
    assert_eq!(cells, ["lab-2", namespace, "web", &ips.join(",")]);

    for line in [
        format!("lookup {v4} --node lab"),
        format!("lookup {v4} -n default"),
        "lookup 10.244.3.254".into(),
    ] {
        let nobody = plugin.run(&line, 1)?;
        assert!(nobody.printed.is_empty() && nobody.remarks.starts_with("no pod"));
    }
    let denied = plugin.run(&format!("lookup {v4} --as nobody"), 2)?;
    assert!(denied.remarks.contains("forbidden"), "{denied:?}");
    let listed = plugin.run("--node lab-2 list -A", 0)?;
    assert!(listed.printed.contains(" web "), "{listed:?}");
    Ok(())
}

fn tells_the_versions(plugin: &Plugin) -> Result<()> {
    let label = r"-o=jsonpath={.metadata.labels.app\.kubernetes\.io/version}";
    let get = ["get", "-nkube-system", "daemonset/podip-observer", label];
    let version = plugin.lab.kubectl(&get)?;
    assert_eq!(
        plugin.run("version", 0)?.printed,
        format!("Client Version: {version}\nDaemon Version: {version} (2 nodes)\n")
    );
    assert_eq!(
        plugin.json("version")?,
        json!({
            "clientVersion": {"version": version},
            "daemonVersions": [{"version": version, "nodes": ["lab", "lab-2"]}],
        })
    );
    Ok(())
}
