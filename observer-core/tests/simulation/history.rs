//! The outline of one history. All that is unusual in it is an item of a list, so that it shrinks
//! by leaving items out. The details are drawn from its seeds while it plays.

use std::{fmt, time::Duration};

use fastrand::Rng;

use crate::agenda::{Dice, secs};

#[derive(Clone, Debug)]
pub struct History {
    pub seed: u64,
    pub tier: Tier,
    /// In the order in which the plugin assigns them.
    pub families: &'static [Family],
    pub features: Vec<Feature>,
    pub troubles: Vec<Trouble>,
    pub pods: Vec<PodPlan>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Probes,
    ProbesWithNetlinkForIpv6,
    NetlinkWithExecProbe,
    NoBpf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

/// How a healthy node may differ from another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// No pause program, and the network goes before the sandbox stops being ready.
    CriO,
    ReportsReleasedIps,
    Macvlan,
    KeepRule,
    /// As from Kubernetes 1.36.
    AnnouncesSandboxes,
    /// The cluster has Calico. With `AutoTargets` the daemon finds that out late.
    CalicoKeys,
    AutoTargets,
    AwsKey,
    /// `--publish none`, which outranks the other three.
    ObserveOnly,
    /// Some seconds in, and the daemon follows them.
    NodeIpsChange,
    WritesAfterSetUp,
    Ipv6IsPrimary,
    /// The node has two families and its pods one, or the other way round.
    OddHostIps,
    /// The gate is on, with a settle time and one subscriber.
    Gate,
    /// It matters only with `Gate`.
    StrictGate,
}

/// What is wrong with a node for as long as its pods are busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Slow(Source),
    Flaky(Source),
    TightWriteLimit,
    DaemonStartsAfter(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    KernelThread,
    Ring,
    Netlink,
    Runtime,
    Watch,
    Writes,
    Kubelet,
    Subscriber,
}

impl Source {
    pub const ALL: [Self; 8] = [
        Self::KernelThread,
        Self::Ring,
        Self::Netlink,
        Self::Runtime,
        Self::Watch,
        Self::Writes,
        Self::Kubelet,
        Self::Subscriber,
    ];
}

#[derive(Clone, Debug)]
pub struct PodPlan {
    pub seed: u64,
    pub created_after: Duration,
    pub traits: Vec<Trait>,
    pub sandboxes: Vec<SandboxPlan>,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trait {
    HasOtherAnnotations,
    /// Created once the pod before it is deleted, under the same name.
    ReusesName,
    HostNetwork,
    /// A static pod, which the apiserver knows only through a mirror pod.
    MirroredAfter(Duration),
    CopiedReceipt,
    OptedOut,
    OptsOutAfter(Duration),
    /// With a grace period that outlasts the history.
    TerminatesAfter(Duration),
}

#[derive(Clone, Debug)]
pub struct SandboxPlan {
    pub seed: u64,
    pub quirks: Vec<Quirk>,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Each step takes anything from no time to seconds.
    Erratic,
    ChainOfPlugins,
    AssignsThenRenames,
    TemporaryAddress,
    FlushedMidChain,
    LosesOneFamily,
    FailsDad,
    GetsLostLease,
    VethRenamed,
    VethDeleted,
    /// As gVisor does.
    MovesAddressesOut,
    HelperExecsTooSoon,
    InitContainer,
    LongHook,
    EndlessHook,
    AddsAddresses,
    RemovesAddresses,
    NestsNamespaces,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Stays,
    FailsSetUp,
    StuckInSetUp,
    Dies,
    /// Dies, and its app is still draining when the history ends.
    Drains,
    JobFinishes,
    PodDeleted,
    PodForceDeleted,
}

/// Tied to a step of a pod's life, since a fault at a random time would rarely hit a set-up.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub outage: Outage,
    pub after_step: u32,
    pub delay: Duration,
    pub lasts: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    DaemonDown,
    DaemonFrozen,
    RuntimeDown,
    KubeletDown,
    ApiserverDown,
    RingFull,
    NetlinkFull,
    /// The daemon goes down, and every running sandbox dies.
    Reboot,
}

impl History {
    pub fn draw(seed: u64) -> Self {
        use {Family::*, Feature::*, Tier::*};
        let dice = &mut Rng::with_seed(seed);
        let is_calm = dice.one_in(5);
        let features = [
            (CriO, 3),
            (ReportsReleasedIps, 2),
            (Macvlan, 5),
            (KeepRule, 2),
            (AnnouncesSandboxes, 2),
            (CalicoKeys, 3),
            (AutoTargets, 3),
            (AwsKey, 6),
            (ObserveOnly, 20),
            (NodeIpsChange, 8),
            (WritesAfterSetUp, 10),
            (Ipv6IsPrimary, 3),
            (OddHostIps, 6),
            (Gate, 3),
            (StrictGate, 2),
        ];
        let mut troubles = Vec::new();
        if !is_calm {
            let late = Trouble::DaemonStartsAfter(dice.between(secs(1), secs(15)));
            troubles = some_of(dice, [(Trouble::TightWriteLimit, 8), (late, 8)]);
            troubles.extend(some_of(dice, Source::ALL.map(|s| (Trouble::Slow(s), 3))));
            troubles.extend(some_of(dice, Source::ALL.map(|s| (Trouble::Flaky(s), 7))));
        }
        Self {
            seed,
            tier: dice.pick(&[
                Probes,
                Probes,
                ProbesWithNetlinkForIpv6,
                NetlinkWithExecProbe,
                NetlinkWithExecProbe,
                NoBpf,
            ]),
            families: dice.pick(&[&[V4][..], &[V6], &[V4, V6], &[V6, V4]]),
            features: some_of(dice, features),
            troubles,
            pods: (0..dice.u32(1..=4))
                .map(|_| PodPlan::draw(dice, is_calm))
                .collect(),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn suffers(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    /// Nothing fails or lags, and CNI calls are seen.
    pub fn is_calm(&self) -> bool {
        self.tier != Tier::NoBpf
            && self.troubles.is_empty()
            && self.pods.iter().all(|pod| pod.faults.is_empty())
    }

    /// Every history that has one thing less, the boldest cuts first.
    pub fn simpler(&self) -> Vec<Self> {
        let mut simpler = Vec::new();
        self.cut(&mut simpler, |history| &mut history.pods);
        for p in 0..self.pods.len() {
            self.cut(&mut simpler, |history| &mut history.pods[p].sandboxes);
            self.cut(&mut simpler, |history| &mut history.pods[p].faults);
            self.cut(&mut simpler, |history| &mut history.pods[p].traits);
            for (s, sandbox) in self.pods[p].sandboxes.iter().enumerate() {
                self.cut(&mut simpler, |h| &mut h.pods[p].sandboxes[s].quirks);
                if sandbox.fate != Fate::Stays {
                    let mut history = self.clone();
                    history.pods[p].sandboxes[s].fate = Fate::Stays;
                    simpler.push(history);
                }
            }
        }
        self.cut(&mut simpler, |history| &mut history.troubles);
        self.cut(&mut simpler, |history| &mut history.features);
        if self.families.len() > 1 {
            simpler.extend(self.families.chunks(1).map(|families| Self {
                families,
                ..self.clone()
            }));
        }
        simpler
    }

    fn cut<T>(&self, simpler: &mut Vec<Self>, list: impl Fn(&mut Self) -> &mut Vec<T>) {
        for index in 0..list(&mut self.clone()).len() {
            let mut history = self.clone();
            list(&mut history).remove(index);
            simpler.push(history);
        }
    }
}

impl PodPlan {
    fn draw(dice: &mut Rng, is_calm: bool) -> Self {
        use {Fate::*, Trait::*};
        let traits = [
            (HasOtherAnnotations, 2),
            (ReusesName, 2),
            (HostNetwork, 20),
            (MirroredAfter(dice.up_to(secs(5))), 15),
            (CopiedReceipt, 12),
            (OptedOut, 30),
            (OptsOutAfter(dice.between(secs(0), secs(4))), 12),
            (TerminatesAfter(dice.up_to(secs(8))), 20),
        ];
        let mut fates: Vec<_> = (0..dice.pick(&[0, 0, 0, 0, 1, 1, 2]))
            .map(|_| dice.pick(&[FailsSetUp, Dies]))
            .collect();
        fates.push(match dice.bool() {
            true => Stays,
            false => dice.pick(&[
                FailsSetUp,
                StuckInSetUp,
                Dies,
                Drains,
                JobFinishes,
                JobFinishes,
                JobFinishes,
                PodDeleted,
                PodForceDeleted,
            ]),
        });
        let faults = if is_calm { 0 } else { dice.pick(&[0, 0, 1, 2]) };
        Self {
            seed: dice.u64(..),
            created_after: secs(1) + dice.up_to(secs(12)),
            traits: some_of(dice, traits),
            faults: (0..faults)
                .map(|_| Fault::draw(dice, 14 * fates.len() as u32))
                .collect(),
            sandboxes: (fates.iter())
                .map(|&fate| SandboxPlan::draw(dice, fate, is_calm))
                .collect(),
        }
    }
}

impl Fault {
    fn draw(dice: &mut Rng, steps: u32) -> Self {
        use Outage::*;
        let outage = match dice.u32(..5) {
            0 => DaemonDown,
            1 => dice.pick(&[DaemonDown, Reboot, Reboot]),
            _ => dice.pick(&[
                DaemonFrozen,
                RuntimeDown,
                KubeletDown,
                ApiserverDown,
                RingFull,
                NetlinkFull,
            ]),
        };
        let (delay, lasts) = match outage {
            DaemonDown | Reboot if dice.one_in(3) => (dice.up_to(secs(30)), secs(120)),
            Reboot => (
                dice.between(secs(1), secs(10)),
                dice.between(secs(2), secs(20)),
            ),
            _ => (dice.up_to(secs(3)), dice.up_to(secs(20))),
        };
        Self {
            outage,
            after_step: dice.u32(..steps),
            delay,
            lasts,
        }
    }
}

impl SandboxPlan {
    fn draw(dice: &mut Rng, fate: Fate, is_calm: bool) -> Self {
        use Quirk::*;
        let quirks = [
            (Erratic, if is_calm { 8 } else { 2 }),
            (ChainOfPlugins, 3),
            (AssignsThenRenames, 8),
            (TemporaryAddress, 8),
            (FlushedMidChain, 14),
            (LosesOneFamily, 14),
            (FailsDad, 10),
            (GetsLostLease, 10),
            (VethRenamed, 10),
            (VethDeleted, 20),
            (MovesAddressesOut, 16),
            (HelperExecsTooSoon, 14),
            (InitContainer, 8),
            (LongHook, 8),
            (EndlessHook, 4),
            (AddsAddresses, 3),
            (RemovesAddresses, 6),
            (NestsNamespaces, 10),
        ];
        let rarity = if dice.one_in(if is_calm { 2 } else { 6 }) {
            6
        } else {
            1
        };
        Self {
            seed: dice.u64(..),
            quirks: some_of(dice, quirks.map(|(quirk, count)| (quirk, count * rarity))),
            fate,
        }
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

/// Takes each item once in so many times.
fn some_of<T>(dice: &mut Rng, odds: impl IntoIterator<Item = (T, u32)>) -> Vec<T> {
    (odds.into_iter())
        .filter_map(|(item, count)| dice.one_in(count).then_some(item))
        .collect()
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tier, families) = (self.tier, self.families);
        let (features, troubles) = (&self.features, &self.troubles);
        writeln!(f, "node: {tier:?} {families:?} {features:?} {troubles:?}")?;
        for (index, pod) in self.pods.iter().enumerate() {
            writeln!(f, "pod p{index}: {:?}", pod.traits)?;
            for sandbox in &pod.sandboxes {
                writeln!(
                    f,
                    "  a sandbox that {:?}: {:?}",
                    sandbox.fate, sandbox.quirks
                )?;
            }
            for fault in &pod.faults {
                writeln!(f, "  {:?} for {:?}", fault.outage, fault.lasts)?;
            }
        }
        Ok(())
    }
}
