//! What the kernel shows.
//!
//! A pod with NET_ADMIN can give its interface any address, so one only counts if no container can
//! have run yet. Usually the clock proves that. If it does not, as after a slow set-up or when the
//! daemon was held up, the address is held until the runtime has been asked.

use std::{net::IpAddr, ops::Range, sync::Arc, time::Duration};

use super::{
    Output, Request, Tracker,
    sandbox::{Held, Phase, Sandbox, SetUp, Sighting},
};
use crate::model::{Ips, Observation, PodRef, Reason, SandboxId, Source, Tier, Time};

/// Less than it takes from a sandbox's first address to the first instruction of a container in it.
const FASTEST_START: Duration = Duration::from_millis(50);
/// How long after a sign that set-up is still going on an address is taken for the sandbox's first.
/// Only if the plugin's own went unseen could it be another.
const SET_UP_GOES_ON: Duration = Duration::from_millis(150);

impl Tracker {
    pub(super) fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Add {
                sandbox,
                pod,
                netns_path,
                at,
            } => self.added(&sandbox, pod, netns_path, at),
            Observation::Del(sandbox) | Observation::NetnsGone(sandbox) => self.end(&sandbox),
            Observation::NetnsUnreachable(sandbox) => self.unreachable(&sandbox),
            Observation::Assigned {
                sandbox,
                ip,
                at,
                tier,
            } => {
                self.sighted(
                    &sandbox,
                    Sighting {
                        ip,
                        at,
                        lag: Duration::ZERO,
                        tier,
                    },
                );
                self.announce(&sandbox);
            }
            Observation::Unassigned { sandbox, ip } => {
                if self
                    .set_up(&sandbox)
                    .is_some_and(|set_up| set_up.seen.contains(ip))
                {
                    self.withdraw(&sandbox);
                }
            }
            Observation::DadFailed { sandbox, ip } => self.dad_failed(&sandbox, ip),
            Observation::Read {
                sandbox,
                ips,
                at,
                lag,
            } => self.read(&sandbox, &ips, at, lag),
            Observation::HostInterface { sandbox: id, name } => {
                if let Some(sandbox) = self.sandboxes.get_mut(&id) {
                    sandbox.host_interface.get_or_insert(name);
                    self.announce(&id);
                }
            }
            Observation::Unattributed => self.schedule.hint(self.now),
            Observation::Lost { stage, count } => {
                self.outputs.push(Output::Lost { stage, count });
                self.schedule.rebuild(Reason::Loss, self.now);
                self.lost_at = self.now;
                // Any of these may have had an address for longer than we know.
                for id in &self.unconfirmed {
                    if let Some(set_up) = self.sandboxes.get_mut(id).and_then(Sandbox::set_up) {
                        set_up.trusted = None;
                    }
                }
            }
        }
    }

    fn set_up(&mut self, id: &SandboxId) -> Option<&mut SetUp> {
        self.sandboxes.get_mut(id)?.set_up()
    }

    fn added(&mut self, id: &SandboxId, pod: PodRef, netns_path: Arc<str>, at: Time) {
        if self.sandboxes.contains_key(id) {
            return;
        }
        let set_up = SetUp {
            seen: Ips::default(),
            held: Vec::new(),
            // A loss can be told before an ADD that came first.
            trusted: (at > self.lost_at).then(|| at..at + SET_UP_GOES_ON),
        };
        let mut sandbox = Sandbox::new(pod.clone(), Phase::SettingUp(set_up), at, self.now);
        sandbox.netns_path = Some(netns_path);
        if !self.open(id, sandbox) {
            return self.request(Request::Forget(id.clone()));
        }
        if let Some(older) = self.unconfirmed_by_pod.get(&pod).cloned() {
            self.end(&older);
        }
        self.schedule
            .expect_confirmation(self.unconfirmed.is_empty(), self.now);
        self.unconfirmed_by_pod.insert(pod, id.clone());
        self.unconfirmed.insert(id.clone());
    }

    fn sighted(&mut self, id: &SandboxId, sighting: Sighting) {
        let Some(sandbox) = self.sandboxes.get_mut(id) else {
            return;
        };
        if sandbox.dad_failed == Some(sighting.ip) {
            return;
        }
        let Some(set_up) = sandbox.set_up() else {
            return;
        };
        let is_first = set_up.seen.is_empty();
        if !set_up.seen.insert(sighting.ip) {
            return;
        }
        self.schedule.expect_confirmation(false, self.now);
        let is_within = |trusted: &Range<Time>| {
            trusted.contains(&sighting.at) && trusted.contains(&(sighting.at + sighting.lag))
        };
        set_up.trusted = (set_up.trusted.take())
            .filter(|trusted| is_within(trusted) && sighting.lag < FASTEST_START);
        if let Some(trusted) = &mut set_up.trusted {
            if is_first {
                trusted.end = sighting.at - sighting.lag + FASTEST_START;
            }
            self.accept(id, sighting);
        } else {
            set_up.held.push(Held {
                sighting,
                unlisted_at: None,
            });
            self.schedule.hurry();
        }
    }

    /// Runtimes list a sandbox only once it has started, and this one was not listed when asked.
    pub(super) fn unlisted(&mut self, id: &SandboxId, asked_at: Time) {
        let now = self.now;
        let Some(set_up) = self.set_up(id) else {
            return;
        };
        if let Some(trusted) = set_up.trusted.as_mut().filter(|_| set_up.seen.is_empty()) {
            let start = if trusted.contains(&now) {
                trusted.start
            } else {
                now
            };
            *trusted = start..trusted.end.max(asked_at + SET_UP_GOES_ON);
        }
        let mut needs_check = false;
        for held in set_up
            .held
            .iter_mut()
            .filter(|held| held.sighting.at <= asked_at)
        {
            held.unlisted_at.get_or_insert(now);
            needs_check = true;
        }
        if needs_check {
            self.check(id);
        }
    }

    fn accept(&mut self, id: &SandboxId, sighting: Sighting) {
        // A sighting that waited must not undo a later assignment.
        if self
            .owners
            .get(&sighting.ip)
            .is_some_and(|owner| owner.since > sighting.at)
        {
            return;
        }
        if let Some(sandbox) = self.sandboxes.get_mut(id) {
            sandbox
                .first_seen
                .get_or_insert((sighting.at, Source::Kernel(sighting.tier)));
        }
        self.take(id, sighting.ip, sighting.at);
    }

    fn read(&mut self, id: &SandboxId, ips: &[IpAddr], at: Time, lag: Duration) {
        let Some(set_up) = self.set_up(id) else {
            return;
        };
        if set_up.seen.iter().any(|seen| !ips.contains(&seen)) {
            return self.withdraw(id);
        }
        let is_cleared = |held: &mut Held| {
            held.unlisted_at
                .is_some_and(|unlisted_at| unlisted_at <= at)
        };
        let cleared: Vec<_> = set_up.held.extract_if(.., is_cleared).collect();
        for held in cleared {
            self.accept(id, held.sighting);
        }
        // Kernels list IPv4 addresses oldest first, but promise no such order for IPv6.
        let ambiguous = ips.iter().filter(|ip| ip.is_ipv6()).count() > 1;
        for &ip in ips.iter().filter(|ip| ip.is_ipv4() || !ambiguous) {
            self.sighted(
                id,
                Sighting {
                    ip,
                    at,
                    lag,
                    tier: Tier::Netlink,
                },
            );
        }
        self.announce(id);
    }

    fn dad_failed(&mut self, id: &SandboxId, ip: IpAddr) {
        let Some(sandbox) = self.sandboxes.get_mut(id) else {
            return;
        };
        match &mut sandbox.phase {
            Phase::SettingUp(set_up) => {
                set_up.seen.remove(ip);
                set_up.held.retain(|held| held.sighting.ip != ip);
                sandbox.dad_failed.get_or_insert(ip);
            }
            Phase::Confirmed { claimed, .. } if claimed.contains(ip) => {
                claimed.remove(ip);
                sandbox.dad_failed = Some(ip);
            }
            _ => {}
        }
        self.release(id, ip);
        self.announce(id);
    }

    /// A missing path alone is no proof, since the daemon's mounts may be at fault.
    fn unreachable(&mut self, id: &SandboxId) {
        match self.sandboxes.get(id).map(|sandbox| &sandbox.phase) {
            Some(Phase::SettingUp(_)) => self.withdraw(id),
            Some(Phase::Confirmed { stopped: true, .. }) => self.end(id),
            Some(Phase::Confirmed { .. }) => self.schedule.hint(self.now),
            _ => {}
        }
    }
}
