//! The node's policy engine. It hears of pods through a watch, and installs rules in syncs that take
//! time. The rules outlive their pod until the next sync, and outlive the engine too.
//!
//! kube-router reads the pods twice in a sync, first for the IPs that each policy covers and then for
//! the chains, and replaces every chain. Felix reads them once, and touches only what has changed.
//! kube-network-policies reads them once too, and shows only which IPs a policy selects.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    net::IpAddr,
    time::Duration,
};

use fastrand::Rng;

use super::{World, tell};
use crate::{
    agenda::{Dice, ms},
    history::{EngineKind, Source},
};

/// A bit for each of the namespace's NetworkPolicies.
pub type Policies = u8;

#[derive(Default)]
pub struct Engine {
    /// All that were ever installed.
    pub rules: Vec<Rule>,
    /// Its steps die with it.
    life: u32,
    is_down: bool,
    /// Changes to pods that are on their way to it.
    watch: VecDeque<(usize, Option<CachedPod>)>,
    hears_at: Duration,
    cache: BTreeMap<usize, CachedPod>,
    is_syncing: bool,
    wants_sync: bool,
    syncs: u32,
}

/// A pod that is unfinished and has IPs.
#[derive(Clone, PartialEq)]
struct CachedPod {
    /// Each with the time when it came into the status.
    ips: Vec<(IpAddr, Duration)>,
    is_running: bool,
}

/// What is applied to the traffic of one IP.
#[derive(Clone, Debug)]
pub struct Rule {
    pub pod: usize,
    pub ip: IpAddr,
    pub policies: Policies,
    /// When the IP came into the status that the rule was made from.
    pub shown_at: Duration,
    pub sync: u32,
    pub sync_began_at: Duration,
    pub installed_at: Duration,
    pub removed_at: Option<Duration>,
}

pub enum Step {
    Hear,
    MakeRules {
        began_at: Duration,
        covered: BTreeMap<IpAddr, Policies>,
    },
    Install(Vec<Rule>),
    Return,
}

impl Engine {
    /// Whether it has no reason, present or on its way, to drop the pod's rule for the IP.
    pub fn will_keep(&self, pod: usize, ip: IpAddr) -> bool {
        let has_ip = |cached: Option<&CachedPod>| {
            cached.is_some_and(|cached| cached.ips.iter().any(|it| it.0 == ip))
        };
        let mut news = self.watch.iter().filter(|it| it.0 == pod);
        (self.is_down || has_ip(self.cache.get(&pod))) && news.all(|it| has_ip(it.1.as_ref()))
    }

    pub fn current_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|it| it.removed_at.is_none())
    }
}

impl World<'_> {
    /// Those that select the pod. A namesake has other labels.
    pub fn policies_of(&self, pod: usize) -> Policies {
        Rng::with_seed(!self.history.pods[pod].seed).u8(..8)
    }

    pub(super) fn notify_engine(&mut self, pod: usize) {
        if self.history.engine.is_some() && !self.engine.is_down {
            let at = self.now + self.lag(Source::EngineWatch);
            self.engine.hears_at = self.engine.hears_at.max(at);
            self.engine.watch.push_back((pod, self.as_cached(pod)));
            self.plan_engine_step(self.engine.hears_at, Step::Hear);
        }
    }

    pub(super) fn kill_engine(&mut self) {
        self.engine = Engine {
            rules: mem::take(&mut self.engine.rules),
            life: self.engine.life + 1,
            is_down: true,
            syncs: self.engine.syncs,
            ..Engine::default()
        };
        self.plan_engine_step(self.now, Step::Return);
    }

    pub(super) fn engine_step(&mut self, life: u32, step: Step) {
        if life != self.engine.life {
            return;
        }
        if self.now < self.outages.engine {
            return self.plan_engine_step(self.outages.engine, step);
        }
        match step {
            Step::Hear => {
                let (pod, cached) = self.engine.watch.pop_front().expect("each has a step");
                let before = match cached.clone() {
                    Some(cached) => self.engine.cache.insert(pod, cached),
                    None => self.engine.cache.remove(&pod),
                };
                self.engine.wants_sync |= before != cached;
            }
            Step::MakeRules { began_at, covered } => self.make_rules(began_at, &covered),
            Step::Install(rules) => self.install(rules),
            Step::Return => {
                let pods = 0..self.pods.len();
                let cached = pods.filter_map(|pod| Some((pod, self.as_cached(pod)?)));
                self.engine.cache = cached.collect();
                (self.engine.is_down, self.engine.wants_sync) = (false, true);
            }
        }
        if !self.engine.is_syncing && mem::take(&mut self.engine.wants_sync) {
            self.begin_sync();
        }
    }

    fn as_cached(&self, pod: usize) -> Option<CachedPod> {
        let object = self.pods[pod].object.as_ref()?;
        let with_time = |ip| (ip, self.shown_since[&(pod, ip)]);
        let ips = Vec::from_iter(object.ips().into_iter().map(with_time));
        let is_policed =
            object.is_live() && !ips.is_empty() && object.0["spec"]["hostNetwork"] != true;
        let is_running = object.phase() == "Running";
        is_policed.then_some(CachedPod { ips, is_running })
    }

    fn begin_sync(&mut self) {
        self.engine.is_syncing = true;
        self.engine.syncs += 1;
        let mut covered = BTreeMap::new();
        for (&pod, cached) in &self.engine.cache {
            for &(ip, _) in &cached.ips {
                *covered.entry(ip).or_default() |= self.policies_of(pod);
            }
        }
        let began_at = self.now;
        self.after_half_a_sync(Step::MakeRules { began_at, covered });
    }

    fn make_rules(&mut self, sync_began_at: Duration, covered: &BTreeMap<IpAddr, Policies>) {
        let mut rules = Vec::new();
        for (&pod, cached) in &self.engine.cache {
            rules.extend(cached.ips.iter().map(|&(ip, shown_at)| Rule {
                pod,
                ip,
                policies: match self.history.engine {
                    Some(EngineKind::KubeRouter) => covered.get(&ip).copied().unwrap_or_default(),
                    _ => self.policies_of(pod),
                },
                shown_at,
                sync: self.engine.syncs,
                sync_began_at,
                installed_at: Duration::MAX,
                removed_at: None,
            }));
        }
        self.after_half_a_sync(Step::Install(rules));
    }

    fn install(&mut self, mut rules: Vec<Rule>) {
        fn ips_of<'a>(pod: usize, rules: impl Iterator<Item = &'a Rule>) -> Vec<IpAddr> {
            rules.filter(|it| it.pod == pod).map(|it| it.ip).collect()
        }
        let untouched = Vec::from_iter((0..self.pods.len()).filter(|&pod| {
            self.history.engine == Some(EngineKind::Felix)
                && ips_of(pod, rules.iter()) == ips_of(pod, self.engine.current_rules())
        }));
        rules.retain(|it| !untouched.contains(&it.pod));
        for old in &mut self.engine.rules {
            if !untouched.contains(&old.pod) {
                old.removed_at.get_or_insert(self.now);
            }
        }
        rules.iter_mut().for_each(|it| it.installed_at = self.now);
        self.engine.rules.extend(rules);
        self.engine.is_syncing = false;
        let in_short = |it: &Rule| format!("p{} {} {:03b}", it.pod, it.ip, it.policies);
        tell!(
            self,
            "the engine has the rules {:?}",
            Vec::from_iter(self.engine.current_rules().map(in_short))
        );
    }

    fn after_half_a_sync(&mut self, step: Step) {
        let takes = self.dice(Source::EngineSync).between(ms(10), ms(130));
        let at = self.now + takes + self.lag(Source::EngineSync);
        self.plan_engine_step(at, step);
    }

    /// The engine reacts to the daemon's writes, so its steps do not keep the world busy.
    fn plan_engine_step(&mut self, at: Duration, step: Step) {
        (self.agenda).add(at, super::Step::Engine(self.engine.life, step));
    }
}
