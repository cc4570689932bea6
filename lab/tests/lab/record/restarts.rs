//! Pods take turns on a few IPs while the daemon is replaced. The logs alone must then tell what the
//! test and the IPAM plugin have noted themselves.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::{
    Daemon, Lab, Namespace, Options, Pod, PodSpec, Process, churn::ledger, parse_time, wait_until,
};
use serde_json::Value;

use super::manual::Manual;

const PODS: usize = 500;
const AT_ONCE: usize = 12;
/// What the manual says a killed daemon may leave unwritten.
const UNWRITTEN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Usual,
    /// It has too many labels for the subscriber, so its hold times out.
    Unacknowledged,
    /// It starts while no daemon runs, and the next one finds it.
    Found,
    /// It starts and ends while no daemon runs.
    Hidden,
}

#[derive(Debug)]
struct Life {
    kind: Kind,
    uid: String,
    created_at: SystemTime,
    /// It was running just before, and was deleted just after.
    running_at: Option<SystemTime>,
}

struct Run<'a> {
    lab: &'a Lab,
    pods: Namespace<'a>,
    daemon: Daemon<'a>,
    subscriber: Process<'a>,
    lives: BTreeMap<String, Life>,
    logs: String,
    outages: Vec<Range<SystemTime>>,
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_logs_alone_tell_each_ips_owner_and_each_missed_gate() -> Result<()> {
    let lab = Lab::start(Options {
        audit: false,
        ..Options::default()
    })?;
    let _cni = ledger::keep(&lab)?;
    let (daemon, subscriber) = start_daemon(&lab, "text")?;
    let mut run = Run {
        lab: &lab,
        pods: lab.namespace("record")?,
        daemon,
        subscriber,
        lives: BTreeMap::new(),
        logs: String::new(),
        outages: Vec::new(),
    };
    let restarts = [
        (libc::SIGKILL, "json"),
        (libc::SIGTERM, "text"),
        (libc::SIGKILL, "json"),
    ];
    for (quarter, (signal, log_format)) in (1..).zip(restarts) {
        run.churn_until(PODS * quarter / 4)?;
        run.replace_daemon(signal, log_format)?;
    }
    run.churn_until(PODS)?;
    run.delete_down_to(0)?;
    run.pods.empty()?;
    wait_until("the last ends", || {
        Ok(run.daemon.records(&run.pods.name)?.is_empty())
    })?;
    run.daemon.stop()?;
    run.logs += &run.daemon.log();

    let manual = Manual::gather(&lab, &run.logs)?;
    run.judge_owners(&manual)?;
    run.judge_gates(&manual)
}

fn start_daemon<'a>(lab: &'a Lab, log_format: &str) -> Result<(Daemon<'a>, Process<'a>)> {
    let gate = ["--gate=on", "--gate-subscribers=fw", "--gate-timeout=20s"];
    let daemon = Daemon::start(lab, &[&gate[..], &["--log-format", log_format]].concat())?;
    daemon.wait_gate("holding")?;
    let subscriber = daemon.acknowledging("fw")?;
    Ok((daemon, subscriber))
}

impl Run<'_> {
    fn create(&mut self, kind: Kind) -> Result<String> {
        let name = format!("pod-{}", self.lives.len());
        let labels = if kind == Kind::Unacknowledged { 300 } else { 0 };
        let label = |spec: PodSpec, n| spec.label(&format!("label-{n}"), "x");
        let created_at = SystemTime::now();
        let pod = self
            .pods
            .create((0..labels).fold(PodSpec::new(&name), label))?;
        let life = Life {
            kind,
            uid: pod.uid().into(),
            created_at,
            running_at: None,
        };
        self.lives.insert(name.clone(), life);
        Ok(name)
    }

    fn churn_until(&mut self, count: usize) -> Result<()> {
        while self.lives.len() < count {
            self.delete_down_to(AT_ONCE - 1)?;
            self.create(match self.lives.len() % 25 {
                7 => Kind::Unacknowledged,
                _ => Kind::Usual,
            })?;
        }
        Ok(())
    }

    /// Deletes pods that run until so many are left.
    fn delete_down_to(&mut self, count: usize) -> Result<()> {
        wait_until("pods to run", || {
            let mut left =
                Vec::from_iter(self.lives.iter_mut().filter(|it| it.1.running_at.is_none()));
            while left.len() > count {
                let is_running = |name| self.pods.get(name).is_ok_and(|it| it.is_running());
                let Some(index) = left.iter().position(|(name, _)| is_running(name)) else {
                    return Ok(false);
                };
                let (name, life) = left.remove(index);
                life.running_at = Some(SystemTime::now());
                self.pods.delete(name)?;
            }
            Ok(true)
        })
    }

    fn replace_daemon(&mut self, signal: i32, log_format: &str) -> Result<()> {
        let began_at = SystemTime::now();
        self.daemon.signal(signal)?;
        self.daemon.wait()?;
        self.logs += &self.daemon.log();

        let hidden = self.create(Kind::Hidden)?;
        self.delete_down_to(0)?;
        let results = ["-rqsF", &format!("\"{hidden}\""), "/var/lib/cni/results"];
        wait_until("its sandbox to go", || {
            Ok(!self.lab.command("grep").args(results).status()?.success())
        })?;
        let found = self.create(Kind::Found)?;
        self.pods.wait_latest(&found, "run", Pod::is_running)?;

        (self.daemon, self.subscriber) = start_daemon(self.lab, log_format)?;
        wait_until("the daemon to watch", || {
            Ok(self.daemon.log().contains(r#""event":"watching""#))
        })?;
        self.outages.push(began_at..SystemTime::now());
        Ok(())
    }

    fn overlaps_outage(&self, from: SystemTime, until: SystemTime) -> bool {
        (self.outages.iter()).any(|it| from < it.end && it.start < until)
    }

    fn judge_owners(&self, manual: &Manual) -> Result<()> {
        let leases = ledger::read(self.lab)?;
        let gaps = manual.gaps()?;
        let reasons = Vec::from_iter(gaps.iter().map(|it| &it["why"]));
        ensure!(reasons == ["no daemon"; 4], "{gaps:?}");
        let is_in_gap = |at| {
            let time = |value| parse_time(value).ok();
            (gaps.iter()).any(|it| time(&it["from"]) <= Some(at) && Some(at) <= time(&it["until"]))
        };

        let sandboxes = manual.read("sandboxes.jsonl")?;
        for sandbox in &sandboxes {
            let lease = leases.iter().find(|it| sandbox["sandboxId"] == *it.sandbox);
            let lease = lease.with_context(|| format!("no lease for {sandbox}"))?;
            let is_right =
                sandbox["name"] == *lease.pod && sandbox["ips"] == Value::from(&*lease.ips);
            ensure!(is_right, "{sandbox} has {lease:?}");
            let assigned_at = parse_time(&sandbox["assignedAt"]).ok();
            ensure!(
                assigned_at.is_none_or(|it| it > lease.asked_at),
                "{sandbox} has {lease:?}"
            );
        }

        let (mut seen, mut unsure, mut missing) = (0, 0, 0);
        for (name, life) in &self.lives {
            let lease = leases
                .iter()
                .rfind(|it| it.pod == *name)
                .context("no lease")?;
            let at = life.running_at.context("it never ran")?;
            let owners = manual.owners(&lease.ips[seen % lease.ips.len()], at)?;
            let (own, others): (Vec<_>, Vec<_>) =
                owners.iter().partition(|it| it["uid"] == *life.uid);
            let context = format!("{name}: {life:?}, {lease:?}, {owners:?}, {gaps:?}");
            ensure!(
                others.iter().all(|it| it["seen"] == false && is_in_gap(at)),
                "{context}"
            );
            ensure!(life.kind != Kind::Hidden || own.is_empty(), "{context}");
            match own[..] {
                [owner] if owner["seen"] == true => seen += 1,
                [_] => unsure += 1,
                _ => missing += 1,
            }
            let may_be_unseen = is_in_gap(at) && self.overlaps_outage(at, at + 2 * UNWRITTEN);
            ensure!(
                own.iter().any(|it| it["seen"] == true) || may_be_unseen,
                "{context}"
            );
        }
        tools::progress(format!(
            "owners: {seen} seen; within a gap, {unsure} marked as not seen and {missing} without a line"
        ));
        Ok(())
    }

    fn judge_gates(&self, manual: &Manual) -> Result<()> {
        let day = |it: &Life| {
            Ok(Timestamp::try_from(it.created_at)?
                .strftime("%F")
                .to_string())
        };
        let mut listed = Vec::new();
        for day in self
            .lives
            .values()
            .map(day)
            .collect::<Result<BTreeSet<_>>>()?
        {
            listed.extend(manual.unpoliced_on(&day)?);
        }
        let sandboxes = manual.read("sandboxes.jsonl")?;
        let mut counts = BTreeMap::<_, usize>::new();
        for (name, life) in &self.lives {
            let is_it = |it: &&Value| it["uid"] == *life.uid;
            let said = match listed.iter().rfind(is_it) {
                Some(line) => line["gate"].as_str().unwrap_or_default(),
                None if sandboxes.iter().any(|it| is_it(&it)) => "not listed",
                None => "no line",
            };
            let until = life.running_at.context("it never ran")? + UNWRITTEN;
            let truths: &[_] = match (life.kind, self.overlaps_outage(life.created_at, until)) {
                (Kind::Hidden, _) => &["no line"],
                (Kind::Found, _) => &["not-gated"],
                (Kind::Usual, false) => &["not listed"],
                (Kind::Unacknowledged, false) => &["timed-out"],
                // The daemon went away before, during or after its hold.
                (Kind::Usual, true) => &["not listed", "unseen", "not-gated", "no line"],
                (Kind::Unacknowledged, true) => &["timed-out", "unseen", "not-gated", "no line"],
            };
            ensure!(truths.contains(&said), "{name} is {said}: {life:?}");
            *counts
                .entry(format!("{:?}: {said}", life.kind))
                .or_default() += 1;
        }
        tools::progress(format!("gates: {counts:?}"));
        Ok(())
    }
}
