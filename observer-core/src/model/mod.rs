//! The words that the core and its adapters share.

mod cluster;
mod ips;
mod kernel;
mod outcome;
mod pod;
mod record;
mod runtime;
mod time;

pub use self::{
    cluster::{Installed, Protection},
    ips::{Family, Ips, NotAnIp, is_routable, parse_ip},
    kernel::{
        AddressChange, Batch, Contents, Event, HostLink, Loss, Netns, NetnsIds, Reading, Tier,
    },
    outcome::Outcome,
    pod::{Identity, Key, Phase, Pod},
    record::{PodName, PodRef, Record, SandboxId, Source, State},
    runtime::{Answer, Connection, Listed, Rebuild, Report},
    time::Time,
};

/// The interface that runtimes ask CNI for, and whose addresses are the pod's.
pub const PRIMARY_INTERFACE: &str = "eth0";
