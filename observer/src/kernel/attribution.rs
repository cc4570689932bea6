//! Joins events to sandboxes by netns.
//!
//! Inodes and nsids are reused at once, so they only say where to look. What identifies a sandbox's
//! netns is its path, which the runtime never uses twice, and it is resolved anew before anything
//! is believed. A probe's event is believed in ring order. A netlink event, which has no order
//! with the ring, only makes the netns be read.

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::Arc,
    time::Duration,
};

use tracing::warn;

use super::{
    cni::Call,
    event::{Address, AddressChange, Event, Netns, What},
    host_interface::Question,
    view::View,
};
use crate::model::{Loss, Observation, PRIMARY_INTERFACE, SandboxId, Time};

/// While CNI calls are seen, an address in an unknown netns is rarely a pod's.
const HINT_PAUSE_WITH_CALLS: Duration = Duration::from_secs(5);
const HINT_PAUSE: Duration = Duration::from_millis(50);

struct Watched {
    path: Arc<str>,
    /// The inode and nsid, once the path has resolved.
    netns: Option<(u32, i32)>,
    /// Confirmed, so a workload cannot keep us reading by changing addresses.
    settled: bool,
    wants_host_interface: bool,
    has_failed: bool,
}

pub struct Attribution<V> {
    pub source: V,
    pub sees_calls: bool,
    /// When the thread last had nothing to do. No event that is handled now is older.
    pub idle_at: Time,
    pub observations: Vec<Observation>,
    watched: HashMap<SandboxId, Watched>,
    by_netns: HashMap<Netns, SandboxId>,
    unread: VecDeque<SandboxId>,
    hinted_at: Time,
}

impl<V: View> Attribution<V> {
    pub fn new(source: V) -> Self {
        Self {
            idle_at: source.now(),
            source,
            sees_calls: false,
            observations: Vec::new(),
            watched: HashMap::new(),
            by_netns: HashMap::new(),
            unread: VecDeque::new(),
            hinted_at: Time::LONG_AGO,
        }
    }

    /// Takes one step of the waiting work, and says whether there was any.
    pub fn work(&mut self) -> bool {
        let had_unread = !self.unread.is_empty();
        let (had_events, is_all) = self.catch_up();
        // What has been observed goes out before a read, which may have to wait.
        if is_all && self.observations.is_empty() {
            self.read_next();
        }
        had_events || had_unread
    }

    /// Applies the waiting events. Says whether there were any, and whether the ring is empty now.
    fn catch_up(&mut self) -> (bool, bool) {
        let (events, is_all) = self.source.drain();
        let had_events = !events.is_empty();
        events.into_iter().for_each(|event| self.apply(event));
        (had_events, is_all)
    }

    /// Reads a sandbox's netns, and watches it from then on.
    pub fn check(&mut self, sandbox: &SandboxId, path: Arc<str>, settled: bool) {
        self.watch(sandbox, path, settled);
        self.read_later(sandbox);
    }

    pub fn apply(&mut self, Event { at, what }: Event) {
        match what {
            What::Cni(call) if call.is_for_primary_interface() => self.called(&call, at),
            What::Cni(_) => {}
            // Creation means that the number's last holder is gone.
            What::NetnsCreated(netns) | What::NetnsGone(netns) => self.end_if_gone(netns),
            What::Address(change, netns, address) if address.could_be_pod_ip() => {
                self.address_changed(change, netns, &address, at);
            }
            What::Address(..) => {}
            What::Lost { stage, count } => {
                self.observations.push(Observation::Lost { stage, count })
            }
        }
    }

    fn called(&mut self, call: &Call, at: Time) {
        let Some(sandbox) = call.sandbox().map(SandboxId::from) else {
            return;
        };
        match (call.command(), call.pod(), call.netns_path()) {
            (Some("ADD"), Some(pod), Some(path)) if !self.watched.contains_key(&sandbox) => {
                let netns_path: Arc<str> = path.into();
                self.observations.push(Observation::Add {
                    sandbox: sandbox.clone(),
                    pod,
                    netns_path: netns_path.clone(),
                    at,
                });
                self.watch(&sandbox, netns_path, false);
                // The netns may have been given its address before it had an nsid to be heard by.
                if self.open(&sandbox).is_some() && self.source.listens() {
                    self.read_later(&sandbox);
                }
            }
            (Some("DEL"), ..) => {
                self.forget(&sandbox);
                self.observations.push(Observation::Del(sandbox));
            }
            _ => {}
        }
    }

    fn address_changed(
        &mut self,
        change: AddressChange,
        netns: Netns,
        address: &Address,
        at: Time,
    ) {
        if address
            .interface
            .as_ref()
            .is_some_and(|name| name != PRIMARY_INTERFACE)
        {
            return;
        }
        let Some(sandbox) = self.by_netns.get(&netns).cloned() else {
            return self.hint(netns, at);
        };
        if self.watched.get(&sandbox).is_some_and(|w| w.settled)
            && change != AddressChange::DadFailed
        {
            // With no DEL to be seen, this may be the first sign of the sandbox's end.
            if !self.sees_calls {
                self.hint(netns, at);
            }
            return;
        }
        if let Netns::Nsid(_) = netns {
            return self.read_later(&sandbox);
        }
        if self.open(&sandbox).is_none() {
            return;
        }
        let ip = address.ip;
        self.observations.push(match change {
            AddressChange::Added => Observation::Assigned {
                sandbox,
                ip,
                at,
                tier: self.source.tier(),
            },
            AddressChange::Removed => Observation::Unassigned { sandbox, ip },
            AddressChange::DadFailed => Observation::DadFailed { sandbox, ip },
            AddressChange::DadCompleted => return,
        });
    }

    fn hint(&mut self, netns: Netns, at: Time) {
        let pause = if self.sees_calls {
            HINT_PAUSE_WITH_CALLS
        } else {
            HINT_PAUSE
        };
        if netns != Netns::Inode(self.source.own_netns()) && self.hinted_at + pause <= at {
            self.hinted_at = at;
            self.observations.push(Observation::Unattributed);
        }
    }

    fn watch(&mut self, sandbox: &SandboxId, path: Arc<str>, settled: bool) {
        let new = Watched {
            path,
            netns: None,
            settled,
            wants_host_interface: true,
            has_failed: false,
        };
        self.watched.entry(sandbox.clone()).or_insert(new).settled = settled;
    }

    pub fn forget(&mut self, sandbox: &SandboxId) {
        if let Some((inode, nsid)) = self
            .watched
            .remove(sandbox)
            .and_then(|watched| watched.netns)
        {
            for netns in [Netns::Inode(inode), Netns::Nsid(nsid)] {
                if self.by_netns.get(&netns) == Some(sandbox) {
                    self.by_netns.remove(&netns);
                }
            }
        }
    }

    /// The event may be about an earlier holder of the number, so the path has the last word.
    fn end_if_gone(&mut self, netns: Netns) {
        if let Some(sandbox) = self.by_netns.get(&netns).cloned()
            && let Ok(None) = self.resolve(&sandbox)
        {
            self.forget(&sandbox);
            self.observations.push(Observation::NetnsGone(sandbox));
        }
    }

    /// The netns that the sandbox's path leads to, and its inode, unless that has changed.
    fn resolve(&self, sandbox: &SandboxId) -> io::Result<Option<(V::Handle, u32)>> {
        let Some(watched) = self.watched.get(sandbox) else {
            return Ok(None);
        };
        let is_same = |inode| watched.netns.is_none_or(|(known, _)| known == inode);
        Ok(self
            .source
            .open(&watched.path)?
            .filter(|&(_, inode)| is_same(inode) && inode != self.source.own_netns()))
    }

    /// The sandbox's netns and its nsid. If there is none, that is observed.
    fn open(&mut self, sandbox: &SandboxId) -> Option<(V::Handle, i32)> {
        let known = self.watched.get(sandbox)?.netns;
        let resolved = self.resolve(sandbox);
        let Some((handle, inode)) = self.or_report(sandbox, resolved)? else {
            self.observations
                .push(Observation::NetnsUnreachable(sandbox.clone()));
            return None;
        };
        if let Some((_, nsid)) = known {
            return Some((handle, nsid));
        }
        let nsid = self.source.nsid(&handle);
        let nsid = self.or_report(sandbox, nsid)?;
        for netns in [Netns::Inode(inode), Netns::Nsid(nsid)] {
            self.end_if_gone(netns);
            self.by_netns.insert(netns, sandbox.clone());
        }
        self.watched.get_mut(sandbox)?.netns = Some((inode, nsid));
        Some((handle, nsid))
    }

    /// Reports only a sandbox's first failure, since the rebuild that follows may fail likewise.
    fn or_report<T>(&mut self, sandbox: &SandboxId, result: io::Result<T>) -> Option<T> {
        let watched = self.watched.get_mut(sandbox)?;
        if let Err(error) = &result
            && !std::mem::replace(&mut watched.has_failed, true)
        {
            warn!(%sandbox, path = &*watched.path, %error, "cannot read the sandbox's netns");
            self.observations.push(Observation::Lost {
                stage: Loss::Netlink,
                count: 1,
            });
        }
        result.ok()
    }

    fn read_later(&mut self, sandbox: &SandboxId) {
        if !self.unread.contains(sandbox) {
            self.unread.push_back(sandbox.clone());
        }
    }

    /// Reads the addresses of the netns that has waited longest.
    fn read_next(&mut self) -> Option<()> {
        let sandbox = self.unread.pop_front()?;
        let (handle, nsid) = self.open(&sandbox)?;
        let addresses = self.source.primary_addresses(&handle, nsid);
        let at = self.source.now();
        drop(handle);
        let addresses = self.or_report(&sandbox, addresses)?;

        // A DEL from before the read may have freed the address, though it is still on the link.
        if let (_, false) = self.catch_up() {
            self.read_later(&sandbox);
            return None;
        }
        self.watched.get(&sandbox)?;
        let (failed, usable): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(Address::failed_dad);
        let failures = failed.iter().map(|address| Observation::DadFailed {
            sandbox: sandbox.clone(),
            ip: address.ip,
        });
        self.observations.extend(failures);
        let ips = usable.iter().map(|address| address.ip).collect();
        self.observations.push(Observation::Read {
            sandbox,
            ips,
            at,
            lag: at - self.idle_at,
        });
        Some(())
    }

    /// Offers the question of a sandbox's host interface, unless `ask` has accepted it before.
    pub fn ask_for_host_interface(
        &mut self,
        sandbox: SandboxId,
        ask: impl FnOnce(Question) -> bool,
    ) {
        if let Some(watched) = self.watched.get_mut(&sandbox)
            && watched.wants_host_interface
            && let Some((inode, nsid)) = watched.netns
        {
            watched.wants_host_interface = !ask(Question {
                sandbox,
                netns_path: watched.path.clone(),
                inode,
                nsid,
            });
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.watched
            .len()
            .max(self.by_netns.len().div_ceil(2))
            .max(self.unread.len())
    }
}
