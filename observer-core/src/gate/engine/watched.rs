//! What the engine's evidence proves for one sandbox.
//!
//! Evidence names an IP and at most a pod's name, so it may be *leftover*: made for an earlier pod,
//! or for an IP that has left the status since. An engine that lags will yet drop such rules, and
//! leave the pod unpoliced until it hears of the IP again.
//!
//! Felix's file is leftover if it is older than the sandbox's address. Other evidence has no date,
//! so it is read once when the sandbox begins, and whatever is there by then is leftover until it
//! goes. A chain of kube-router also counts after two more syncs, since only the first of them can
//! have begun before the sandbox.
//!
//! Nothing is leftover for an IP that the pod's status has shown all along, as when its last sandbox
//! had the same one, or the daemon has restarted during the hold.

use std::{collections::BTreeMap, mem, net::IpAddr, time::Duration};

use super::selection::Selection;
use crate::{
    Awaited, Effect, Engine, Evidence, Ips, Pod, PodRef, Policed, SandboxId, Time,
    gate::GateContext, sandbox::Sandbox, step::Step, timers,
};

const SYNCS_THAT_REPLACE_A_LEFTOVER: u8 = 2;
/// The monotonic clock starts at boot. Files on a disk outlive that, but rules do not.
const BOOT: Time = Time(0);

pub struct Watched {
    pub pod: PodRef,
    pub selection: Selection,
    ips: Ips,
    began_at: Time,
    addressed_at: Option<Time>,
    /// The IPs that the status has shown since the sandbox began. `None` until the pod is seen.
    carried_over: Option<Ips>,
    read_at: Option<Time>,
    sightings: BTreeMap<IpAddr, Sighting>,
}

struct Sighting {
    evidence: Evidence,
    /// Since when the evidence has said what it says now.
    since: Time,
    /// Above zero while the evidence is from before the sandbox.
    syncs_to_go: u8,
}

impl Watched {
    pub fn new(sandbox: &Sandbox, now: Time) -> Self {
        Self {
            pod: sandbox.pod().clone(),
            selection: Selection::new(now),
            ips: Ips::default(),
            began_at: now,
            addressed_at: None,
            carried_over: None,
            read_at: None,
            sightings: BTreeMap::new(),
        }
    }

    pub fn follow(&mut self, sandbox: &Sandbox, pod: Option<&Pod>) {
        self.pod.clone_from(sandbox.pod());
        self.ips = sandbox.ips();
        self.addressed_at = sandbox.addresses().first_seen().map(|(at, _)| at);
        if let Some(pod) = pod {
            self.selection.follow(pod.identity.as_ref());
            let shown = pod.status().unwrap_or_default();
            let so_far = self.carried_over.unwrap_or(shown);
            self.carried_over = Some(so_far.only(|ip| shown.contains(ip)));
        }
    }

    pub fn carry_nothing_over(&mut self) {
        self.carried_over = Some(Ips::default());
    }

    pub fn apply_reading(&mut self, found: &[Policed], now: Time) {
        let is_first_reading = self.read_at.replace(now).is_none();
        let before = mem::take(&mut self.sightings);
        let may_be_pods = |it: &&Policed| it.pod.as_ref().is_none_or(|pod| *pod == self.pod.name);
        for Policed { ip, evidence, .. } in found.iter().filter(may_be_pods) {
            let evidence = evidence.clone();
            let sighting = match before.get(ip) {
                Some(last) => last.followed_by(evidence, now),
                None => Sighting {
                    evidence,
                    since: now,
                    syncs_to_go: SYNCS_THAT_REPLACE_A_LEFTOVER * u8::from(is_first_reading),
                },
            };
            self.sightings.insert(*ip, sighting);
        }
    }

    /// Only a reading that arrived in this very step counts, so that the evidence is fresh.
    pub fn check(&self, engine: Engine, at_least: Duration, now: Time) -> Result<(), Awaited> {
        // It leaves such a pod alone, and so has nothing to show.
        if engine == Engine::KubeNetworkPolicies && self.selection.is_empty() {
            return Ok(());
        }
        if self.selection.has_failed && self.selection.policies().is_none() {
            return Err(Awaited::Policies);
        }
        if self.has_leftover() {
            return Err(Awaited::Leftover(engine));
        }
        let is_policed = |ip| {
            let sighting = self.sightings.get(&ip);
            sighting.is_some_and(|it| self.fits(&it.evidence, now) && it.since + at_least <= now)
        };
        match self.read_at == Some(now) && self.ips.iter().all(is_policed) {
            true => Ok(()),
            false => Err(Awaited::Engine(engine)),
        }
    }

    /// kube-router gives a pod the policies of whichever pods showed its IP early in the sync.
    fn fits(&self, evidence: &Evidence, now: Time) -> bool {
        match evidence {
            Evidence::File { written_at } => (BOOT..=now).contains(written_at),
            Evidence::Chain { policies, .. } => self.selection.policies() == Some(policies),
            Evidence::Diverted => true,
        }
    }

    pub fn has_leftover(&self) -> bool {
        let is_leftover = |it: &Sighting| match it.evidence {
            Evidence::File { written_at } => {
                written_at < self.addressed_at.unwrap_or(self.began_at)
            }
            Evidence::Chain { .. } | Evidence::Diverted => it.syncs_to_go > 0,
        };
        let carried_over = self.carried_over.unwrap_or_default();
        let mut new_ips = self.ips.iter().filter(|&ip| !carried_over.contains(ip));
        new_ips.any(|ip| self.sightings.get(&ip).is_some_and(is_leftover))
    }

    /// How soon undated evidence must be read, whatever the gate waits for: a leftover may be gone
    /// for only a moment.
    pub fn leftover_pause(&self, now: Time) -> Option<Duration> {
        match self.read_at {
            None => Some(Duration::ZERO),
            Some(_) if self.has_leftover() => Some(timers::READ_ENGINE.after(now - self.began_at)),
            Some(_) => None,
        }
    }

    pub fn ask_for_policies(&mut self, id: &SandboxId, node: &GateContext, step: &mut Step) {
        let mut sightings = self.ips.iter().filter_map(|ip| self.sightings.get(&ip));
        let is_in_doubt = self.selection.policies().is_none()
            || sightings.any(|it| !self.fits(&it.evidence, step.now));
        if is_in_doubt && self.selection.is_due(step.now) && node.pods.of(&self.pod).is_some() {
            step.effects.push(Effect::FindPolicies {
                sandbox: id.clone(),
                pod: self.pod.name.clone(),
                identity: self.selection.begin_asking(),
            });
        }
    }
}

impl Sighting {
    fn followed_by(&self, evidence: Evidence, now: Time) -> Self {
        let says_the_same = match (&self.evidence, &evidence) {
            (Evidence::Chain { policies: old, .. }, Evidence::Chain { policies: new, .. }) => {
                old == new && self.syncs_to_go == 0
            }
            _ => false,
        };
        let has_changed = self.evidence != evidence;
        Self {
            evidence,
            since: if has_changed && !says_the_same {
                now
            } else {
                self.since
            },
            syncs_to_go: self.syncs_to_go.saturating_sub(has_changed.into()),
        }
    }
}
