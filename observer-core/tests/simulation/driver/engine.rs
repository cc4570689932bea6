//! Reads the evidence that the engine's rules leave, and counts a pod's NetworkPolicies.

use observer_core::{Engine, Evidence, Identity, Input, PodName, Policed, SandboxId};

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
        let all = world.engine.current_rules().map(|it| evidence(world, it));
        let found = succeeds.then(|| all.filter(|it| pods.contains(&it.pod)).collect());
        oracle.asked_about_engine(world, takes, succeeds);
        oracle.engine_was_read(world.now, world.now + takes);
        let answer = Deliver(Input::Engine(found), Some(Question::Engine));
        self.agenda.add(world.now + takes, answer);
    }

    pub(super) fn count_policies(
        &mut self,
        world: &mut World,
        oracle: &mut Oracle,
        sandbox: SandboxId,
        identity: &Identity,
    ) -> Question {
        let pod = (identity.labels[POLICY_LABEL].parse()).expect("it is a label of the world's");
        let takes = world.lag(Source::Evidence);
        let succeeds = world.outages.apiserver <= world.now && !world.fails(Source::Evidence);
        let count = succeeds.then(|| world.policies_of(pod).count_ones() as usize);
        oracle.asked_about_engine(world, takes, succeeds);
        let question = Question::Policies(super::index_of(&sandbox));
        let answer = Deliver(Input::Policies(sandbox, count), Some(question));
        self.agenda.add(world.now + takes, answer);
        question
    }
}

fn evidence(world: &World, rule: &Rule) -> Policed {
    let evidence = match world.history.engine {
        Some(EngineKind::KubeRouter) => Evidence::Chain {
            name: format!("chain{}", rule.sync).into(),
            policies: rule.policies.count_ones() as usize,
        },
        _ => Evidence::File {
            written_at: time(rule.installed_at),
        },
    };
    Policed {
        pod: name_of(world, rule.pod),
        ip: rule.ip,
        evidence,
    }
}
