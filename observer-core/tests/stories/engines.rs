//! Which of a policy engine's evidence is about this very sandbox.

use observer_core::*;

use crate::{gate::gated, story::*};

fn policed(pod: &str, ip: &str, evidence: Evidence) -> Vec<Policed> {
    let (pod, ip) = (pod_of(pod).name, ip.parse().unwrap());
    vec![Policed { pod, ip, evidence }]
}

fn chain(name: &str, policies: usize) -> Vec<Policed> {
    let name = name.into();
    policed("web", X, Evidence::Chain { name, policies })
}

impl Story {
    /// Waits for the next question about the engine, and answers it.
    fn engine_shows(&mut self, found: Vec<Policed>) -> Option<GateOutcome> {
        while !self.asks(|it| matches!(it, Effect::ReadEngine(_))) {
            self.wait(1);
            assert_eq!(self.gate_outcome(), None);
        }
        self.step(Input::Engine(Some(found)));
        self.gate_outcome()
    }
}

/// `before` is what kube-router had for the pod's name when the sandbox began.
fn under_kube_router(before: Vec<Policed>, policies: Option<usize>) -> Story {
    let mut story = gated(|it| it.engine = Some(Engine::KubeRouter));
    story.arrive();
    assert_eq!(story.engine_shows(before), None);
    story.step(Input::Policies("web".into(), policies));
    story
}

#[test]
fn felixs_file_counts_if_it_has_the_pods_ip_and_is_newer_than_the_address() {
    let mut story = gated(|it| it.engine = Some(Engine::Calico));
    story.wait(5);
    story.arrive();
    story.wait(5);
    let file = |written_at| Evidence::File { written_at };
    let (now, before) = (story.now, Time(-1));
    for stale in [
        policed("web", X, file(before)),
        policed("web", Y, file(now)),
        policed("other", X, file(now)),
        policed("web", X, file(Time(i64::MAX))),
    ] {
        assert_eq!(story.engine_shows(stale), None);
    }
    assert_eq!(
        story.engine_shows(policed("web", X, file(now))),
        Some(GateOutcome::InForce)
    );
}

#[test]
fn each_of_a_dual_stack_pods_ips_needs_evidence() {
    let mut story = gated(|it| it.engine = Some(Engine::Calico));
    story.open("web", BOTH);
    story.apply();
    story.call("web", BOTH);
    story.wait(5);
    let written_at = story.now;
    let [v4, v6] = [X, X6].map(|ip| policed("web", ip, Evidence::File { written_at }));
    assert_eq!(story.engine_shows(v4.clone()), None);
    assert_eq!(
        story.engine_shows([v4, v6].concat()),
        Some(GateOutcome::InForce)
    );
}

#[test]
fn a_new_chain_with_all_of_the_pods_policies_counts_at_once() {
    let mut story = under_kube_router(Vec::new(), Some(2));
    assert_eq!(
        story.engine_shows(chain("A", 2)),
        Some(GateOutcome::InForce)
    );
}

#[test]
fn a_new_chain_that_may_lack_a_policy_counts_only_after_another_sync() {
    for policies in [Some(2), None] {
        let mut story = under_kube_router(Vec::new(), policies);
        assert_eq!(story.engine_shows(chain("A", 1)), None);
        assert_eq!(story.engine_shows(chain("A", 1)), None);
        assert_eq!(
            story.engine_shows(chain("B", 1)),
            Some(GateOutcome::InForce)
        );
    }
}

#[test]
fn a_namesakes_chain_for_the_same_ip_counts_only_after_two_more_syncs() {
    let mut story = under_kube_router(chain("A", 2), Some(2));
    assert_eq!(story.engine_shows(chain("A", 2)), None);
    assert_eq!(story.engine_shows(chain("B", 2)), None);
    assert_eq!(
        story.engine_shows(chain("C", 2)),
        Some(GateOutcome::InForce)
    );
}

#[test]
fn after_an_erasure_two_more_chains_may_lack_a_policy() {
    let mut story = under_kube_router(Vec::new(), Some(2));
    assert_eq!(story.engine_shows(chain("A", 1)), None);
    story.pod(&[]);
    story.apply();
    assert_eq!(story.engine_shows(chain("B", 1)), None);
    assert_eq!(story.engine_shows(chain("C", 1)), None);
    assert_eq!(
        story.engine_shows(chain("D", 1)),
        Some(GateOutcome::InForce)
    );
}
