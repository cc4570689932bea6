//! What goes into [`Node::step`](crate::Node::step), and what comes out.

use std::{net::IpAddr, sync::Arc, time::Duration};

use crate::{
    Batch, CallId, Connection, Detail, Dial, DialResult, Entry, Family, FirstContainer, GateCall,
    GateHistory, GateOutcome, GateSettings, HostLink, Identity, Inspected, Installed, Ips, Listed,
    Namespaces, NetnsIds, Outcome, Part, Peer, Pod, PodList, PodName, Policed, Policies, Record,
    SandboxId, ServiceReading, Subscriber, Targets, Tier, Trial, Warning, Write,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub tier: Tier,
    pub resync_interval: Duration,
    pub targets: Targets,
    /// Write nothing to a pod while CNI plugins are at work on it.
    pub writes_after_set_up: bool,
    pub primary_family: Option<Family>,
    pub included_namespaces: Namespaces,
    pub excluded_namespaces: Namespaces,
    pub writes_per_second: u32,
    pub write_burst: u32,
    pub has_apiserver: bool,
    /// The daemon is not ready unless a dry run shows that the confine policy limits it.
    pub expects_confinement: bool,
    pub sends_events: bool,
    pub gate: Option<GateSettings>,
}

impl Settings {
    pub(crate) fn excludes(&self, pod: &PodName) -> bool {
        !self.included_namespaces.includes(&pod.namespace)
            || self.excluded_namespaces.contains(&pod.namespace)
    }

    /// A pod's author has no say under a strict gate, which could not let the pod start otherwise.
    pub(crate) fn withholds(&self, pod: &Pod) -> bool {
        self.excludes(&pod.name) || (pod.opted_out && !self.is_strict_with(&pod.name))
    }

    pub(crate) fn needs_backstop(&self) -> bool {
        self.targets.status && self.gate.as_ref().is_some_and(|it| it.awaits_backstop)
    }

    pub(crate) fn pins_claims_of(&self, pod: &PodName) -> bool {
        self.needs_backstop() && self.is_strict_with(pod)
    }

    fn is_strict_with(&self, pod: &PodName) -> bool {
        (self.gate.as_ref()).is_some_and(|it| it.strictness.covers(&pod.namespace))
    }
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Events, and perhaps the answer to an [`Effect::Read`].
    Kernel(Batch),
    /// The answer to [`Effect::FindHostLink`].
    HostLink(SandboxId, Option<HostLink>),
    /// The answer to [`Effect::Search`]: each address, with the nsid of the netns that has it.
    Found(Vec<(i32, IpAddr)>),

    /// The connection to the runtime has come or gone.
    Runtime(Option<Connection>),
    /// The answer to [`Effect::List`]; `None` if the runtime gave none.
    Listing(Option<Vec<Listed>>),
    /// The answer to [`Effect::Inspect`].
    Inspection(SandboxId, Inspected),
    /// The answer to [`Effect::FindApp`]; `None` if the runtime gave none.
    App(PodName, SandboxId, Option<FirstContainer>),

    /// Under `--write-after auto`: whether the CNI chain needs [`Settings::writes_after_set_up`].
    WritesAfterSetUp(bool),
    /// The gate is in the CNI chain, or why it is not.
    Chain(Result<(), Arc<str>>),
    /// What the node's files showed before this daemon changed them. It comes once.
    GateHistory(GateHistory),
    /// The plugin waits for one [`Effect::Answer`].
    GateCall(CallId, GateCall),
    /// The plugin that made the call has ended.
    HungUp(CallId),
    /// The answer to [`Effect::ReadEngine`]; `None` if that failed.
    Engine(Option<Vec<Policed>>),
    /// The answer to [`Effect::FindPolicies`]; `None` if that failed.
    Policies(SandboxId, Option<Policies>),
    /// The answer to [`Effect::ReadService`]; `None` if that failed.
    Service(Peer, Option<ServiceReading>),
    /// The answer to [`Effect::Dial`].
    Dialled(Dial, DialResult),
    /// A named watch on the socket has come, acknowledged something, or gone.
    Subscriber(u64, Option<Subscriber>),

    /// The watch on the node's pods is up, or why it is not.
    Apiserver(Result<(), Arc<str>>),
    Installed(Installed),
    /// All of the node's pods.
    Pods(PodList),
    Pod(Arc<Pod>),
    /// The answer to [`Effect::ReadVersion`]; `None` if there was none, or no such pod.
    Version(PodName, Option<String>),
    PodDeleted(PodName),
    /// The Node's own IPs, under `--host-network follow`.
    NodeIps(Ips),
    /// The answer to [`Effect::Write`], with the pod as it was stored, unless that was too large to read.
    Written(PodName, Outcome, Option<Arc<Pod>>),
    /// The answer to [`Effect::Try`]: whether the trial passed, unless it showed nothing.
    Tried(Trial, Option<bool>),

    /// An adapter has run into a problem, or is over it.
    Problem(Part, Option<Arc<str>>),
    /// The daemon is about to exit, so the record gets all that it still lacks.
    Stopping,
    /// [`Node::deadline`](crate::Node::deadline) has passed.
    Tick,
}

/// Each question must be answered exactly once, however late. Except for dials, at most one of each
/// kind is open for a sandbox, pod or peer at a time.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Tell the socket. The record replaces any earlier one of its sandbox. The number counts upserts
    /// and removals from 1, and subscribers acknowledge by it.
    Upsert(u64, Arc<Record>),
    Remove(u64, Arc<Record>),

    /// Read the netns at this path, and then drain the ring.
    Read {
        sandbox: SandboxId,
        netns_path: Arc<str>,
    },
    /// Find the node's end of the primary interface, if the path still leads to this netns.
    FindHostLink {
        sandbox: SandboxId,
        netns_path: Arc<str>,
        netns: NetnsIds,
    },
    /// Look for these addresses in every netns that has an nsid, but for those at these paths.
    Search {
        ips: Vec<IpAddr>,
        except: Vec<Arc<str>>,
    },

    /// Ask the runtime for its sandboxes, or for just one.
    List(Option<SandboxId>),
    Inspect {
        sandbox: SandboxId,
        detail: Detail,
    },
    /// Ask the runtime for the sandbox's first container.
    FindApp {
        pod: PodName,
        sandbox: SandboxId,
    },

    /// Let the plugin go on, unless the outcome is a [refusal](GateOutcome::refusal).
    Answer(CallId, GateOutcome),
    /// Tell the plugin that the IPs are in force, and to wait up to so long for the answer all the
    /// same. Without one, it then lets the sandbox go on.
    ExtendHold(CallId, Duration),
    /// Find the endpoints of a peer.
    ReadService(Peer),
    Dial(Dial),
    /// Find what the policy engine polices for pods of these names, and for pods that it does not name.
    ReadEngine(Vec<PodName>),
    /// Find the NetworkPolicies that select the sandbox's pod.
    FindPolicies {
        sandbox: SandboxId,
        pod: PodName,
        /// `None` if the pod's labels are too large to be kept, and so must be read.
        identity: Option<Arc<Identity>>,
    },

    /// Ask the apiserver for the pod's present resource version.
    ReadVersion(PodName),
    /// Send [`Write::json_patch`] to the pod's status.
    Write(Write),
    /// The pod's write in flight is stale. Abort it if possible; it must still be answered.
    Cancel(PodName),
    /// Send [`Trial::patch`] to the pod's status, as a dry run.
    Try(Trial, PodName),
    /// Create a Kubernetes Event. It needs no answer.
    Warn(Warning),

    /// A new line of the journal, for the log and the metrics.
    Journal(Entry),
}
