//! The outline of one history. All that is unusual in it is an item of a list, so that it shrinks
//! by leaving items out. The details are drawn from its seeds while it plays.

mod draw;

use std::{fmt, time::Duration};

#[derive(Clone, Debug)]
pub struct History {
    pub seed: u64,
    pub tier: Tier,
    /// In the order in which the plugin assigns them.
    pub families: &'static [Family],
    pub features: Vec<Feature>,
    /// The one that the gate waits for.
    pub engine: Option<EngineKind>,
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    KubeRouter,
    KubeNetworkPolicies,
    Felix,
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
    /// `annotation` is among the targets.
    OwnKeys,
    /// The first daemon annotates, as earlier releases did by default. The later ones need not.
    Upgrade,
    /// `--publish none`, which outranks the other targets.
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
    /// Each pod names a peer, which accepts only every other sandbox.
    AwaitsPeers,
}

/// What is wrong with a node for as long as its pods are busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Slow(Source),
    Flaky(Source),
    TightWriteLimit,
    /// The reply to a write is too large to read.
    LargePods,
    /// The wall clock jumps, which falsifies the runtime's times of earlier containers.
    ClockIsSet {
        at: Duration,
        by_millis: i64,
    },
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
    EngineWatch,
    EngineSync,
    /// The daemon's questions about the engine's rules and a pod's policies.
    Evidence,
}

impl Source {
    pub const COUNT: usize = Self::Evidence as usize + 1;
    pub const OF_EVERY_NODE: [Self; 8] = [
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
    Meddled(Meddling),
}

/// What a controller does to a pod's annotations, again and again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meddling {
    RemovesAll,
    Removes(&'static str),
    Overwrites,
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
    /// The probe leaves the app out, and reports a second container.
    AppIsUnreported,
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
    EngineFrozen,
    EngineDown,
    /// The daemon goes down, and every running sandbox dies.
    Reboot,
}

impl History {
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
        if self.engine.is_some() {
            simpler.push(Self {
                engine: None,
                ..self.clone()
            });
        }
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

impl SandboxPlan {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tier, families) = (self.tier, self.families);
        let (features, troubles) = (&self.features, &self.troubles);
        writeln!(f, "node: {tier:?} {families:?} {features:?} {troubles:?}")?;
        if let Some(engine) = self.engine {
            writeln!(f, "engine: {engine:?}")?;
        }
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
