//! The words that every other module shares. Nothing here does I/O, apart from reading the clock.

mod ips;
mod observation;
mod outcome;
mod pod;
mod record;
mod time;

pub use self::{
    ips::{Family, Ips, is_routable, parse_ip},
    observation::{Listed, Loss, Observation, Reason, Report, Tier},
    outcome::Outcome,
    pod::{Key, Phase, Pod},
    record::{Change, PodName, PodRef, Record, SandboxId, Source, State},
    time::Time,
};

/// The interface that runtimes ask CNI for, and whose addresses are the pod's.
pub const PRIMARY_INTERFACE: &str = "eth0";
