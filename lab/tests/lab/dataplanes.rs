//! Real consumers of the socket: the two Go examples, and grpcurl.
//!
//! The daemon runs with `--publish none`, so a pod's status is kubelet's work alone.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::engines::{Dial, Engine};
use lab::{
    Daemon, Lab, NODE_IPV4, NODE_IPV6, Namespace, Options, Pod, PodSpec, Process, patience,
    wait_for, wait_until,
};
use serde_json::{Value, json};
use tools::go;

const SOCKET_ONLY: &[&str] = &["--publish", "none"];
pub const TABLE: &str = "dataplanes";

type Ips = BTreeSet<String>;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn under_default_deny_the_first_packet_of_every_allowed_pod_passes() -> Result<()> {
    const PODS: usize = 30;
    let lab = Lab::shared()?;
    let firewall = Firewall::new(lab)?;
    // The socket opens port 8080 and kubelet's status opens 8081. A source that had even one
    // packet dropped is noted, so a retransmission cannot pass for a first attempt.
    firewall.nft(&format!(
        "table inet {TABLE} {{
            set pods4 {{ type ipv4_addr; }}
            set pods6 {{ type ipv6_addr; }}
            set status4 {{ type ipv4_addr; }}
            set dropped4 {{ type ipv4_addr; flags dynamic; }}
            set dropped6 {{ type ipv6_addr; flags dynamic; }}
            set dropped_by_status4 {{ type ipv4_addr; flags dynamic; }}
            chain input {{
                type filter hook input priority filter;
                tcp dport 8080 ip saddr != @pods4 add @dropped4 {{ ip saddr }} drop
                tcp dport 8080 ip6 saddr != @pods6 add @dropped6 {{ ip6 saddr }} drop
                tcp dport 8081 ip saddr != @status4 add @dropped_by_status4 {{ ip saddr }} drop
            }}
        }}"
    ))?;
    let _daemon = Daemon::start(lab, SOCKET_ONLY)?;
    let pods = lab.namespace("default-deny")?;
    let _nftset = start_nftset(lab, &pods, &[])?;
    start_peer(&pods, PodSpec::new("peer").host_network())?;

    let dialler = |name: &str, seconds| {
        let dials = [(NODE_IPV4, 8081), (NODE_IPV4, 8080), (NODE_IPV6, 8080)]
            .map(|(ip, port)| format!("{} & ", dial(ip, port, seconds)));
        let script = format!("{} exec sleep 3600", dials.concat());
        PodSpec::new(name).command(&["sh", "-c", &script])
    };
    let names: Vec<_> = (0..PODS).map(|n| format!("allowed-{n}")).collect();
    let stranger = thread::scope(|scope| {
        let feeder = scope.spawn(|| firewall.feed_from_status(&pods, &names));
        for name in &names {
            pods.create(dialler(name, 100).label("app", "allowed"))?;
        }
        let stranger = pods.run(dialler("stranger", 3).label("app", "other"))?;
        feeder.join().expect("the feeder panicked")?;
        anyhow::Ok(stranger)
    })?;

    for name in &names {
        assert_eq!(outcomes(&pods, name, 3)?, ["reached"; 3], "{name}");
    }
    assert_eq!(outcomes(&pods, "stranger", 3)?, ["blocked"; 3]);
    let strangers = ips_of(&[&stranger]);
    assert_eq!(firewall.sets(&["dropped4", "dropped6"])?, strangers);

    let late = (&firewall.sets(&["dropped_by_status4"])? - &strangers).len();
    tools::progress(format_args!(
        "first packet dropped: 0 of {PODS} pods by the socket, {late} of {PODS} by kubelet's status"
    ));
    assert!(late > 0, "kubelet was in time, so this run proves nothing");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_dial_whose_first_syn_is_dropped_is_not_counted_as_a_first_attempt() -> Result<()> {
    let lab = Lab::shared()?;
    let firewall = Firewall::new(lab)?;
    firewall.nft(&format!(
        "table inet {TABLE} {{
            chain input {{
                type filter hook input priority filter;
                tcp dport 8081 tcp flags == syn numgen inc mod 2 == 0 drop
            }}
        }}"
    ))?;
    let pods = lab.namespace("dials")?;
    start_peer(&pods, PodSpec::new("peer").host_network())?;
    pods.run(PodSpec::new("client"))?;

    for (port, expected) in [
        (8080, Dial::FirstAttempt),
        (8081, Dial::Retried),
        (8082, Dial::Failed),
    ] {
        let script = Dial::script("peer", NODE_IPV4, port);
        let output = pods.exec("client", &["sh", "-c", &script])?;
        assert_eq!(Dial::parse("peer", &output)?, expected, "{output}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_go_client_forgets_an_absent_daemon_and_resyncs() -> Result<()> {
    let lab = Lab::shared()?;
    let firewall = Firewall::new(lab)?;
    let mut daemon = Daemon::start(lab, SOCKET_ONLY)?;
    let pods = lab.namespace("resync")?;
    let run = |name| pods.run(PodSpec::new(name).label("app", "allowed"));
    let (stays, goes) = (run("stays")?, run("goes")?);
    let mut nftset = start_nftset(lab, &pods, &[])?;
    firewall.expect("a snapshot", &[&stays, &goes])?;

    daemon.kill()?;
    firewall.expect("a killed daemon", &[])?;
    let sandbox = pods.sandbox_id("goes")?;
    pods.delete("goes")?;
    let comes = run("comes")?;
    wait_until("the deleted pod's sandbox to stop", || {
        let tasks = lab.run(&["ctr", "--namespace=k8s.io", "tasks", "list"])?;
        Ok(!tasks.contains(&sandbox))
    })?;
    let daemon = Daemon::start(lab, SOCKET_ONLY)?;
    firewall.expect("a restart", &[&stays, &comes])?;

    daemon.signal(libc::SIGSTOP)?;
    firewall.expect("a hung daemon", &[])?;
    daemon.signal(libc::SIGCONT)?;
    firewall.expect("a daemon that woke up", &[&stays, &comes])?;

    let relabel = ["label", "--overwrite", "pod/stays", "app=other", "-n"];
    lab.kubectl(&[&relabel[..], &[&pods.name]].concat())?;
    firewall.expect("a changed label", &[&comes])?;

    assert!(nftset.stop()?.success());
    assert_eq!(firewall.sets(&["pods4", "pods6"])?, Ips::new());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_kube_network_policies_judges_a_hook_rightly_only_with_the_socket() -> Result<()> {
    let enforcer = go::example("networkpolicy")?;
    let lab = Lab::start(Options {
        guest: Engine::KubeNetworkPolicies.lab_options().guest,
        ..Options::default()
    })?;
    let _daemon = Daemon::start(&lab, SOCKET_ONLY)?;
    let pods = lab.namespace("policy")?;
    let peer = start_peer(&pods, PodSpec::new("peer").label("app", "peer"))?.ips();

    // The peer's port 8080 is for friends and 8081 for anybody. A confined pod may dial nothing.
    let app = |name| json!({"matchLabels": {"app": name}});
    let policies = json!({
        "peer": {"podSelector": app("peer"), "ingress": [
            {"ports": [{"port": 8080}], "from": [{"podSelector": app("friend")}]},
            {"ports": [{"port": 8081}]},
        ]},
        "confined": {"podSelector": app("confined"), "policyTypes": ["Egress"]},
    });
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{}", pods.name);
    for name in ["peer", "confined"] {
        let policy = json!({"metadata": {"name": name}, "spec": policies[name]});
        lab.api()
            .create(&format!("{path}/networkpolicies"), &policy)?;
    }

    let hooks_with = |source: &str, flags: &[&str]| {
        let mut enforcer = lab.spawn(&enforcer, |command| command.args(flags))?;
        // The library binds its queue after it has written its rules.
        wait_until("the policies to be enforced", || {
            let queues = lab.read_file("/proc/net/netfilter/nfnetlink_queue")?;
            Ok(!enforcer.is_running() || !queues.is_empty())
        })?;
        ensure!(enforcer.is_running(), "{}", enforcer.log());

        let dials = [("friend", 8080), ("stranger", 8080), ("confined", 8081)];
        for (app, port) in dials {
            let hook = format!("{} >/proc/1/fd/1", dial(&peer[0], port, 10));
            let pod = PodSpec::new(&format!("{app}-{source}")).label("app", app);
            pods.create(pod.post_start(&hook))?;
        }
        let mut seen = Vec::new();
        for (app, _) in dials {
            let outcome = outcomes(&pods, &format!("{app}-{source}"), 1)?.concat();
            seen.push(format!("{app} {outcome}"));
        }
        // The policy itself is right: once status shows its IP, the friend gets through.
        let friend = format!("friend-{source}");
        pods.wait_first(&friend, "show its IP", Pod::has_ip)?;
        let later = pods.exec(&friend, &["sh", "-c", &dial(&peer[0], 8080, 60)])?;
        assert_eq!(later.trim(), "reached");

        ensure!(enforcer.stop()?.success(), "{}", enforcer.log());
        anyhow::Ok(seen)
    };
    assert_eq!(
        hooks_with("socket", &[])?,
        ["friend reached", "stranger blocked", "confined blocked"]
    );
    assert_eq!(
        hooks_with("status", &["-status-only"])?,
        ["friend blocked", "stranger blocked", "confined reached"]
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn grpcurl_needs_no_proto_file() -> Result<()> {
    let program = tools::conda("grpcurl", &["grpcurl=1.9.3"])?.join("bin/grpcurl");
    let lab = Lab::shared()?;
    let daemon = Daemon::start(lab, SOCKET_ONLY)?;
    let pods = lab.namespace("grpcurl")?;
    let pod = pods.run(PodSpec::new("web"))?;

    let target = format!("unix://{}", daemon.socket());
    let grpcurl = |args: &[&str]| tools::run(lab.command(&program).arg("-plaintext").args(args));
    let service = "podipobserver.v1.Observer";
    let call = |method: &str, request: &Value| -> Result<Value> {
        let method = format!("{service}/{method}");
        let answer = grpcurl(&["-d", &request.to_string(), &target, &method])?;
        Ok(serde_json::from_str(&answer)?)
    };

    assert!(grpcurl(&[&target, "list"])?.lines().any(|it| it == service));
    let methods = [
        "Acknowledge",
        "Explain",
        "List",
        "Lookup",
        "Status",
        "Watch",
    ]
    .map(|it| format!("{service}.{it}\n"));
    assert_eq!(grpcurl(&[&target, "list", service])?, methods.concat());
    assert_eq!(call("Status", &json!({}))?["ready"], true);

    let found = call("Lookup", &json!({"ip": pod.ips()[1], "wait": "30s"}))?;
    assert_eq!(found["record"]["uid"], pod.uid());
    let ours = json!({"namespaces": [pods.name]});
    assert_eq!(call("List", &ours)?["records"][0]["ips"], json!(pod.ips()));
    for (ip, code) in [("192.0.2.1", "NotFound"), ("web", "InvalidArgument")] {
        let error = call("Lookup", &json!({"ip": ip})).expect_err(ip);
        assert!(error.to_string().contains(code), "{error}");
    }

    let watch = lab.spawn(&program, |command| {
        let method = format!("{service}/Watch");
        command.args(["-plaintext", "-d", &ours.to_string(), &target, &method])
    })?;
    wait_until("the end of the snapshot", || {
        Ok(watch.log().contains("\"synced\""))
    })?;
    assert!(watch.log().contains(pod.uid()));
    Ok(())
}

/// Listens on ports 8080 and 8081.
pub fn start_peer(pods: &Namespace, spec: PodSpec) -> Result<Pod> {
    let script = "httpd -p 8080 && httpd -p 8081 && echo listening; exec sleep 3600";
    let peer = pods.run(spec.command(&["sh", "-c", script]))?;
    wait_until("the peer to listen", || {
        Ok(pods.log(peer.name())?.contains("listening"))
    })?;
    Ok(peer)
}

/// A script that connects once and prints "reached" or "blocked".
fn dial(ip: &str, port: u16, seconds: u32) -> String {
    format!("(nc -w {seconds} {ip} {port} -e true && echo reached || echo blocked)")
}

/// Waits until a pod has logged the outcomes of `count` dials.
fn outcomes(pods: &Namespace, name: &str, count: usize) -> Result<Vec<String>> {
    wait_for(&format!("pod {name} to dial"), || {
        let mut lines: Vec<_> = pods.log(name)?.lines().map(String::from).collect();
        lines.retain(|line| line == "reached" || line == "blocked");
        Ok((lines.len() >= count).then_some(lines))
    })
}

fn ips_of(pods: &[&Pod]) -> Ips {
    pods.iter().flat_map(|pod| pod.ips()).collect()
}

pub fn start_nftset<'a>(lab: &'a Lab, pods: &Namespace, flags: &[&str]) -> Result<Process<'a>> {
    let nftset = lab.spawn(go::example("nftset")?, |command| {
        command.args(["-table", TABLE, "-selector", "app=allowed"]);
        command.args(["-namespace", &pods.name]).args(flags)
    })?;
    wait_until("nftset to be in step", || {
        Ok(nftset.log().contains("in step with"))
    })?;
    Ok(nftset)
}

/// The test's nftables table on the node, which goes on drop.
pub struct Firewall<'a> {
    lab: &'a Lab,
    nftables: tools::Unpacked,
}

impl<'a> Firewall<'a> {
    pub fn new(lab: &'a Lab) -> Result<Self> {
        let nftables = tools::debian_with_dependencies("nftables", &["nftables"])?;
        Ok(Self { lab, nftables })
    }

    pub fn nft(&self, script: &str) -> Result<String> {
        let mut nft = self.nftables.command("nft")?;
        self.lab
            .netns()
            .run(|| tools::run(nft.args(["--json", script])))
    }

    pub fn sets(&self, names: &[&str]) -> Result<Ips> {
        let mut ips = Ips::new();
        for name in names {
            let listed = self.nft(&format!("list set inet {TABLE} {name}"))?;
            let listed: Value = serde_json::from_str(&listed)?;
            let elements = listed["nftables"][1]["set"]["elem"].clone();
            ips.extend(serde_json::from_value::<Option<Ips>>(elements)?.unwrap_or_default());
        }
        Ok(ips)
    }

    /// Waits until nftset's sets hold exactly the IPs of `pods`.
    fn expect(&self, after: &str, pods: &[&Pod]) -> Result<()> {
        wait_until(&format!("{:?} after {after}", ips_of(pods)), || {
            let found = self.sets(&["pods4", "pods6"])?;
            ensure!(found == ips_of(pods), "the sets hold {found:?}");
            Ok(true)
        })
    }

    /// Adds each pod's IP to `status4` as a watch shows it. One nft serves them all, so that
    /// starting programs on a busy node does not count against kubelet.
    fn feed_from_status(&self, pods: &Namespace, names: &[String]) -> Result<()> {
        let mut nft = self.nftables.command("nft")?;
        nft.arg("--interactive");
        nft.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut nft = self.lab.netns().run(|| Ok(nft.spawn()?))?;
        let mut input = nft.stdin.take().context("no pipe to nft")?;

        let (mut waiting, start) = (Vec::from_iter(names), Instant::now());
        while !waiting.is_empty() {
            ensure!(start.elapsed() < patience(), "no IP for {waiting:?}");
            for name in std::mem::take(&mut waiting) {
                match pods.first(name, Pod::has_ip).map(|seen| seen.pod.ips()) {
                    Some(ips) => {
                        writeln!(input, "add element inet {TABLE} status4 {{ {} }}", ips[0])?
                    }
                    None => waiting.push(name),
                }
            }
            thread::sleep(Duration::from_millis(2));
        }
        drop(input);
        nft.wait()?;
        Ok(())
    }
}

impl Drop for Firewall<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.nft(&format!("delete table inet {TABLE}")) {
            eprintln!("cannot remove the test's firewall: {error:#}");
        }
    }
}
