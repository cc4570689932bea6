//! The promises, checked against the world's truth. This file has those that hold at every moment.

mod annotations;
mod calm;
mod engine;
mod exemptions;
mod freshness;
mod gate;
mod keeping;
mod renewal;
mod settled;
mod starts;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use serde_json::Value;

pub use self::{
    exemptions::{Count, Exemption, Exemptions},
    starts::Said,
};
use crate::{
    history::{Family, Feature, Quirk, Trait},
    situation::Situation,
    world::{
        World,
        pod_object::{IP_KEYS, PodObject, RECEIPT_IPS, ip_list},
    },
};

/// Until the watch catches up, a write that conflicts can only be tried again.
const RETRIES_BEHIND_A_SLOW_WATCH: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoWrongIp,
    NoIpTakenAway,
    EarlyIpStays,
    ClaimsLapse,
    KeepRuleIsNotBlamed,
    NewIpIsNotReady,
    NoFightWithKubelet,
    SomePodsAreLeftAlone,
    OnlyTheStatusIsWritten,
    TrueAnnotationsStay,
    OneClaim,
    OneOwnerPerIp,
    RemovalsMatch,
    EndedStaysEnded,
    SocketSettles,
    HostInterfaceSettles,
    StatusSettles,
    ReceiptSettles,
    PrimaryFamilyComesFirst,
    EarlyOnTheSocket,
    EarlyInTheStatus,
    OneWriteForTheUsualPod,
    WritesAreBounded,
    WritesStop,
    ChurnCausesNoLists,
    GateHolds,
    GateHoldsBriefly,
    GateAnswersOnce,
    GateDialsLast,
    PeersRefuseNobody,
    OnlyAStrictGateRefuses,
    StrictPodStartsWithItsIp,
    InForceMeansPoliced,
    PolicedMeansReleased,
    VerdictIsTrue,
    CauseIsTrue,
    OneQuestionAtATime,
    ComesToRest,
    NoPanic,
}

#[derive(Debug)]
pub struct Breach {
    pub promise: Promise,
    pub how: String,
}

pub type Check = Result<(), Breach>;

macro_rules! promise {
    ($promise:ident, $is_kept:expr, $($how:tt)*) => {
        let is_kept: bool = $is_kept;
        if !is_kept {
            let (promise, how) = ($crate::oracle::Promise::$promise, format!($($how)*));
            return Err($crate::oracle::Breach { promise, how });
        }
    };
}
pub(crate) use promise;

/// What a subscriber is told about a sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Told {
    pub sandbox: usize,
    pub pod_name: String,
    pub pod_uid: String,
    pub ips: Vec<IpAddr>,
    pub primary: Family,
    pub is_confirmed: bool,
    pub has_labels: bool,
    pub host_interface: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question {
    Read(usize),
    HostLink(usize),
    Search,
    List,
    Inspect(usize),
    App(usize),
    Engine,
    Policies(usize),
    /// By the first pod that had the name.
    Write(usize),
}

pub struct Oracle {
    daemon: Session,
    tallies: Vec<Tally>,
    /// The world has settled, so there is nothing left to write.
    pub forbids_writes: bool,
    pub lists: u32,
    pub exemptions: Exemptions,
}

/// What goes with a daemon when it dies.
#[derive(Default)]
struct Session {
    started_at: Duration,
    socket: BTreeMap<usize, Told>,
    heard_del: Vec<usize>,
    open_questions: Vec<Question>,
    /// What the dataplane has put in force.
    applied: Vec<Told>,
    /// Those that the gate has yet to answer, by sandbox.
    calls: BTreeMap<usize, gate::Call>,
    /// Since when each sandbox has waited for its peers.
    awaiting_peers: BTreeMap<usize, Duration>,
    readings: engine::Readings,
    /// Until when its watch has been behind.
    watch_lags_until: Duration,
    is_watching: bool,
    judged: Vec<usize>,
}

#[derive(Clone, Default)]
struct Tally {
    writes: u32,
    /// Writes that failed through no fault of the daemon's.
    failures: u32,
    /// A write was planned before kubelet's first, and refused because that came in between.
    has_crossed_kubelets_first_write: bool,
    undid_kubelet: u32,
    /// Those that were applied after the world had settled.
    writes_since_settling: u32,
    was_in_status: Vec<IpAddr>,
    kubelet_sent: Vec<IpAddr>,
    /// Writes of kubelet's that the keep rule changed, besides its first status and its announcements.
    overruled: u32,
    /// One came after the end of the pod's sandbox, so its IP had to be taken back.
    was_overruled_in_vain: bool,
    /// Those in a row, since the daemon's last write, that it changed for the worse.
    untrue_keeps: u32,
    /// The last write of kubelet's was changed for the worse.
    was_untrue: bool,
    renewal: renewal::Renewal,
}

impl Oracle {
    pub fn new(world: &World) -> Self {
        Self {
            daemon: Session::default(),
            tallies: vec![Tally::default(); world.pods.len()],
            forbids_writes: false,
            lists: 0,
            exemptions: Exemptions::default(),
        }
    }

    pub fn daemon_started(&mut self, now: Duration) {
        self.daemon.started_at = now;
    }

    pub fn daemon_died(&mut self) {
        self.daemon = Session::default();
    }

    pub fn upserted(&mut self, world: &World, told: Told) -> Check {
        let sandbox = told.sandbox;
        let it = &world.sandboxes[sandbox];
        let is_its_pod =
            told.pod_name == world.pods[it.pod].name && told.pod_uid == format!("u{}", it.pod);
        let were_given = told.ips.iter().all(|ip| it.given.contains(ip));
        promise!(
            NoWrongIp,
            is_its_pod && were_given && !told.ips.is_empty(),
            "the socket says {told:?}, but s{sandbox} of p{} was given {:?}",
            it.pod,
            it.given
        );
        promise!(
            EndedStaysEnded,
            !self.daemon.heard_del.contains(&sandbox),
            "s{sandbox} is back after its DEL"
        );
        for other in self.daemon.socket.values().filter(|o| o.sandbox != sandbox) {
            promise!(
                OneOwnerPerIp,
                !other.ips.iter().any(|ip| told.ips.contains(ip)),
                "s{sandbox} gets {:?} while s{} has {:?}",
                told.ips,
                other.sandbox,
                other.ips
            );
        }
        let before = self
            .daemon
            .socket
            .get(&sandbox)
            .map_or(&[][..], |it| &it.ips);
        for &ip in told.ips.iter().filter(|ip| !before.contains(ip)) {
            self.is_fresh(world, sandbox, ip)?;
        }
        let kept = told.ips.clone();
        match self.daemon.socket.insert(sandbox, told) {
            Some(before) => keeps_confirmed_ips(world, &before, &kept),
            None => Ok(()),
        }
    }

    pub fn removed(&mut self, world: &World, told: &Told) -> Check {
        let last = self.daemon.socket.remove(&told.sandbox);
        promise!(
            RemovalsMatch,
            last.as_ref() == Some(told),
            "{told:?} is removed, but the last upsert was {last:?}"
        );
        keeps_confirmed_ips(world, told, &[])
    }

    /// The daemon has been told of the DEL, and has done what it does about that.
    pub fn heard_del(&mut self, sandbox: usize) -> Check {
        self.daemon.heard_del.push(sandbox);
        promise!(
            EndedStaysEnded,
            !self.daemon.socket.contains_key(&sandbox),
            "s{sandbox} keeps its record after its DEL"
        );
        Ok(())
    }

    pub fn asked(&mut self, question: Question) -> Check {
        promise!(
            OneQuestionAtATime,
            !self.daemon.open_questions.contains(&question),
            "{question:?} is asked while it is open"
        );
        self.daemon.open_questions.push(question);
        self.lists += u32::from(question == Question::List);
        Ok(())
    }

    pub fn answered(&mut self, question: Question) {
        self.daemon.open_questions.retain(|&open| open != question);
    }

    pub fn write_sent(&mut self, world: &World, pod: usize, patch: &Value) -> Check {
        promise!(
            SomePodsAreLeftAlone,
            world.is_published(),
            "p{pod} is written under --publish none"
        );
        self.patch_is_fresh(world, pod, patch)?;
        promise!(
            WritesStop,
            !self.forbids_writes
                || world.meddling(pod).is_some()
                || self.awaits_its_set_up(world, pod)
                || self.may_show_lost_ip(world, pod),
            "p{pod} is written though all has settled"
        );
        let tally = &mut self.tallies[pod];
        tally.writes += 1;
        promise!(
            WritesAreBounded,
            tally.writes <= world.pods[pod].changes + tally.failures + RETRIES_BEHIND_A_SLOW_WATCH,
            "p{pod} gets write {}, more than things have happened to it",
            tally.writes
        );
        Ok(())
    }

    pub fn crossed_kubelets_first_write(&mut self, pod: usize) {
        self.tallies[pod].has_crossed_kubelets_first_write = true;
    }

    pub fn write_failed(&mut self, now: Duration, pod: usize) {
        self.tallies[pod].renewal.write_failed(now);
        self.tallies[pod].failures += 1;
    }

    pub fn patched(&mut self, world: &mut World, pod: usize, before: &PodObject) -> Check {
        let after = &world.pods[pod].object.clone().expect("it was patched");
        keeping::is_not_ready_too_soon(world, pod, after)?;
        promise!(
            OneClaim,
            after.count_claims() <= 1,
            "p{pod} gets a second claim"
        );
        self.patch_minds_annotations(world, pod, before, after)?;
        world.note(
            Situation::ReadyPodGetsNewIp,
            before.is_ready() && !after.is_ready(),
        );
        self.tallies[pod].untrue_keeps = 0;
        self.tallies[pod].renewal.daemon_wrote(before, after);
        let (old, new) = (before.ips(), after.ips());
        let sandboxes = || world.sandboxes_of(pod).map(|s| &world.sandboxes[s]);
        let times_given = |ip| {
            sandboxes()
                .flat_map(|s| &s.given)
                .filter(|&&g| g == ip)
                .count()
        };

        let mut added: Vec<_> = new.iter().copied().filter(|ip| !old.contains(ip)).collect();
        let mut rewritten = Vec::new();
        for key in IP_KEYS {
            if before.annotation(key) != after.annotation(key) {
                rewritten.extend(after.ips_in(key));
            }
        }
        added.extend(
            rewritten
                .iter()
                .filter(|ip| !before.ips_in(RECEIPT_IPS).contains(ip))
                .filter(|ip| !before.claimed_ips().contains(ip)),
        );
        for &ip in added.iter().chain(&rewritten) {
            promise!(
                NoWrongIp,
                times_given(ip) > 0,
                "{ip} is written to p{pod}, which never had it"
            );
        }

        let host_ips = &after.0["status"]["hostIPs"];
        promise!(
            NoWrongIp,
            host_ips.is_null()
                || [world.node_ips(false), world.host_ips()]
                    .iter()
                    .any(|it| *host_ips == ip_list(it)),
            "p{pod} is given the host IPs {host_ips}"
        );
        let is_set_up = |ip| {
            sandboxes().any(|it| (it.was_set_up || it.has_called_gate) && it.given.contains(ip))
        };
        promise!(
            SomePodsAreLeftAlone,
            added.iter().all(is_set_up) || !world.history.has(Feature::WritesAfterSetUp),
            "{added:?} are written to p{pod} before the set-up has ended"
        );
        let traits = &world.history.pods[pod].traits;
        promise!(
            SomePodsAreLeftAlone,
            added.is_empty() || !traits.contains(&Trait::OptedOut) || world.has_strict_gate(),
            "p{pod} is published, though it opted out from the start"
        );
        let may_change = before.is_live() && !traits.contains(&Trait::HostNetwork);
        promise!(
            SomePodsAreLeftAlone,
            old == new || may_change,
            "the status of p{pod} is changed, though it is finished or on the host's network"
        );

        for sandbox in world.sandboxes_of(pod) {
            for ip in world.ips_of(sandbox) {
                // A daemon that saw the IP go cannot know that it is about to be back.
                let it = &world.sandboxes[sandbox];
                // Nor can it tell a moved IP from a lost one if IPAM has given it to another sandbox too.
                let is_shared = (world.sandboxes.iter()).any(|other| {
                    other.pod != pod
                        && other.given.contains(&ip)
                        && (other.plan.has(Quirk::GetsLostLease)
                            || it.plan.has(Quirk::GetsLostLease))
                });
                let was_seen_to_go = times_given(ip) > 1
                    || it.was_moved_out_before_pause
                    || (it.was_moved_out && is_shared);
                let is_taken = old.contains(&ip) && !new.contains(&ip);
                promise!(
                    NoIpTakenAway,
                    self.exemptions
                        .excuse(Exemption::IpWasSeenToGo, is_taken && was_seen_to_go)
                        || !is_taken,
                    "{ip} is taken from the status of p{pod}, while s{sandbox} has it"
                );
            }
        }

        // One write may cross kubelet's on the way. A second is an answer to it.
        let (kubelet, tally) = (&world.pods[pod].status, &mut self.tallies[pod]);
        let is_current = (kubelet.sandbox.map(|s| &world.sandboxes[s]))
            .is_some_and(|it| it.is_ready && !it.got_del);
        tally.undid_kubelet += u32::from(is_current && old == kubelet.ips && new != old);
        promise!(
            NoFightWithKubelet,
            tally.undid_kubelet as usize <= sandboxes().count(),
            "what kubelet knows of the ready sandbox of p{pod} is undone again"
        );
        tally.was_in_status.extend(new);
        Ok(())
    }
}

/// A ready sandbox loses a confirmed IP only to another that was given it too.
fn keeps_confirmed_ips(world: &World, before: &Told, kept: &[IpAddr]) -> Check {
    let sandbox = before.sandbox;
    if !before.is_confirmed || !world.sandboxes[sandbox].is_ready {
        return Ok(());
    }
    for ip in before.ips.iter().filter(|ip| !kept.contains(ip)) {
        let claims = world
            .sandboxes
            .iter()
            .flat_map(|s| &s.given)
            .filter(|&g| g == ip);
        promise!(
            NoIpTakenAway,
            claims.count() > 1 || !world.ips_of(sandbox).contains(ip),
            "{ip} is taken from the record of s{sandbox}, which is ready and has it"
        );
    }
    Ok(())
}
