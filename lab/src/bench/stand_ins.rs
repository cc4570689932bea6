//! Programs that the benchmark runs on the node, as hidden subcommands of xtask.

use std::io::{self, BufRead};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use machine::sys;
use serde_json::{Value, json};

use crate::cluster::{Api, CRI_SOCKET, ConflistGuard, Daemon, Lab, POD_FROM_CNI_ARGS, wait_until};

const SOCKET: &str = "/run/stand-in.sock";

#[derive(clap::Subcommand)]
pub enum StandIn {
    /// A chained CNI plugin that patches the pod from inside ADD, as AWS's and Calico's do
    PatchingPlugin {
        pki: PathBuf,
        namespace: String,
        pod: String,
    },
    /// The peer of a CRI socket, which makes sandboxes far faster than a runtime can
    Runtime { orders: PathBuf },
}

impl StandIn {
    pub fn run(self) -> Result<()> {
        match self {
            Self::PatchingPlugin {
                pki,
                namespace,
                pod,
            } => patch_pod(&pki, &namespace, &pod),
            Self::Runtime { orders } => be_runtime(&orders),
        }
    }
}

pub fn chain_patching_plugin(lab: &Lab) -> Result<ConflistGuard<'_>> {
    let script = format!(
        r#"[ "$CNI_COMMAND" = ADD ] || exit 0
        {POD_FROM_CNI_ARGS}; namespace=${{CNI_ARGS##*K8S_POD_NAMESPACE=}}
        exec '{}' stand-in patching-plugin '{}' ${{namespace%%;*}} $pod"#,
        env::current_exe()?.display(),
        lab.path("pki").display()
    );
    lab.install_plugin("patching", &script)?;
    let mut conflist = lab.default_conflist();
    conflist["plugins"] = json!([conflist["plugins"][0], {"type": "patching"}]);
    lab.swap_conflist(&conflist)
}

fn patch_pod(pki: &Path, namespace: &str, pod: &str) -> Result<()> {
    let result = serde_json::from_reader::<_, Value>(io::stdin())?["prevResult"].take();
    let addresses = result["ips"].as_array().context("no addresses")?.iter();
    let ips: Vec<_> = addresses
        .filter_map(|entry| Some(json!({"ip": entry["address"].as_str()?.split('/').next()?})))
        .collect();
    let status =
        json!({"status": {"podIP": ips.first().context("no address")?["ip"], "podIPs": ips}});
    Api::on_node(pki)?.patch(
        &format!("/api/v1/namespaces/{namespace}/pods/{pod}/status"),
        &status,
    )?;
    println!("{result}");
    Ok(())
}

/// Has a daemon follow real namespaces and addresses from ADD to DEL, and calls `reached` at each total.
pub fn cycle_sandboxes(
    lab: &Lab,
    totals: [u32; 2],
    mut reached: impl FnMut(u32, &Daemon) -> Result<()>,
) -> Result<()> {
    let orders = lab.path("orders");
    tools::run(Command::new("mkfifo").arg(&orders))?;
    let runtime = lab.spawn(env::current_exe()?, |command| {
        command.args(["stand-in", "runtime"]).arg(&orders)
    })?;
    runtime.wait_line("the socket", |line| *line == json!(0))?;
    let daemon = Daemon::start(lab, &["--cri-socket", SOCKET])?;
    let _subscriber = daemon.watch()?;
    for total in totals {
        for step in (1000..=total).step_by(1000) {
            fs::write(&orders, format!("{step}\n"))?;
            runtime.wait_line("the sandboxes", |line| *line == json!(step))?;
        }
        let attributed = || daemon.metric("attributions_total", &[]);
        wait_until("the daemon to have seen nearly all", || {
            Ok(attributed()? >= f64::from(total) * 0.95)
        })?;
        reached(total, &daemon)?;
    }
    Ok(())
}

/// Passes CRI on to the real runtime, and makes sandboxes up to each total that it is sent.
fn be_runtime(orders: &Path) -> Result<()> {
    let listener = UnixListener::bind(SOCKET)?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, runtime) = (listener.accept()?.0, UnixStream::connect(CRI_SOCKET)?);
            for (mut from, mut to) in [
                (client.try_clone()?, runtime.try_clone()?),
                (runtime, client),
            ] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let orders = fs::File::options().read(true).write(true).open(orders)?;
    let mut made = 0;
    println!("{made}");
    for total in io::BufReader::new(orders).lines() {
        let total: u32 = total?.parse()?;
        while made < total {
            made += 1;
            thread::spawn(move || cycle(made))
                .join()
                .ok()
                .context("a sandbox panicked")??;
        }
        println!("{total}");
    }
    Ok(())
}

/// The netns is the calling thread's own, and goes with it.
fn cycle(number: u32) -> Result<()> {
    sys::unshare(rustix::thread::ThreadNameSpaceType::NETWORK)?;
    let netns = Path::new("/proc")
        .join(fs::read_link("/proc/thread-self")?)
        .join("ns/net");
    let address = std::net::Ipv4Addr::from_bits((100 << 24) + (64 << 16) + number);
    let add = format!("link set lo name eth0\naddress add {address}/32 dev eth0\n");
    tools::write(Path::new("/run/stand-in.batch"), add)?;
    for (command, argv) in [
        ("ADD", &["ip", "-batch", "/run/stand-in.batch"][..]),
        ("DEL", &["true"]),
    ] {
        let mut plugin = Command::new(argv[0]);
        plugin
            .args(&argv[1..])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("CNI_NETNS", &netns)
            .envs([
                ("CNI_COMMAND", command),
                ("CNI_IFNAME", "eth0"),
                ("CNI_CONTAINERID", &format!("{number:064}")),
                (
                    "CNI_ARGS",
                    &format!(
                        "K8S_POD_NAMESPACE=bench;K8S_POD_NAME=pod-{number};K8S_POD_UID={number:036}"
                    ),
                ),
            ]);
        tools::run(&mut plugin)?;
        thread::sleep(std::time::Duration::from_millis(1));
    }
    Ok(())
}
