use anyhow::{Context, Result, bail};
use lab::{Daemon, DaemonSpec, Lab, PodSpec, Process, ScriptedCni, Step, wait_until};
use serde_json::{Value, json};
use tools::progress;

const HIDE_BTF: &str = r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#;

struct Setup {
    args: &'static [&'static str],
    kernel_has_btf: bool,
    tier: &'static str,
    /// Who first tells of a new pod's address.
    source: &'static str,
}

/// They run side by side and watch the same pods. Only the first one publishes.
const SETUPS: [Setup; 5] = [
    Setup {
        args: &["--probes=fentry"],
        kernel_has_btf: true,
        tier: "fentry",
        source: "fentry",
    },
    Setup {
        args: &["--probes=kprobe"],
        kernel_has_btf: true,
        tier: "kprobe",
        source: "kprobe",
    },
    Setup {
        args: &["--probes=netlink"],
        kernel_has_btf: true,
        tier: "netlink",
        source: "netlink",
    },
    Setup {
        args: &["--btf=/run/vmlinux.btf"],
        kernel_has_btf: false,
        tier: "kprobe",
        source: "kprobe",
    },
    Setup {
        args: &[],
        kernel_has_btf: false,
        tier: "netlink",
        source: "cri",
    },
];

/// A preemptible kernel skips a probe now and then. That daemon may be late, so all try again.
pub fn every_tier_tells_the_same_story(lab: &Lab) -> Result<()> {
    for _ in 0..3 {
        if judge_stories(lab)? {
            return Ok(());
        }
        progress("the kernel skipped a probe");
    }
    bail!("the kernel skipped a probe in every try")
}

/// Returns whether every daemon got all its events.
fn judge_stories(lab: &Lab) -> Result<bool> {
    let cni = lab.scripted_cni()?;
    let pods = lab.namespace("conformance")?;
    let old = pods.run(PodSpec::new("old"))?;
    lab.run(&["cp", "/sys/kernel/btf/vmlinux", "/run/vmlinux.btf"])?;
    let mut observers = Vec::new();
    for (instance, setup) in (0..).zip(&SETUPS) {
        let daemon = setup.daemon(instance).start(lab)?;
        assert_eq!(daemon.metric("tier", &[("tier", setup.tier)])?, 1.0);
        observers.push((setup, daemon.watch()?, daemon));
    }

    cni.pause("hooked", Step::AfterAddress, "")?;
    let hooked = pods.create(PodSpec::new("hooked").held())?;
    let families = lab.options().families.pod_cidrs().len();
    let wait_early_line = |what: &str, wanted: &dyn Fn(&Value) -> bool| {
        let mut early = observers.iter().filter(|(setup, ..)| setup.source != "cri");
        early.try_for_each(|(_, watch, daemon)| {
            let has_come = || watch.lines().iter().any(|line| wanted(&line.json));
            wait_until(what, || Ok(has_come() || missed_a_probe(daemon)?))
        })
    };
    wait_early_line("the provisional IPs", &|line| {
        line["record"]["name"] == "hooked" && line["record"]["ips"][families - 1].is_string()
    })?;
    // The runtime cannot speak for the sandbox yet, so only the seal keeps this out of the story.
    let restore = seal_and_swap_address(&cni, "hooked")?;
    pods.run(PodSpec::new("host").host_network())?;
    wait_early_line("the removed address to go", &|line| {
        let has_ipv4 = line["record"]["ips"].to_string().contains('.');
        line["record"]["name"] == "hooked" && (line["type"] == "remove" || !has_ipv4)
    })?;
    cni.in_netns("hooked", Step::AfterAddress, &restore)?;
    cni.resume("hooked", Step::AfterAddress)?;

    let ips = pods.own_view("hooked")?.ips;
    let published = pods.wait_first("hooked", "show its IPs", |pod| pod.ips() == ips)?;
    assert_eq!(
        published.pod.phase(),
        "Pending",
        "kubelet is still waiting for the hook"
    );
    assert!(
        pods.daemon_writes("hooked")?
            .iter()
            .any(|write| write.code == 200)
    );
    let sandbox = pods.sandbox_id("hooked")?;

    let mut netns = String::new();
    for (_, watch, _) in &observers {
        let confirmed = watch.wait_line("the confirmation", |line| {
            line["record"]["name"] == "hooked" && line["record"]["state"] == "confirmed"
        })?;
        let record = &confirmed.json["record"];
        assert_eq!(
            [&record["uid"], &record["sandboxId"]],
            [hooked.uid(), &sandbox]
        );
        netns = format!(
            "--net={}",
            record["netnsPath"].as_str().context("no netns")?
        );
    }
    lab.run(&[
        "nsenter",
        &netns,
        "ip",
        "address",
        "add",
        "10.9.9.9/32",
        "dev",
        "eth0",
    ])?;
    pods.release("hooked")?;
    pods.empty()?;

    let mut are_all_whole = true;
    for (setup, watch, daemon) in &observers {
        for name in ["old", "hooked"] {
            watch.wait_line("the removal", |line| {
                line["type"] == "remove" && line["record"]["name"] == name
            })?;
        }
        if missed_a_probe(daemon)? {
            let told = story(watch, "hooked", &ips);
            let mut told_ips = told.iter().filter_map(|step| step[1].as_array()).flatten();
            assert!(told_ips.all(|it| ips.iter().any(|ip| it == ip)), "{told:?}");
            are_all_whole = false;
            continue;
        }
        let mut expected = vec![
            json!(["provisional", ips]),
            match &ips[1..] {
                [] => json!(["remove", ips]),
                ipv6 => json!(["provisional", ipv6]),
            },
            json!(["confirmed", ips]),
            json!(["remove", ips]),
        ];
        expected.drain(..2 * usize::from(setup.source == "cri"));
        assert_eq!(story(watch, "hooked", &ips), expected, "{:?}", setup.args);
        let old_story = [
            json!(["confirmed", old.ips()]),
            json!(["remove", old.ips()]),
        ];
        assert_eq!(
            story(watch, "old", &old.ips()),
            old_story,
            "{:?}",
            setup.args
        );
        assert_eq!(
            story(watch, "host", &[]),
            [] as [Value; 0],
            "{:?}",
            setup.args
        );
        let first = watch.wait_line("the pod", |line| line["record"]["name"] == "hooked")?;
        assert_eq!(
            first.json["record"]["source"], setup.source,
            "{:?}",
            setup.args
        );
        assert_eq!(
            daemon.metric("disagreements_total", &[])?,
            0.0,
            "{:?}",
            setup.args
        );
    }
    Ok(are_all_whole)
}

fn missed_a_probe(daemon: &Daemon) -> Result<bool> {
    Ok(daemon.metric("lost_events_total", &[("stage", "recursion")])? > 0.0)
}

/// Replaces a paused pod's IPv4 address from another mount namespace, as a container would.
/// Returns the script that puts it back.
fn seal_and_swap_address(cni: &ScriptedCni, pod: &str) -> Result<String> {
    let swap = |cidr: &str| format!("ip -4 address flush dev eth0; ip address add {cidr} dev eth0");
    let script = format!(
        "ip -4 -brief address show dev eth0; unshare --mount sh -ec '{}'",
        swap("10.9.9.8/32")
    );
    let shown = cni.in_netns(pod, Step::AfterAddress, &script)?;
    Ok(swap(shown.split_whitespace().nth(2).context("no address")?))
}

impl Setup {
    fn daemon(&self, instance: u16) -> DaemonSpec {
        let mut spec = DaemonSpec {
            instance,
            ..DaemonSpec::new(self.args)
        };
        if instance > 0 {
            spec.args.push("--publish=none".into());
        }
        if !self.kernel_has_btf {
            spec.wrapper = [
                "unshare",
                "--mount",
                "--propagation=slave",
                "sh",
                "-c",
                HIDE_BTF,
                "sh",
            ]
            .map(String::from)
            .into();
        }
        spec
    }
}

/// A pod's states and IPs in order, without repeats or the moment when it had only its first IP.
fn story(watch: &Process, name: &str, ips: &[String]) -> Vec<Value> {
    let lines = watch.lines().into_iter().map(|line| line.json);
    let mut story: Vec<_> = lines
        .filter(|line| line["record"]["name"] == name)
        .map(|line| {
            let step = if line["type"] == "remove" {
                &line["type"]
            } else {
                &line["record"]["state"]
            };
            json!([step, line["record"]["ips"]])
        })
        .collect();
    story.dedup();
    if ips.len() > 1 && story.first() == Some(&json!(["provisional", [ips[0]]])) {
        story.remove(0);
    }
    story
}
