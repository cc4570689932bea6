//! Reads the evidence that the engine's rules leave, and finds a pod's NetworkPolicies.

use observer_core::{Engine, Evidence, Identity, Input, PodName, Policed, Policies, SandboxId};

use super::{Daemon, Step::Deliver, Step::ReadEngine, name_of, time};
use crate::{
    history::{EngineKind, Source},
    oracle::{Oracle, Question},
    world::{World, engine::Rule, pod_object::POLICY_LABEL},
};

pub fn named(world: &World) -> Option<Engine> {
    world.history.engine.map(|kind| match kind {
        EngineKind::KubeRouter => Engine::KubeRouter,
        EngineKind::Felix => Engine::Calico,
        EngineKind::KubeNetworkPolicies => Engine::KubeNetworkPolicies,
    })
}

impl Daemon {
    pub(super) fn read_engine_soon(
        &mut self,
        world: &mut World,
        oracle: &mut Oracle,
        pods: Vec<PodName>,
    ) -> Question {
        let takes = world.lag(Source::Evidence);
        oracle.asked_about_engine(world, takes, true);
        self.agenda.add(world.now + takes, ReadEngine(pods));
        Question::Engine
    }

    pub(super) fn read_engine(&mut self, world: &mut World, oracle: &mut Oracle, pods: &[PodName]) {
        let (takes, succeeds) = (world.lag(Source::Evidence), !world.fails(Source::Evidence));
        let all = world
            .engine
            .current_rules()
            .filter_map(|it| evidence(world, it));
        let found = succeeds.then(|| {
            all.filter(|it| it.pod.iter().all(|pod| pods.contains(pod)))
                .collect()
        });
        oracle.asked_about_engine(world, takes, succeeds);
        oracle.engine_was_read(world.now, world.now + takes);
        let answer = Deliver(Input::Engine(found), Some(Question::Engine));
        self.agenda.add(world.now + takes, answer);
    }

    pub(super) fn find_policies(
        &mut self,
        world: &mut World,
        oracle: &mut Oracle,
        sandbox: SandboxId,
        identity: &Identity,
    ) -> Question {
        let pod = (identity.labels[POLICY_LABEL].parse()).expect("it is a label of the world's");
        let takes = world.lag(Source::Evidence);
        let succeeds = world.outages.apiserver <= world.now && !world.fails(Source::Evidence);
        let found = succeeds.then(|| named_policies(world.policies_of(pod)));
        oracle.asked_about_engine(world, takes, succeeds);
        let question = Question::Policies(super::index_of(&sandbox));
        let answer = Deliver(Input::Policies(sandbox, found), Some(question));
        self.agenda.add(world.now + takes, answer);
        question
    }
}

fn named_policies(bits: u8) -> Policies {
    let mut policies = Policies::default();
    for bit in (0..8).filter(|bit| bits >> bit & 1 == 1) {
        policies.add(&format!("policy{bit}"));
    }
    policies
}

fn evidence(world: &World, rule: &Rule) -> Option<Policed> {
    let name = Some(name_of(world, rule.pod));
    let (pod, evidence) = match world.history.engine? {
        EngineKind::KubeRouter => (
            name,
            Evidence::Chain {
                name: format!("chain{}", rule.sync).into(),
                policies: named_policies(rule.policies),
            },
        ),
        EngineKind::Felix => (
            name,
            Evidence::File {
                written_at: time(rule.installed_at),
            },
        ),
        EngineKind::KubeNetworkPolicies if rule.policies == 0 => return None,
        EngineKind::KubeNetworkPolicies => (None, Evidence::Diverted),
    };
    Some(Policed {
        pod,
        ip: rule.ip,
        evidence,
    })
}
