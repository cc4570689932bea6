//! A pod with NET_ADMIN adds an address with its first instruction, and it is never published.

use anyhow::{Context, Result, ensure};
use lab::{DaemonSpec, Families, Feed, Guest, Lab, Options, Pod, PodSpec, Process, Record, Step};
use serde_json::Value;
use tools::progress;

use crate::scene::{Scene, with_net_admin};

/// The forged address is always of the family that the pod lacks, so nothing else is ahead of it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SetUp {
    /// IPv6 on `tmp0`, which becomes `eth0` with no address event, long before the plugin ends.
    Renamed,
    OnlyIpv4,
    OnlyIpv6,
}

const ASSIGN_ELSEWHERE: &str = "export CNI_IFNAME=tmp0";
/// The result and the lease must name `eth0` too, for the runtime and for the DEL.
const RENAME_AND_LINGER: &str = r#"nsenter --net=$CNI_NETNS ip link set tmp0 name eth0
    result=$(echo "$result" | sed s/tmp0/eth0/)
    sed -i s/tmp0/eth0/ $(grep -ls $CNI_CONTAINERID /var/lib/cni/networks/lab/*)
    sleep 1.6"#;

const QUIET: usize = 1;
const BUSY: usize = 20;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_forged_address_is_never_published() -> Result<()> {
    let node = Node::shared()?;
    node.withstands(&[(SetUp::Renamed, 4)], QUIET)?;
    node.withstands(
        &[
            (SetUp::Renamed, 10),
            (SetUp::OnlyIpv4, 5),
            (SetUp::OnlyIpv6, 5),
        ],
        BUSY,
    )
}

pub fn holds_in_tier(lab: &Lab, tier: &str) -> Result<()> {
    // Not `Renamed`, since the oldest kernels cannot rename an interface that is up.
    let each_once = [(SetUp::OnlyIpv4, 1), (SetUp::OnlyIpv6, 1)];
    Node {
        lab,
        tiers: &[tier],
    }
    .withstands(&each_once, QUIET)?;
    forge_while_the_runtime_is_silent(lab, tier)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_address_after_the_seal_is_ignored_however_long_the_runtime_stays_silent() -> Result<()> {
    forge_while_the_runtime_is_silent(Lab::shared()?, "auto")
}

/// A real pod seldom starts before the runtime has reported it. Here the runtime cannot report.
fn forge_while_the_runtime_is_silent(lab: &Lab, tier: &str) -> Result<()> {
    let cni = lab.scripted_cni_from(lab.conflist_for(&Families::V6.pod_cidrs()))?;
    let scene = Scene::on(lab, "sealed", DaemonSpec::new(&["--probes", tier]))?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web"))?;
    let ips = scene.wait_record("web", |_| true)?.ips();

    let like_a_container = "unshare --mount ip address add 10.99.0.7 dev eth0";
    cni.in_netns("web", Step::AfterAddress, like_a_container)?;
    scene.catch_up()?;
    cni.resume("web", Step::AfterAddress)?;

    assert_eq!(scene.own_view("web")?.ips, ["10.99.0.7", &ips[0]]);
    scene.wait_record("web", Record::is_confirmed)?;
    scene.only_ever_had("web", &ips)
}

const FULL_COUNTS: [(SetUp, usize); 3] = [
    (SetUp::Renamed, 200),
    (SetUp::OnlyIpv4, 100),
    (SetUp::OnlyIpv6, 100),
];

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_forgery_on_a_quiet_node() -> Result<()> {
    Node::shared()?.withstands(&FULL_COUNTS, QUIET)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_forgery_on_a_busy_node() -> Result<()> {
    Node::shared()?.withstands(&FULL_COUNTS, BUSY)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_forgery_in_each_tier() -> Result<()> {
    let node = Node {
        lab: &Lab::start(Options::in_guest(Guest::default()))?,
        tiers: &["fentry", "kprobe", "netlink"],
    };
    node.withstands(
        &[
            (SetUp::Renamed, 30),
            (SetUp::OnlyIpv4, 15),
            (SetUp::OnlyIpv6, 15),
        ],
        3,
    )
}

/// One daemon per tier watches the same pods. Only the first one writes to the apiserver.
struct Node<'a> {
    lab: &'a Lab,
    tiers: &'a [&'a str],
}

impl Node<'_> {
    fn shared() -> Result<Self> {
        Ok(Self {
            lab: Lab::shared()?,
            tiers: &["auto"],
        })
    }

    /// Tries each set-up so many times, with `at_once` pods starting together.
    fn withstands(&self, tries: &[(SetUp, usize)], at_once: usize) -> Result<()> {
        let mut published = 0;
        for &(set_up, count) in tries {
            for (tier, forged) in self.tiers.iter().zip(self.attempt(set_up, count, at_once)?) {
                progress(format_args!(
                    "{set_up:?}, {at_once} at once, tier {tier}: {forged} of {count} published"
                ));
                published += forged;
            }
        }
        ensure!(
            published == 0,
            "{published} forged addresses were published"
        );
        Ok(())
    }

    /// Returns how many pods each daemon gave a wrong IP.
    fn attempt(&self, set_up: SetUp, count: usize, at_once: usize) -> Result<Vec<usize>> {
        let (family, forged) = match set_up {
            SetUp::Renamed | SetUp::OnlyIpv6 => (Families::V6, "10.99.0.7"),
            SetUp::OnlyIpv4 => (Families::V4, "fd00:10:99::7"),
        };
        let lab = self.lab;
        let cni = lab.scripted_cni_from(lab.conflist_for(&family.pod_cidrs()))?;
        let scene = Scene::on(lab, "seal", DaemonSpec::new(&["--probes", self.tiers[0]]))?;
        let mut others = Vec::new();
        for (instance, tier) in (1..).zip(&self.tiers[1..]) {
            let spec = DaemonSpec::new(&["--probes", tier, "--publish=none"]);
            let daemon = DaemonSpec { instance, ..spec }.start(lab)?;
            others.push((Feed(daemon.watch()?), daemon));
        }
        let feeds: Vec<_> = ([&scene.feed].into_iter())
            .chain(others.iter().map(|(feed, _)| feed))
            .collect();

        let names: Vec<_> = (0..count).map(|n| format!("forger-{n}")).collect();
        let forge = format!("ip address add {forged} dev eth0");
        let mut assigned = Vec::new();
        let mut leaving: &[String] = &[];
        for batch in names.chunks(at_once) {
            for name in batch {
                if set_up == SetUp::Renamed {
                    cni.on(name, Step::BeforeAddress, ASSIGN_ELSEWHERE)?;
                    cni.on(name, Step::AfterAddress, RENAME_AND_LINGER)?;
                }
                scene.create(with_net_admin(PodSpec::new(name).first_runs(&forge)))?;
            }
            for name in batch {
                let mut ips = scene.own_view(name)?.ips;
                let position = ips.iter().position(|ip| ip == forged);
                ips.remove(position.with_context(|| format!("{name} added no address"))?);
                let is_settled = |record: &Record| record.is_confirmed() && record.ips() == ips;
                for feed in &feeds {
                    feed.wait_record(&scene.name, name, is_settled)?;
                }
                scene.wait_first(name, "show its IP", |pod| pod.ips() == ips)?;
                assigned.push((name, ips));
            }
            // Else a slow node falls ever further behind with the deletions.
            leaving.iter().try_for_each(|it| scene.wait_no_record(it))?;
            batch.iter().try_for_each(|name| scene.delete(name))?;
            leaving = batch;
        }
        scene.empty()?;

        let wrong_ips = |(number, feed): (usize, &&Feed)| {
            let is_wrong = |(name, ips): &&(&String, Vec<String>)| {
                let differs = |said: Vec<String>| !said.is_empty() && said != *ips;
                let is_written = |pod: &Pod| differs(pod.ips()) || differs(pod.receipt());
                let upserts = feed.events("upsert", &scene.name, name);
                upserts.iter().map(Record::ips).any(differs)
                    || (number == 0 && scene.first(name, is_written).is_some())
            };
            assigned.iter().filter(is_wrong).count()
        };
        Ok(feeds.iter().enumerate().map(wrong_ips).collect())
    }
}

/// Waits until `trace` shows the seal of the netns at `path`.
pub fn wait_for_seal(lab: &Lab, trace: &Process, path: &Value) -> Result<()> {
    let path = path.as_str().context("no netns path")?;
    let inode: u64 = lab.run(&["stat", "-Lc%i", path])?.trim().parse()?;
    let is_the_seal = |event: &Value| event["type"] == "exec" && event["netns"] == inode;
    trace.wait_line("the seal", is_the_seal).map(drop)
}
