//! The odds of all that can be in a history.

use fastrand::Rng;

use super::{
    EngineKind, Family, Fate, Fault, Feature, History, Meddling, Outage, PodPlan, Quirk,
    SandboxPlan, Source, Tier, Trait, Trouble,
};
use crate::{
    agenda::{Dice, secs},
    world::pod_object::{CALICO_KEYS, RECEIPT_IPS, RECEIPT_SANDBOX},
};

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
            (OwnKeys, 8),
            (Upgrade, 3),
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
            troubles.extend(some_of(
                dice,
                Source::OF_EVERY_NODE.map(|s| (Trouble::Slow(s), 3)),
            ));
            troubles.extend(some_of(
                dice,
                Source::OF_EVERY_NODE.map(|s| (Trouble::Flaky(s), 7)),
            ));
        }
        let mut history = Self {
            seed,
            engine: None,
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
        };
        if history.has(Gate) && !dice.one_in(3) {
            history.add_engine(dice, is_calm);
        }
        if history.has(Gate) {
            history.features.extend(some_of(dice, [(AwaitsPeers, 3)]));
        }
        if !is_calm {
            let clock = Trouble::ClockIsSet {
                at: dice.between(secs(1), secs(15)),
                by_millis: dice.pick(&[-600_000, -2_000, -200, 200, 600_000]),
            };
            history
                .troubles
                .extend(some_of(dice, [(Trouble::LargePods, 12), (clock, 6)]));
        }
        // Without a pause program, the app's is the seal, and that is always reported.
        if !history.has(CriO) {
            for sandbox in history.pods.iter_mut().flat_map(|pod| &mut pod.sandboxes) {
                sandbox
                    .quirks
                    .extend(some_of(dice, [(Quirk::AppIsUnreported, 12)]));
            }
        }
        history
    }

    fn add_engine(&mut self, dice: &mut Rng, is_calm: bool) {
        use {EngineKind::*, Source::*, Trouble::*};
        self.engine = Some(dice.pick(&[KubeRouter, KubeRouter, Felix, KubeNetworkPolicies]));
        // As in a StatefulSet, where a pod can find the evidence of the last one of its name.
        for next in 1..self.pods.len() {
            if dice.one_in(3) {
                let last = self.pods[next - 1].sandboxes.last_mut();
                last.expect("each pod has a sandbox").fate = Fate::PodForceDeleted;
                self.pods[next].traits.push(Trait::ReusesName);
            }
        }
        if is_calm {
            return;
        }
        let troubles = [
            (Slow(EngineWatch), 3),
            (Slow(EngineSync), 3),
            (Slow(Evidence), 6),
            (Flaky(Evidence), 6),
        ];
        self.troubles.extend(some_of(dice, troubles));
        for pod in &mut self.pods {
            if dice.one_in(3) {
                pod.faults.push(Fault {
                    outage: dice.pick(&[Outage::EngineFrozen, Outage::EngineDown]),
                    after_step: dice.u32(..14 * pod.sandboxes.len() as u32),
                    delay: dice.up_to(secs(3)),
                    lasts: dice.between(secs(0), secs(4)),
                });
            }
        }
    }
}

impl PodPlan {
    fn draw(dice: &mut Rng, is_calm: bool) -> Self {
        use {Fate::*, Trait::*};
        let meddling = dice.pick(&[
            Meddling::RemovesAll,
            Meddling::Removes(RECEIPT_IPS),
            Meddling::Removes(RECEIPT_SANDBOX),
            Meddling::Removes(CALICO_KEYS[1]),
            Meddling::Overwrites,
        ]);
        let traits = [
            (HasOtherAnnotations, 2),
            (ReusesName, 2),
            (HostNetwork, 20),
            (MirroredAfter(dice.up_to(secs(5))), 15),
            (CopiedReceipt, 12),
            (OptedOut, 30),
            (OptsOutAfter(dice.between(secs(0), secs(4))), 12),
            (TerminatesAfter(dice.up_to(secs(8))), 20),
            (Meddled(meddling), 15),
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
}

/// Takes each item once in so many times.
fn some_of<T>(dice: &mut Rng, odds: impl IntoIterator<Item = (T, u32)>) -> Vec<T> {
    (odds.into_iter())
        .filter_map(|(item, count)| dice.one_in(count).then_some(item))
        .collect()
}
