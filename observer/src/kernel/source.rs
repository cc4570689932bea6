//! Picks a tier by trying it, and merges the ring and netlink into one sequence of events.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{info, warn};

use super::{
    capabilities::{self, MissingCapability},
    event::{Event, What},
    netlink::{Listener, Query},
    netns::Handle,
    probes::{ProbeError, Probes},
    ring,
};
use crate::model::{Loss, Tier, Time};

/// The most events taken at once, so that a flood starves nothing.
const BATCH: usize = 512;
/// Skipped probes wake nobody, so their counter is read on a timer.
const MISS_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    /// `None` takes the best that attaches.
    pub tier: Option<Tier>,
    pub btf: Option<PathBuf>,
    pub ring_bytes: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("cannot use the {} tier: {cause}; --probes auto takes the best one that works", tier.name())]
    Tier { tier: Tier, cause: ProbeError },
    #[error(transparent)]
    BtfFile(ProbeError),
    #[error(transparent)]
    Capability(#[from] MissingCapability),
    #[error("cannot set up rtnetlink: {0}; the daemon must be root in the node's user namespace")]
    Netlink(io::Error),
}

pub struct Source {
    pub tier: Tier,
    /// The better tiers, and why each was passed over.
    pub passed_over: Vec<(Tier, String)>,
    /// Why there are no probes at all, not even for CNI calls.
    pub without_bpf: Option<String>,
    /// Why a BPF tier hears IPv6 through netlink.
    pub without_ipv6_hooks: Option<String>,
    pub(super) own_netns: u32,
    pub(super) query: Query,
    probes: Option<Probes>,
    listener: Option<Listener>,
    misses_due: Time,
}

impl Source {
    pub fn attach(options: &Options) -> Result<Self, AttachError> {
        capabilities::NET_ADMIN.require()?;
        let mut source = Self {
            tier: Tier::Netlink,
            passed_over: Vec::new(),
            without_bpf: None,
            without_ipv6_hooks: None,
            own_netns: Handle::own().map_err(AttachError::Netlink)?.inode,
            query: Query::open().map_err(AttachError::Netlink)?,
            probes: None,
            listener: None,
            misses_due: Time::now() + MISS_CHECK,
        };
        match (
            Probes::load(options.btf.as_deref(), options.ring_bytes),
            options.tier,
        ) {
            (Ok(probes), _) => source.attach_hooks(probes, options.tier)?,
            (Err(cause @ ProbeError::Btf(_)), _) if options.btf.is_some() => {
                return Err(AttachError::BtfFile(cause));
            }
            (Err(cause), Some(tier @ (Tier::Fentry | Tier::Kprobe))) => {
                return Err(AttachError::Tier { tier, cause });
            }
            (Err(cause), _) => source.without_bpf = Some(cause.to_string()),
        }
        if source.tier == Tier::Netlink || source.without_ipv6_hooks.is_some() {
            capabilities::NET_BROADCAST.require()?;
            let listener = Listener::open(source.tier != Tier::Netlink, options.ring_bytes);
            source.listener = Some(listener.map_err(AttachError::Netlink)?);
        }
        Ok(source)
    }

    fn attach_hooks(
        &mut self,
        mut probes: Probes,
        wanted: Option<Tier>,
    ) -> Result<(), AttachError> {
        for tier in [Tier::Fentry, Tier::Kprobe]
            .into_iter()
            .filter(|&tier| wanted.is_none_or(|w| w == tier))
        {
            match probes.attach(tier) {
                Ok(ipv6) => {
                    (self.tier, self.without_ipv6_hooks) = (tier, ipv6.err());
                    break;
                }
                Err(cause) if wanted.is_some() => return Err(AttachError::Tier { tier, cause }),
                Err(cause) => self.passed_over.push((tier, cause.to_string())),
            }
        }
        self.probes = Some(probes);
        Ok(())
    }

    /// Logs the tier, and why it is not a better one.
    pub fn log_choice(&self) {
        for (tier, reason) in &self.passed_over {
            info!(tier = tier.name(), reason, "tier not available");
        }
        if let Some(reason) = &self.without_bpf {
            warn!(
                reason,
                "running without BPF: only CRI names sandboxes, which is later"
            );
        }
        if let Some(reason) = &self.without_ipv6_hooks {
            info!(reason, "IPv6 is heard through netlink");
        }
        info!(tier = self.tier.name(), "attached");
    }

    /// Believes the CNI calls of this process's children, and says whether any will be seen.
    pub fn believe(&mut self, runtime: Option<u32>) -> bool {
        let Some(probes) = &mut self.probes else {
            return false;
        };
        let believed = probes
            .believe(runtime)
            .inspect_err(|error| warn!(%error, "CNI calls will not be seen"));
        believed.is_ok() && runtime.is_some()
    }

    /// Whether some addresses are heard through netlink.
    pub(super) fn listens(&self) -> bool {
        self.listener.is_some()
    }

    /// Blocks until there may be events, or `other` is readable, or a second has passed.
    /// Says whether `other` is readable.
    pub fn wait(&self, other: BorrowedFd) -> bool {
        let probes = self.probes.iter().flat_map(Probes::descriptors);
        let all = probes
            .chain(self.listener.as_ref().map(AsFd::as_fd))
            .chain([other]);
        let mut descriptors: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let timeout = Timespec::try_from(self.misses_due - Time::now()).unwrap_or_default();
        // An interruption only makes the caller look for events early.
        let _ = poll(&mut descriptors, Some(&timeout));
        descriptors
            .last()
            .is_some_and(|other| !other.revents().is_empty())
    }

    /// The waiting events, and whether that was all that the ring held.
    pub fn drain(&mut self) -> (Vec<Event>, bool) {
        // Netlink is read first and told last, so that an ADD always precedes its address.
        let heard = self
            .listener
            .as_mut()
            .map(|listener| listener.drain(BATCH))
            .unwrap_or_default();
        let mut events = Vec::new();
        while events.len() < BATCH
            && let Some(item) = self.probes.as_mut().and_then(|probes| probes.ring.next())
        {
            events.push(ring::decode(&item).unwrap_or_else(|| lost(Loss::Malformed, 1)));
        }
        let is_all = events.len() < BATCH;
        // Drops are told first, since they may have come before any of these events.
        let drops = self
            .probes
            .iter_mut()
            .flat_map(Probes::new_drops)
            .filter(|&(_, count)| count > 0);
        (
            drops
                .map(|(stage, count)| lost(stage, count))
                .chain(events)
                .chain(heard)
                .collect(),
            is_all,
        )
    }

    /// Passes on the probes' log, and reports the times that the kernel skipped one. Call it after each wait.
    pub fn tend(&mut self) -> Option<Event> {
        let now = Time::now();
        let is_due = self.misses_due <= now;
        if is_due {
            self.misses_due = now + MISS_CHECK;
        }
        let probes = self.probes.as_mut()?;
        probes.flush_log();
        let misses = if is_due { probes.new_misses() } else { 0 };
        (misses > 0).then(|| lost(Loss::Recursion, misses))
    }

    /// For `trace`: makes a netns heard that might otherwise never get an nsid.
    pub fn listen_to(&mut self, netns_path: &str) {
        if let Ok(Some(handle)) = Handle::open(netns_path)
            && self.listens()
        {
            // A netns that has just gone has nothing more to say.
            let _ = self.query.nsid(&handle);
        }
    }

    /// For `trace`: the name of an interface in our own netns.
    pub fn interface_name(&mut self, index: u32) -> Option<String> {
        Some(self.query.link_at(index).ok()??.name)
    }
}

fn lost(stage: Loss, count: u64) -> Event {
    Event {
        at: Time::now(),
        what: What::Lost { stage, count },
    }
}
