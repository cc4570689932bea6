//! `cargo xtask churn`: pods come and go over a few IPs while the daemon is killed and the runtime
//! restarted at random, and nothing wrong may be said of any of them.

pub mod ledger;
mod soak;

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use tools::progress;

use crate::cluster::{
    Daemon, Feed, Lab, Namespace, Options, Pod, PodSpec, Record, Service, wait_until,
};

const AT_ONCE: usize = 10;

#[derive(clap::Args)]
pub struct Task {
    #[command(flatten)]
    arguments: Arguments,
    /// Soak for so long instead: one daemon, other faults, and a check that nothing grows
    #[arg(long, conflicts_with = "pods")]
    minutes: Option<u32>,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 500)]
    pub pods: usize,
    /// Picks the kinds of pod and the faults
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Hooked,
    /// Its sandbox is killed once it runs.
    Restarted,
    /// Its sandbox fails after CNI ADD, every time.
    Failing,
}

struct Churn<'a> {
    lab: &'a Lab,
    feed: Feed<'a>,
    daemon: Daemon<'a>,
    pods: Namespace<'a>,
    /// Every upsert of the daemons that have been killed.
    upserts: Vec<Record>,
}

pub fn run(Task { arguments, minutes }: &Task) -> Result<()> {
    let lab = Lab::start(Options {
        audit: false,
        ..Options::default()
    })?;
    match minutes {
        Some(minutes) => soak::run(&lab, arguments.seed, Duration::from_secs(60) * *minutes),
        None => on(&lab, arguments),
    }
}

pub fn on(lab: &Lab, &Arguments { pods: count, seed }: &Arguments) -> Result<()> {
    let _cni = ledger::keep(lab)?;
    let mut churn = Churn::new(lab, Daemon::start(lab, &[])?)?;
    let (mut kills, mut restarts) = (0, 0);
    let statements = churn.play(0..count, seed, |churn, number| {
        // However short the run, it has both faults.
        if roll(seed, number, "kill") < 15 || number == count / 2 {
            churn.replace_daemon()?;
            kills += 1;
        }
        if roll(seed, number, "restart") < 3 || number == count / 2 {
            lab.restart_service(Service::Containerd)?;
            restarts += 1;
        }
        if number % 50 == 49 {
            progress(format!("{} of {count} pods", number + 1));
        }
        Ok(())
    })?;
    println!(
        "{count} pods, {kills} daemon kills, {restarts} runtime restarts: \
         no wrong IP in {statements} upserts and pod versions, and no stale receipt"
    );
    Ok(())
}

/// From 0 to 99.
fn roll(seed: u64, pod: usize, purpose: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, pod, purpose)) % 100
}

impl<'a> Churn<'a> {
    fn new(lab: &'a Lab, daemon: Daemon<'a>) -> Result<Self> {
        Ok(Self {
            lab,
            feed: Feed(daemon.watch()?),
            daemon,
            pods: lab.namespace("churn")?,
            upserts: Vec::new(),
        })
    }

    fn into_daemon(self) -> Daemon<'a> {
        self.daemon
    }

    /// Takes these pods through their lives, calling `disturb` after each one's creation. Returns
    /// how many statements about them were checked.
    fn play(
        &mut self,
        numbers: Range<usize>,
        seed: u64,
        mut disturb: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<usize> {
        let mut live = VecDeque::new();
        for number in numbers.clone() {
            let kind = match roll(seed, number, "kind") {
                0..50 => Kind::Plain,
                50..80 => Kind::Hooked,
                80..90 => Kind::Restarted,
                _ => Kind::Failing,
            };
            live.push_back((self.create(number, kind)?, kind));
            disturb(self, number)?;
            while live.len() > AT_ONCE.min(numbers.end - 1 - number) {
                live.pop_front()
                    .map(|(name, kind)| self.judge_and_delete(&name, kind))
                    .transpose()?;
            }
        }
        self.pods.empty()?;
        wait_until("the socket to empty", || {
            Ok(self.daemon.records(&self.pods.name)?.is_empty())
        })?;
        self.judge_history()
    }

    fn create(&self, number: usize, kind: Kind) -> Result<String> {
        let spec = PodSpec::new(&format!("pod-{number}"));
        let spec = match kind {
            Kind::Plain | Kind::Restarted => spec,
            Kind::Hooked => spec.post_start("sleep 2"),
            Kind::Failing => spec.failing_sandbox(),
        };
        Ok(self.pods.create(spec)?.name().to_owned())
    }

    fn replace_daemon(&mut self) -> Result<()> {
        self.daemon.kill()?;
        self.feed.0.wait()?;
        self.collect_upserts()?;
        self.daemon = Daemon::start(self.lab, &[])?;
        self.feed = Feed(self.daemon.watch()?);
        Ok(())
    }

    fn collect_upserts(&mut self) -> Result<()> {
        self.feed.records()?;
        let all = self.feed.all("upsert").into_iter();
        self.upserts
            .extend(all.filter(|record| record["namespace"] == *self.pods.name));
        Ok(())
    }

    /// Waits until the socket, the status and any receipt agree with what the pod sees itself.
    fn judge_and_delete(&self, name: &str, kind: Kind) -> Result<()> {
        if kind == Kind::Restarted {
            self.pods.wait_latest(name, "run", Pod::is_running)?;
            wait_until("a sandbox to kill", || {
                self.pods.kill_sandbox(name).map(|()| true)
            })?;
        }
        wait_until(&format!("all to agree on pod {name}"), || {
            let pod = self.pods.get(name)?;
            let records = self
                .feed
                .records()?
                .into_iter()
                .filter(|record| record.is_of(&self.pods.name, name));
            let records: Vec<_> = records
                .map(|record| (record.sandbox().to_owned(), record.ips()))
                .collect();
            let own = match kind {
                Kind::Failing => None,
                _ => Some((self.pods.sandbox_id(name)?, self.pods.current_ips(name)?)),
            };
            let receipt = pod
                .receipt_sandbox()
                .map(|id| (id.to_owned(), pod.receipt()));
            let status = own.as_ref().map(|(_, ips)| ips.clone()).unwrap_or_default();
            ensure!(
                records == own.as_slice(),
                "it has {own:?}, and the socket says {records:?}"
            );
            ensure!(
                pod.ips() == status,
                "it has {own:?}, and its status says {:?}",
                pod.ips()
            );
            ensure!(
                receipt.is_none() || receipt == own,
                "it has {own:?}, and its receipt says {receipt:?}"
            );
            Ok(true)
        })?;
        self.pods.delete(name)
    }

    /// Checks all that was ever said, and returns how much that was.
    fn judge_history(&mut self) -> Result<usize> {
        self.collect_upserts()?;
        let leases = ledger::read(self.lab)?;
        let check = |name: &str, sandbox: &str, ips: Vec<String>| {
            let own =
                || (leases.iter()).filter(|it| it.pod == name && it.sandbox.starts_with(sandbox));
            let wrong = ips.iter().find(|ip| !own().any(|it| it.ips.contains(ip)));
            ensure!(
                wrong.is_none(),
                "pod {name} was given {wrong:?}, which sandbox {sandbox} never had"
            );
            Ok(())
        };
        let mut statements = self.upserts.len();
        for record in &self.upserts {
            check(
                record["name"].as_str().unwrap_or_default(),
                record.sandbox(),
                record.ips(),
            )?;
        }
        for name in self.pods.names() {
            for version in self.pods.history(&name) {
                check(&name, "", version.pod.ips())?;
                check(
                    &name,
                    version.pod.receipt_sandbox().unwrap_or_default(),
                    version.pod.receipt(),
                )?;
                statements += 1;
            }
        }
        Ok(statements)
    }
}
