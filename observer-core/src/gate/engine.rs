//! Decides whether the policy engine enforces policy for a given sandbox. The engine's evidence
//! names only a pod and an IP, so it may be about an earlier sandbox, or an earlier pod of that
//! name.
//!
//! Calico's Felix writes a status file. It counts if it is newer than the sandbox's address.
//!
//! kube-router's iptables chain has no timestamp. So the rules are read once when a sandbox begins,
//! and a chain that exists by then counts only after two more syncs, since the first of them may
//! have begun before the sandbox.
//!
//! A sync reads the pods twice, for the policies and for the chains. A pod that appears in between
//! gets a chain that allows everything, so its first chain counts only if it has all of the pod's
//! policies. So do the next chains after kubelet erases the IP, since the pod then appears anew.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use super::context::GateContext;
use crate::{
    Effect, Engine, Evidence, GateCall, Ips, PodName, Policed, SandboxId, Time, polling::Polling,
    sandbox::Sandbox, step::Step, timers,
};

/// The age of a chain that was there before its sandbox.
const INHERITED_AGE: i8 = -2;
/// After an erasure, the next chain that is read may predate the IP's return, and the sync of the
/// one after it may have begun before that return.
const INCOMPLETE_CHAINS_AFTER_ERASURE: i8 = 2;

#[derive(Default)]
pub struct EngineEvidence {
    watched: BTreeMap<SandboxId, SandboxEvidence>,
    /// The sandboxes that the reading in flight is for.
    reading: Option<Vec<SandboxId>>,
    read_at: Option<Time>,
    has_failed: bool,
    next_reading: Option<Time>,
}

struct SandboxEvidence {
    pod: PodName,
    read_at: Option<Time>,
    evidence_by_ip: BTreeMap<IpAddr, AgedEvidence>,
    policies: PolicyCount,
    /// The IPs in the pod's status.
    shown: Ips,
    /// The status has lost an IP since the sandbox began.
    was_erased: bool,
}

struct AgedEvidence {
    evidence: Evidence,
    /// Counts a chain's syncs: 0 for the first that began after the sandbox, and one more for each
    /// since.
    age: i8,
    /// Up to this age, a chain may lack policies.
    incomplete_until: i8,
}

/// How many NetworkPolicies select the pod.
#[derive(Clone, Copy)]
enum PolicyCount {
    Unknown(Polling),
    Known(usize),
}

impl EngineEvidence {
    pub fn deadline(&self) -> Option<Time> {
        self.next_reading
    }

    /// Whether the engine enforces policy for the sandbox. Only a reading that arrived in this very
    /// step counts, so that the evidence is fresh.
    pub(super) fn polices(&self, sandbox: &Sandbox, called_at: Time, now: Time) -> bool {
        let Some(watched) = (self.watched.get(sandbox.id())).filter(|it| it.read_at == Some(now))
        else {
            return false;
        };
        let addressed_at =
            (sandbox.addresses().first_seen()).map_or(called_at, |(at, _)| at.min(called_at));
        let is_proof = |it: &AgedEvidence| match (&it.evidence, watched.policies) {
            (Evidence::File { written_at }, _) => (addressed_at..=now).contains(written_at),
            (Evidence::Chain { policies, .. }, PolicyCount::Known(all)) if *policies >= all => {
                it.age >= 0
            }
            (Evidence::Chain { .. }, _) => it.age > it.incomplete_until,
        };
        (sandbox.ips().iter()).all(|ip| watched.evidence_by_ip.get(&ip).is_some_and(is_proof))
    }

    /// `found` is `None` if the evidence could not be read.
    pub fn apply_reading(&mut self, found: Option<Vec<Policed>>, now: Time) {
        let sandboxes = self.reading.take().unwrap_or_default();
        self.read_at = Some(now);
        self.has_failed = found.is_none();
        let Some(found) = found else { return };
        for id in sandboxes {
            if let Some(watched) = self.watched.get_mut(&id) {
                watched.update(&found, now);
            }
        }
    }

    pub fn apply_policy_count(&mut self, sandbox: &SandboxId, count: Option<usize>, now: Time) {
        if let Some(watched) = self.watched.get_mut(sandbox) {
            let retry = Polling::first_after(timers::AFTER_FAILED_ENGINE_READ, now);
            watched.policies = count.map_or(PolicyCount::Unknown(retry), PolicyCount::Known);
        }
    }

    /// Whether the sandbox has a chain from before it began. The engine's syncs must then be counted
    /// all through the hold, since none may come after it.
    pub(super) fn has_inherited_chain(&self, sandbox: &SandboxId) -> bool {
        let mut evidence = self
            .watched
            .get(sandbox)
            .into_iter()
            .flat_map(|it| it.evidence_by_ip.values());
        evidence.any(|it| it.age < 0 && matches!(it.evidence, Evidence::Chain { .. }))
    }

    /// `calls` are those that need the engine's evidence now.
    pub(super) fn ask_if_due(&mut self, calls: &[&GateCall], node: &GateContext, step: &mut Step) {
        let Some(engine) = node.gate.engine else {
            return;
        };
        self.update_watched(node, step.now);
        if engine == Engine::KubeRouter {
            for call in calls {
                self.count_policies(call, node, step);
            }
        }
        let wanted = self.wanted_readings(engine, calls, step.now);
        self.read_if_due(wanted, step);
    }

    /// Each sandbox that needs a reading, with the pause that it asks for after the last reading.
    fn wanted_readings(
        &self,
        engine: Engine,
        calls: &[&GateCall],
        now: Time,
    ) -> BTreeMap<SandboxId, Duration> {
        let pause = |call: &GateCall| timers::READ_ENGINE.after(now - call.at);
        let mut wanted =
            BTreeMap::from_iter(calls.iter().map(|it| (it.sandbox.clone(), pause(it))));
        if engine == Engine::KubeRouter {
            let unread = self.watched.iter().filter(|(_, it)| it.read_at.is_none());
            wanted.extend(unread.map(|(id, _)| (id.clone(), Duration::ZERO)));
        }
        wanted
    }

    /// One reading serves all sandboxes, so the shortest of their pauses applies.
    fn read_if_due(&mut self, wanted: BTreeMap<SandboxId, Duration>, step: &mut Step) {
        self.next_reading = None;
        let Some(&pause) = wanted.values().min().filter(|_| self.reading.is_none()) else {
            return;
        };
        let pause = if self.has_failed {
            timers::AFTER_FAILED_ENGINE_READ
        } else {
            pause
        };
        self.next_reading = self
            .read_at
            .map(|at| at + pause)
            .filter(|&due| due > step.now);
        if self.next_reading.is_none() {
            let pods = wanted.keys().filter_map(|id| self.watched.get(id));
            let pods = BTreeSet::from_iter(pods.map(|it| it.pod.clone()));
            step.effects.push(Effect::ReadEngine(Vec::from_iter(pods)));
            self.reading = Some(Vec::from_iter(wanted.into_keys()));
        }
    }

    fn update_watched(&mut self, node: &GateContext, now: Time) {
        self.watched
            .retain(|id, _| node.sandboxes.get(id).is_some_and(|it| !it.is_confirmed()));
        for sandbox in node.sandboxes.unconfirmed() {
            if sandbox.set_up().cni_add_at().is_some() || sandbox.set_up().has_called_gate() {
                let entry = self.watched.entry(sandbox.id().clone());
                let watched = entry.or_insert_with(|| SandboxEvidence::new(now));
                watched.pod.clone_from(&sandbox.pod().name);
                if let Some(tracked) = node.pods.of(sandbox.pod()) {
                    watched
                        .distrust_chains_of_erased_ips(tracked.pod().status().unwrap_or_default());
                }
            }
        }
    }

    fn count_policies(&mut self, call: &GateCall, node: &GateContext, step: &mut Step) {
        let identity = node
            .pods
            .of(&call.pod)
            .and_then(|it| it.pod().identity.as_ref());
        let (Some(watched), Some(identity)) = (self.watched.get_mut(&call.sandbox), identity)
        else {
            return;
        };
        if let PolicyCount::Unknown(polling) = &mut watched.policies
            && polling.is_due(step.now)
        {
            polling.mark_asked();
            step.effects.push(Effect::CountPolicies {
                sandbox: call.sandbox.clone(),
                namespace: watched.pod.namespace.clone(),
                identity: Arc::clone(identity),
            });
        }
    }
}

impl SandboxEvidence {
    fn new(now: Time) -> Self {
        Self {
            pod: PodName::default(),
            read_at: None,
            evidence_by_ip: BTreeMap::new(),
            policies: PolicyCount::Unknown(Polling::first_after(Duration::ZERO, now)),
            shown: Ips::default(),
            was_erased: false,
        }
    }

    fn update(&mut self, found: &[Policed], now: Time) {
        let is_first_reading = self.read_at.replace(now).is_none();
        let before = std::mem::take(&mut self.evidence_by_ip);
        for Policed { ip, evidence, .. } in found.iter().filter(|it| it.pod == self.pod) {
            let age = match before.get(ip) {
                None if is_first_reading => INHERITED_AGE,
                None => 0,
                Some(last) if is_same_chain(&last.evidence, evidence) => last.age,
                Some(last) => last.age.saturating_add(1),
            };
            let evidence = evidence.clone();
            let incomplete_until = match before.get(ip) {
                Some(last) => last.incomplete_until,
                None if self.was_erased => INCOMPLETE_CHAINS_AFTER_ERASURE - 1,
                None => 0,
            };
            self.evidence_by_ip.insert(
                *ip,
                AgedEvidence {
                    evidence,
                    age,
                    incomplete_until,
                },
            );
        }
    }

    fn distrust_chains_of_erased_ips(&mut self, status: Ips) {
        self.was_erased |= !self.shown.is_within(status);
        self.shown = status;
        for (&ip, it) in &mut self.evidence_by_ip {
            if !status.contains(ip) {
                it.incomplete_until = it.age.saturating_add(INCOMPLETE_CHAINS_AFTER_ERASURE);
            }
        }
    }
}

fn is_same_chain(one: &Evidence, other: &Evidence) -> bool {
    matches!(
        (one, other),
        (Evidence::Chain { name: one, .. }, Evidence::Chain { name: other, .. }) if one == other
    )
}
