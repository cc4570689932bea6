//! A sandbox is in force only once the engine polices it, and is not held for long after that.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use super::{Check, Exemption, Oracle, promise};
use crate::{
    agenda::ms,
    history::EngineKind,
    situation::Situation,
    world::{World, engine::Rule},
};

/// How long the gate may take to notice the engine's rules.
const NOTICE: Duration = ms(250);
const PAUSE_AFTER_FAILURE: Duration = ms(500);
const PROMPT_ANSWER: Duration = ms(5);

/// How one daemon has fared with the engine.
#[derive(Default)]
pub struct Readings {
    taken_at: Duration,
    arrives_at: Duration,
    /// The end of the last question that was slow or failed.
    hindered_until: Duration,
    /// Since when the daemon has said that a sandbox waits for the engine.
    awaited_since: BTreeMap<usize, Duration>,
}

impl Oracle {
    pub fn asked_about_engine(&mut self, world: &World, takes: Duration, succeeds: bool) {
        if takes > PROMPT_ANSWER || !succeeds {
            let heard_at = (world.now + takes).max(world.outages.freeze);
            let until = &mut self.daemon.readings.hindered_until;
            *until = (heard_at + PAUSE_AFTER_FAILURE * u32::from(!succeeds)).max(*until);
        }
    }

    pub fn engine_was_read(&mut self, taken_at: Duration, arrives_at: Duration) {
        let readings = &mut self.daemon.readings;
        (readings.taken_at, readings.arrives_at) = (taken_at, arrives_at);
    }

    pub fn gate_waits(&mut self, now: Duration, sandbox: usize, is_for_engine: bool) {
        let awaited_since = &mut self.daemon.readings.awaited_since;
        match is_for_engine {
            true => awaited_since.insert(sandbox, now),
            false => awaited_since.remove(&sandbox),
        };
    }

    pub(super) fn engine_polices(&self, world: &mut World, sandbox: usize, ip: IpAddr) -> Check {
        let Some(kind) = world.history.engine else {
            return Ok(());
        };
        let (it, readings) = (&world.sandboxes[sandbox], &self.daemon.readings);
        if has_nothing_to_do(world, sandbox) {
            return Ok(());
        }
        let is_proof = |rule: &Rule| {
            let will_stay = world.engine.will_keep(it.pod, ip);
            is_own(world, sandbox, rule) && (it.created_at < rule.installed_at || will_stay)
        };
        let is_policed = rule_at(world, sandbox, ip, world.now).is_some_and(is_proof);
        let has_just_arrived = world.now <= readings.arrives_at.max(world.outages.freeze);
        let seen = rule_at(world, sandbox, ip, readings.taken_at);
        let seen = seen.filter(|_| !is_policed && has_just_arrived);

        let own = world.policies_of(it.pod);
        // Only kube-router's evidence tells one pod's policies from another's.
        let looks_like_own = |rule: &Rule| kind != EngineKind::KubeRouter || rule.policies == own;
        let seen = seen.filter(|it| looks_like_own(it));
        let first_look = rule_at(world, sandbox, ip, it.created_at);
        let is_anothers_and_new = |rule: &Rule| {
            let is_new = match kind {
                EngineKind::KubeRouter => {
                    first_look.is_none() || it.created_at < rule.sync_began_at
                }
                EngineKind::Felix => it.created_at < rule.installed_at,
                EngineKind::KubeNetworkPolicies => has_had_gap(world, sandbox, ip),
            };
            rule.pod != it.pod && is_new
        };
        let is_anothers = |rule: &Rule| rule.pod != it.pod;
        let is_excused = self.exemptions.excuse_first([
            (Exemption::RuleWentAfterReading, seen.is_some_and(is_proof)),
            (
                Exemption::EngineStillSeesLastOwner,
                seen.is_some_and(is_anothers_and_new),
            ),
            (
                Exemption::NewDaemonMeetsLeftover,
                seen.is_some_and(is_anothers)
                    && world.shown_since.get(&(it.pod, ip)) < Some(&self.daemon.started_at),
            ),
        ]);
        promise!(
            InForceMeansPoliced,
            is_policed || is_excused,
            "s{sandbox} of p{} needs the policies {own:03b}, and may start while {ip} has {:?}",
            it.pod,
            rule_at(world, sandbox, ip, world.now)
        );
        let situation = match kind {
            EngineKind::KubeRouter => Situation::KubeRouterVouches,
            EngineKind::Felix => Situation::FelixVouches,
            EngineKind::KubeNetworkPolicies => Situation::KubeNetworkPoliciesVouches,
        };
        world.note(situation, true);
        Ok(())
    }

    /// The gate has just answered, in whatever way.
    pub(super) fn engine_was_noticed(
        &self,
        world: &mut World,
        sandbox: usize,
        called_at: Duration,
        heard_at: Duration,
    ) -> Check {
        let (it, readings) = (&world.sandboxes[sandbox], &self.daemon.readings);
        let Some(&awaited_since) = readings.awaited_since.get(&sandbox) else {
            return Ok(());
        };
        let met = Vec::from_iter(world.engine.rules.iter().filter(|rule| {
            is_named_for(world, sandbox, rule)
                && it.result.contains(&rule.ip)
                && rule.removed_at.is_none_or(|at| it.created_at < at)
        }));
        // Kubelet can also write an earlier sandbox's IP back after this one has been given it.
        let was_pods = |ip| {
            world
                .sandboxes_of(it.pod)
                .any(|other| other < sandbox && world.sandboxes[other].given.contains(ip))
        };
        let has_left_over = met.iter().any(|rule| {
            rule.shown_at < it.addressed_at || (was_pods(&rule.ip) && rule.installed_at < called_at)
        });
        let has_namesakes = met.iter().any(|rule| rule.pod != it.pod);
        let lacks_policy = |rule: &&Rule| rule.pod == it.pod && !is_own(world, sandbox, rule);
        let had_partial_chain = met.iter().any(lacks_policy);

        let times = it
            .result
            .iter()
            .map(|&ip| policed_since(world, sandbox, ip));
        if let Some(times) = times.collect::<Option<Vec<_>>>() {
            let policed_since = times.into_iter().max().unwrap_or(world.now);
            let hindered_until = readings.hindered_until.max(world.outages.freeze);
            // If another pod showed its IP meanwhile, the evidence must last for as long again.
            let was_shared = (world.shown_until.iter()).any(|(&(pod, ip), &until)| {
                pod != it.pod && it.result.contains(&ip) && it.created_at < until
            });
            let probation = match was_shared {
                true => awaited_since - it.created_at,
                false => Duration::ZERO,
            };
            let due_at = policed_since.max(awaited_since).max(hindered_until) + probation;
            let is_late = due_at + NOTICE < world.now;
            let looked_late = it.created_at < self.daemon.started_at
                || (world.history.engine != Some(EngineKind::Felix)
                    && met.iter().any(|rule| {
                        rule.installed_at <= hindered_until + NOTICE
                            || (called_at..heard_at).contains(&rule.installed_at)
                    }));
            let is_excused = self.exemptions.excuse_first([
                (Exemption::SandboxInheritsRule, is_late && has_left_over),
                (Exemption::RulePrecedesFirstReading, is_late && looked_late),
            ]);
            promise!(
                PolicedMeansReleased,
                !is_late || is_excused,
                "s{sandbox} has been policed from {policed_since:?}, and was held until now"
            );
        }
        world.note(Situation::NamesakeLeavesEvidence, has_namesakes);
        world.note(Situation::ChainLacksPolicy, had_partial_chain);
        Ok(())
    }
}

fn has_nothing_to_do(world: &World, sandbox: usize) -> bool {
    world.history.engine == Some(EngineKind::KubeNetworkPolicies)
        && world.policies_of(world.sandboxes[sandbox].pod) == 0
}

/// Whether kube-network-policies had one of the IPs in its set when the sandbox began. The set can
/// then pass from one owner to the next with nothing to show for it.
pub(super) fn finds_its_ip_diverted(world: &World, sandbox: usize) -> bool {
    let it = &world.sandboxes[sandbox];
    let was_diverted = |&ip: &IpAddr| rule_at(world, sandbox, ip, it.created_at).is_some();
    world.history.engine == Some(EngineKind::KubeNetworkPolicies)
        && it.result.iter().any(was_diverted)
}

/// Whether the IP has been without a rule at some time since the sandbox began.
fn has_had_gap(world: &World, sandbox: usize, ip: IpAddr) -> bool {
    let began_at = world.sandboxes[sandbox].created_at;
    let removals = world.engine.rules.iter().filter_map(|it| it.removed_at);
    let mut times = removals.filter(|&at| began_at < at).chain([began_at]);
    times.any(|at| rule_at(world, sandbox, ip, at).is_none())
}

/// Whether the rule's evidence could be taken for the sandbox's, if the IP is the same.
fn is_named_for(world: &World, sandbox: usize, rule: &Rule) -> bool {
    match world.history.engine {
        Some(EngineKind::KubeNetworkPolicies) => rule.policies != 0,
        _ => world.pods[rule.pod].name == world.pods[world.sandboxes[sandbox].pod].name,
    }
}

/// It is for this very pod, and has just that pod's policies.
fn is_own(world: &World, sandbox: usize, rule: &Rule) -> bool {
    let pod = world.sandboxes[sandbox].pod;
    rule.pod == pod && rule.policies == world.policies_of(pod)
}

/// The one for the IP under the name of the sandbox's pod.
fn rule_at<'a>(world: &'a World, sandbox: usize, ip: IpAddr, time: Duration) -> Option<&'a Rule> {
    world.engine.rules.iter().find(|it| {
        let was_installed = it.installed_at <= time && it.removed_at.is_none_or(|at| time < at);
        it.ip == ip && is_named_for(world, sandbox, it) && was_installed
    })
}

/// Without a break, through any number of syncs.
fn policed_since(world: &World, sandbox: usize, ip: IpAddr) -> Option<Duration> {
    let own_at = |time| rule_at(world, sandbox, ip, time).filter(|it| is_own(world, sandbox, it));
    let earlier = |rule: &&Rule| own_at(rule.installed_at - Duration::from_nanos(1));
    let first = std::iter::successors(own_at(world.now), earlier).last()?;
    Some(first.installed_at)
}
