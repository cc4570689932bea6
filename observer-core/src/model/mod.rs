//! The words that the core and its adapters share, and their encodings.

mod claim;
mod cluster;
mod engine;
mod gate;
mod health;
mod ids;
mod interface;
mod ips;
mod journal;
pub(crate) mod json_patch;
mod kernel;
mod named;
mod namespaces;
mod outcome;
pub(crate) mod peers;
mod pod;
pub(crate) mod pod_list;
mod record;
mod runtime;
mod start;
pub(crate) mod status;
mod targets;
mod time;
mod verdict;
mod write;

pub use self::{
    claim::{Claim, ClaimReason},
    cluster::{Installed, Protection, Trial},
    engine::{Engine, Evidence, Policed, Policies},
    gate::{
        Awaited, CallId, GateCall, GateOutcome, GateSettings, GateState, SandboxAnnotations,
        Strictness, Subscriber,
    },
    health::{GateHistory, GateMode, Health, Part},
    ids::{DAEMON_LABEL, PodName, PodRef, SandboxId},
    interface::{Effect, Input, Settings},
    ips::{Family, Ips, NotAnIp, is_routable, parse_ip},
    journal::{Blocker, End, Entry, Note, Seal},
    kernel::{
        AddressChange, AddressEvent, Batch, CniAdd, Contents, Event, HostLink, LinkChange, Loss,
        Netns, NetnsIds, Reading, Tier,
    },
    named::Named,
    namespaces::Namespaces,
    outcome::Outcome,
    peers::{
        AWAIT_PEERS, Dial, DialResult, Endpoint, MAX_OPEN_DIALS, MAX_PEERS, Peer, PeerOutcome,
        PeerPort, PeerReport, ServiceReading,
    },
    pod::{ClaimCondition, Identity, Key, Phase, Pod},
    pod_list::PodList,
    record::{Record, Source, State},
    runtime::{
        Connection, ContainerTimes, Detail, FirstContainer, Inspected, Listed, Rebuild, Report,
    },
    start::{KeptLabels, Lifetime, RecordEvent, Start, Warning},
    status::ContainerList,
    targets::{InvalidTargets, Targets},
    time::Time,
    verdict::{Cause, Cure, UnknownReason, Verdict},
    write::{ClaimChange, Write},
};

/// The interface that runtimes ask CNI for, and whose addresses are the pod's.
pub const PRIMARY_INTERFACE: &str = "eth0";
