use std::{net::IpAddr, ops::Range, sync::Arc, time::Duration};

use crate::model::{Ips, PodRef, Record, SandboxId, Source, State, Tier, Time};

pub struct Sandbox {
    pub pod: PodRef,
    pub phase: Phase,
    pub born: Time,
    /// When it last changed in a way that an earlier question to the runtime may not reflect.
    pub touched: Time,
    pub netns_path: Option<Arc<str>>,
    pub host_interface: Option<Arc<str>>,
    pub owned: Ips,
    pub first_seen: Option<(Time, Source)>,
    /// The runtime goes on reporting an address that failed DAD.
    pub dad_failed: Option<IpAddr>,
    pub announced: Option<Arc<Record>>,
}

pub enum Phase {
    SettingUp(SetUp),
    /// It lost its address before it was confirmed: it has failed, or is a sandbox like gVisor's,
    /// which moves the addresses out of the netns.
    Withdrawn,
    Confirmed {
        /// What the runtime reported. Another sandbox may own some of it.
        claimed: Ips,
        /// Listed as not ready since.
        stopped: bool,
    },
    /// Remembered only so that it is not inspected again.
    HostNetwork,
}

pub struct SetUp {
    /// The first address of each family.
    pub seen: Ips,
    /// Those of `seen` that may have come from inside the pod.
    pub held: Vec<Held>,
    /// No container of the pod can have assigned an address that is seen promptly within this time.
    /// `None` once an address has been held, or events have been lost.
    pub trusted: Option<Range<Time>>,
}

pub struct Held {
    pub sighting: Sighting,
    /// When the runtime said that it had no such sandbox. If its netns is still there after that,
    /// the sandbox had not started yet, rather than been removed already.
    pub unlisted_at: Option<Time>,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub ip: IpAddr,
    pub at: Time,
    /// How long before `at` it may have been assigned.
    pub lag: Duration,
    pub tier: Tier,
}

impl Sandbox {
    pub fn new(pod: PodRef, phase: Phase, born: Time, now: Time) -> Self {
        Self {
            pod,
            phase,
            born,
            touched: now,
            netns_path: None,
            host_interface: None,
            owned: Ips::default(),
            first_seen: None,
            dad_failed: None,
            announced: None,
        }
    }

    pub fn set_up(&mut self) -> Option<&mut SetUp> {
        match &mut self.phase {
            Phase::SettingUp(set_up) => Some(set_up),
            _ => None,
        }
    }

    pub fn record(&self, id: &SandboxId) -> Option<Record> {
        let (observed_at, source) = self.first_seen.filter(|_| !self.owned.is_empty())?;
        Some(Record {
            sandbox: id.clone(),
            pod: self.pod.clone(),
            ips: self.owned,
            state: match self.phase {
                Phase::Confirmed { .. } => State::Confirmed,
                _ => State::Provisional,
            },
            netns_path: self.netns_path.clone(),
            host_interface: self.host_interface.clone(),
            born: self.born,
            observed_at,
            source,
        })
    }
}
