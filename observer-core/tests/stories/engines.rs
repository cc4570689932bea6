//! Which of a policy engine's evidence is about this very sandbox.

use std::time::Duration;

use observer_core::*;
use serde_json::{Value, json};

use crate::{gate::gated, story::*};

const IN_FORCE: Option<GateOutcome> = Some(GateOutcome::InForce);

fn policed(pod: &str, ip: &str, evidence: Evidence) -> Vec<Policed> {
    let (pod, ip) = (Some(pod_of(pod).name), ip.parse().unwrap());
    vec![Policed { pod, ip, evidence }]
}

fn policies(names: &[&str]) -> Policies {
    let mut policies = Policies::default();
    names.iter().for_each(|name| policies.add(name));
    policies
}

fn chain(name: &str, applied: &[&str]) -> Vec<Policed> {
    let (name, policies) = (name.into(), policies(applied));
    policed("web", X, Evidence::Chain { name, policies })
}

fn diverted() -> Vec<Policed> {
    let (pod, ip, evidence) = (None, X.parse().unwrap(), Evidence::Diverted);
    vec![Policed { pod, ip, evidence }]
}

fn other_pod(phase: &str) -> Input {
    let other = json!({"metadata": {"name": "other", "uid": "other"}, "status": {"phase": phase}});
    Input::Pod(parsed(&[status(X), other]))
}

fn is_policy_question(effect: &Effect) -> bool {
    matches!(effect, Effect::FindPolicies { .. })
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

    fn is_selected_by(&mut self, names: &[&str]) {
        self.step(Input::Policies("web".into(), Some(policies(names))));
    }
}

fn patient(engine: Engine) -> Story {
    gated(|it| (it.engine, it.timeout) = (Some(engine), Duration::from_secs(20)))
}

/// `before` is what the engine had when the sandbox began. The policies `a` and `b` select the pod.
fn under(engine: Engine, before: Vec<Policed>) -> Story {
    let mut story = patient(engine);
    story.arrive();
    assert_eq!(story.engine_shows(before), None);
    story.is_selected_by(&["a", "b"]);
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
    assert_eq!(story.engine_shows(policed("web", X, file(now))), IN_FORCE);
    let leftover = Note::Waiting(Awaited::Leftover(Engine::Calico));
    assert_eq!(story.count(|it| *it == leftover), 1);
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
    assert_eq!(story.engine_shows([v4, v6].concat()), IN_FORCE);
}

#[test]
fn a_chain_counts_only_with_the_pods_own_policies_however_many_syncs_pass() {
    let mut story = under(Engine::KubeRouter, Vec::new());
    let others: [&[&str]; 4] = [&[], &["a"], &["a", "allow-all"], &["a", "b", "allow-all"]];
    for (sync, applied) in others.into_iter().enumerate() {
        assert_eq!(story.engine_shows(chain(&sync.to_string(), applied)), None);
    }
    assert_eq!(story.engine_shows(chain("last", &["b", "a"])), IN_FORCE);
}

#[test]
fn policies_are_listed_again_only_while_the_chain_has_others() {
    let mut story = under(Engine::KubeRouter, Vec::new());
    assert!(story.asks(is_policy_question));
    story.wait(1500);
    assert!(!story.asks(is_policy_question));
    assert_eq!(story.engine_shows(chain("A", &["a"])), None);
    assert!(story.asks(is_policy_question));
    story.is_selected_by(&["a"]);
    assert_eq!(story.engine_shows(chain("A", &["a"])), IN_FORCE);
}

#[test]
fn policies_that_were_listed_for_other_labels_do_not_count() {
    let mut story = under(Engine::KubeRouter, Vec::new());
    assert!(story.asks(is_policy_question));
    let labels: Value = json!({"metadata": {"labels": {"role": "new"}}});
    story.pod(&[status(X), claim("web", X), labels]);
    assert!(story.asks(is_policy_question));
    assert_eq!(story.engine_shows(chain("A", &["a", "b"])), None);
    story.is_selected_by(&["c"]);
    assert_eq!(story.engine_shows(chain("B", &["c"])), IN_FORCE);
}

#[test]
fn a_hold_without_the_list_of_policies_blames_that() {
    let mut story = gated(|it| it.engine = Some(Engine::KubeRouter));
    story.arrive();
    story.step(Input::Policies("web".into(), None));
    story.wait(1001);
    assert_eq!(
        story.gate_outcome(),
        Some(GateOutcome::TimedOut(Awaited::Policies))
    );
}

#[test]
fn a_namesakes_chain_for_the_same_ip_counts_only_after_two_more_syncs() {
    let mut story = under(Engine::KubeRouter, chain("A", &["a", "b"]));
    assert_eq!(story.engine_shows(chain("A", &["a", "b"])), None);
    assert_eq!(story.engine_shows(chain("B", &["a", "b"])), None);
    assert_eq!(story.engine_shows(chain("C", &["a", "b"])), IN_FORCE);
}

#[test]
fn an_ip_that_was_diverted_for_its_last_owner_must_leave_the_set_first() {
    let mut story = under(Engine::KubeNetworkPolicies, diverted());
    for found in [diverted(), diverted(), diverted(), Vec::new()] {
        assert_eq!(story.engine_shows(found), None);
    }
    assert_eq!(story.engine_shows(diverted()), IN_FORCE);
}

#[test]
fn a_leftover_that_a_reading_lists_twice_is_still_a_leftover() {
    for (engine, once) in [
        (Engine::KubeNetworkPolicies, diverted()),
        (Engine::KubeRouter, chain("A", &["a", "b"])),
    ] {
        let twice = [once.clone(), once.clone()].concat();
        let mut story = under(engine, once.clone());
        for found in [twice.clone(), twice, once] {
            assert_eq!(story.engine_shows(found), None, "{engine:?}");
        }
    }
}

#[test]
fn a_leftover_is_watched_while_the_gate_waits_for_something_else() {
    for (before, is_read) in [(diverted(), true), (Vec::new(), false)] {
        let mut story = patient(Engine::KubeNetworkPolicies);
        story.open("web", X);
        story.engine_shows(before);
        story.wait(50);
        assert_eq!(
            story.asks(|it| matches!(it, Effect::ReadEngine(_))),
            is_read
        );
    }
}

#[test]
fn kube_network_policies_has_nothing_to_show_for_a_pod_that_no_policy_selects() {
    let mut story = patient(Engine::KubeNetworkPolicies);
    story.step(other_pod("Succeeded"));
    story.arrive();
    assert_eq!(story.gate_outcome(), None);
    story.is_selected_by(&[]);
    assert_eq!(story.gate_outcome(), IN_FORCE);
}

#[test]
fn only_kube_network_policies_can_take_a_pod_for_a_finished_one_with_its_ip() {
    for (engine, evidence, outcome) in [
        (Engine::KubeNetworkPolicies, diverted(), None),
        (Engine::KubeRouter, chain("A", &["a", "b"]), IN_FORCE),
    ] {
        let mut story = under(engine, Vec::new());
        story.step(other_pod("Succeeded"));
        assert_eq!(story.engine_shows(evidence), outcome);
    }
}

#[test]
fn evidence_must_last_as_long_as_another_pod_showed_the_ip() {
    let mut story = patient(Engine::KubeNetworkPolicies);
    story.step(other_pod("Running"));
    story.arrive();
    story.engine_shows(Vec::new());
    story.is_selected_by(&["a"]);
    story.wait(700);
    story.step(Input::PodDeleted(pod_of("other").name));
    assert_eq!(story.engine_shows(diverted()), None);
    story.wait(650);
    assert_eq!(story.engine_shows(diverted()), None);
    story.wait(100);
    assert_eq!(story.engine_shows(diverted()), IN_FORCE);
}

/// The pod's status has had the IP since before the sandbox began.
fn with_the_ip_shown(engine: Engine) -> Story {
    let mut story = patient(engine);
    story.pod(&[status(X), claim("web", X)]);
    story.wait(5);
    story.open("web", X);
    story.call("web", X);
    story.is_selected_by(&["a"]);
    story
}

#[test]
fn evidence_carries_over_for_an_ip_that_the_status_has_shown_all_along() {
    let file = |written_at| policed("web", X, Evidence::File { written_at });
    for (engine, evidence, outcome) in [
        (Engine::KubeRouter, chain("A", &["a"]), IN_FORCE),
        (Engine::KubeNetworkPolicies, diverted(), IN_FORCE),
        (Engine::Calico, file(Time(1)), IN_FORCE),
        // From before the boot.
        (Engine::Calico, file(Time(-1)), None),
    ] {
        assert_eq!(
            with_the_ip_shown(engine).engine_shows(evidence),
            outcome,
            "{engine}"
        );
    }
}

#[test]
fn nothing_carries_over_once_the_status_has_lost_the_ip() {
    let mut story = with_the_ip_shown(Engine::KubeNetworkPolicies);
    story.pod(&[]);
    story.apply();
    assert_eq!(story.engine_shows(diverted()), None);
}
