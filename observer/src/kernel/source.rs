//! Picks a tier by trying it, and merges the ring and netlink into one sequence of events.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use observer_core::{
    Loss, Named, Reading, SandboxId, Tier,
    drain::{Drain, Drained, KernelSources},
};
use prometheus_client::metrics::counter::Counter;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{info, warn};

use super::{
    capabilities::{self, MissingCapability},
    event::{Event, What},
    hooks::Unattached,
    lookup::Lookup,
    netlink::Listener,
    options::Options,
    probes::{ProbeError, Probes, RuntimeFilter},
};
use crate::clock;

/// The most datagrams taken at once, so that a flood starves nothing.
const BATCH: usize = 512;
/// A skipped probe run causes no wakeup, so the loss counters are checked at least this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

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
    #[error("cannot read whether the kernel skips a probe: {0}; /proc must be mounted")]
    Misses(io::Error),
}

pub struct Source {
    pub tier: Tier,
    /// The better tiers, and why each was passed over.
    pub passed_over: Vec<(Tier, String)>,
    /// Why there are no probes at all, not even for CNI calls.
    pub without_bpf: Option<String>,
    pub unattached: Unattached,
    pub lookup: Lookup,
    /// Address events that the probes dropped because their netns exceeded the rate limit.
    pub muted_events: Counter,
    probes: Option<Probes>,
    listeners: Vec<Listener>,
    drain: Drain<Event>,
}

impl Source {
    pub fn attach(options: &Options) -> Result<Self, AttachError> {
        capabilities::NET_ADMIN.require()?;
        let mut source = Self {
            tier: Tier::Netlink,
            passed_over: Vec::new(),
            without_bpf: None,
            unattached: Unattached::default(),
            lookup: Lookup::open(options.host.clone()).map_err(AttachError::Netlink)?,
            muted_events: Counter::default(),
            probes: None,
            listeners: vec![
                Listener::host_links(options.ring_bytes).map_err(AttachError::Netlink)?,
            ],
            drain: Drain::default(),
        };
        match (Probes::load(options), options.tier) {
            (Ok(probes), _) => source.attach_hooks(probes, options.tier)?,
            (Err(cause @ ProbeError::Btf(_)), _) if options.btf.is_some() => {
                return Err(AttachError::BtfFile(cause));
            }
            (Err(cause), Some(tier @ (Tier::Fentry | Tier::Kprobe))) => {
                return Err(AttachError::Tier { tier, cause });
            }
            (Err(cause), _) => source.without_bpf = Some(cause.to_string()),
        }
        if source.tier == Tier::Netlink || source.unattached.ipv6.is_some() {
            capabilities::NET_BROADCAST.require()?;
            let listener = match source.tier {
                Tier::Netlink => Listener::addresses(options.ring_bytes),
                Tier::Fentry | Tier::Kprobe => Listener::ipv6_addresses(options.ring_bytes),
            };
            source
                .listeners
                .push(listener.map_err(AttachError::Netlink)?);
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
                Ok(unattached) => {
                    (self.tier, self.unattached) = (tier, unattached);
                    break;
                }
                Err(cause) if wanted.is_some() => return Err(AttachError::Tier { tier, cause }),
                Err(cause) => self.passed_over.push((tier, cause.to_string())),
            }
        }
        probes.finish_attaching().map_err(AttachError::Misses)?;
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
        if let Some(reason) = &self.unattached.ipv6 {
            info!(reason, "IPv6 is heard through netlink");
        } else if let Some(reason) = &self.unattached.dad_completed {
            info!(
                reason,
                "trace will not show dadCompleted; nothing else uses that hook"
            );
        }
        info!(tier = self.tier.name(), "attached");
    }

    pub fn take_runtime_filter(&mut self) -> RuntimeFilter {
        let runtime_filter = self
            .probes
            .as_mut()
            .map(|probes| std::mem::take(&mut probes.runtime_filter));
        runtime_filter.unwrap_or_default()
    }

    /// Blocks until there may be events, or `other` is readable, or a second has passed.
    /// Says whether `other` is readable.
    pub fn wait(&self, other: BorrowedFd) -> bool {
        let probes = self.probes.iter().flat_map(Probes::descriptors);
        let all = probes
            .chain(self.listeners.iter().map(AsFd::as_fd))
            .chain([other]);
        let mut descriptors: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let timeout = if self.drain.has_open_gap() {
            Duration::ZERO
        } else {
            LONGEST_WAIT
        };
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        // An interruption only makes the caller look for events early.
        let _ = poll(&mut descriptors, Some(&timeout));
        descriptors
            .last()
            .is_some_and(|other| !other.revents().is_empty())
    }

    /// Takes the waiting events. If `unread` names a sandbox, its netns is read first, and the
    /// reading is returned with them.
    pub fn drain(&mut self, unread: Option<(SandboxId, Arc<str>)>) -> Drained<Event> {
        let mut sources = OpenSources {
            unread,
            lookup: &mut self.lookup,
            listeners: &mut self.listeners,
            probes: self.probes.as_mut(),
            malformed: 0,
        };
        let drained = loop {
            if let Some(drained) = self.drain.advance(&mut sources) {
                break drained;
            }
        };
        if let Some(probes) = &mut self.probes {
            probes.flush_log();
            self.muted_events.inc_by(
                probes
                    .muted_events()
                    .saturating_sub(self.muted_events.get()),
            );
        }
        drained
    }
}

struct OpenSources<'a> {
    unread: Option<(SandboxId, Arc<str>)>,
    lookup: &'a mut Lookup,
    listeners: &'a mut [Listener],
    probes: Option<&'a mut Probes>,
    /// Records of the ring that could not be decoded.
    malformed: u64,
}

impl KernelSources for OpenSources<'_> {
    type Event = Event;

    fn read_netns(&mut self) -> Option<Reading> {
        let (sandbox, path) = self.unread.take()?;
        Some(Reading {
            sandbox,
            at: clock::now(),
            contents: self.lookup.read(&path),
        })
    }

    fn drain_netlink(&mut self) -> (Vec<Event>, bool) {
        let mut events = Vec::new();
        let mut has_backlog = false;
        for listener in &mut *self.listeners {
            if !listener.drain(BATCH, &mut events) {
                has_backlog = true;
            }
        }
        (events, has_backlog)
    }

    fn drain_ring(&mut self) -> Vec<Event> {
        let records = self
            .probes
            .as_mut()
            .map(|it| it.ring.drain())
            .unwrap_or_default();
        self.malformed = records.iter().filter(|record| record.is_none()).count() as u64;
        records.into_iter().flatten().collect()
    }

    fn count_losses(&mut self) -> Vec<Event> {
        let in_kernel = self.probes.iter_mut().flat_map(|it| it.take_losses());
        let losses = in_kernel.chain([(Loss::Malformed, self.malformed)]);
        losses.filter(|&(_, count)| count > 0).map(lost).collect()
    }
}

fn lost((stage, count): (Loss, u64)) -> Event {
    Event {
        at: clock::now(),
        what: What::Lost { stage, count },
    }
}
