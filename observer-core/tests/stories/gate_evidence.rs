//! What the gate asks for besides the write, and when.

use std::{collections::BTreeMap, time::Duration};

use observer_core::*;

use crate::{
    gate::{gated, strict},
    story::*,
};

fn is_reading(effect: &Effect) -> bool {
    matches!(effect, Effect::ReadEngine(_))
}

fn is_policy_question(effect: &Effect) -> bool {
    matches!(effect, Effect::FindPolicies { .. })
}

#[test]
fn kube_routers_rules_are_read_when_a_sandbox_begins_and_felixs_files_only_at_the_gate() {
    for (engine, is_kube_router) in [(Engine::KubeRouter, true), (Engine::Calico, false)] {
        let mut story = gated(|it| it.engine = Some(engine));
        story.open("web", X);
        assert_eq!(story.asks(is_reading), is_kube_router);
        story.call("web", X);
        story.apply();
        assert_eq!(story.asks(is_policy_question), is_kube_router);
    }
}

#[test]
fn the_engine_is_read_again_after_a_pause() {
    let mut story = gated(|it| it.engine = Some(Engine::Calico));
    story.arrive();
    assert!(story.asks(is_reading));
    story.step(Input::Engine(Some(Vec::new())));
    assert!(!story.asks(is_reading));
    assert_eq!(story.sleep_until(is_reading), 10);
}

#[test]
fn policies_that_could_not_be_listed_are_asked_for_again_after_half_a_second() {
    let mut story = gated(|it| it.engine = Some(Engine::KubeRouter));
    story.arrive();
    assert!(story.asks(is_policy_question));
    story.step(Input::Policies("web".into(), None));
    story.wait(499);
    assert!(!story.asks(is_policy_question));
    story.wait(2);
    assert!(story.asks(is_policy_question));
}

#[test]
fn a_strict_gate_waits_for_the_backstop_and_not_for_the_keep_rule() {
    let mut story = strict_with_backstop();
    story.answer_trial(Trial::Keeping, Some(false), 1);
    story.answer_trial(Trial::Backstop, Some(false), 1);
    story.arrive();
    assert_eq!(story.gate_outcome(), None);
    assert!(story.node.health().problems[&Part::Backstop].contains("podip-observer-backstop"));
    story.answer_trial(Trial::Backstop, Some(true), 1);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn the_settle_time_starts_again_when_another_pod_stops_showing_the_ip() {
    let mut story = gated(|it| it.settle = Duration::from_millis(200));
    let other = serde_json::json!({"metadata": {"name": "other", "uid": "other"}});
    story.step(Input::Pod(parsed(&[other, status(X)])));
    story.arrive();
    story.wait(300);
    story.step(Input::PodDeleted(pod_of("other").name));
    story.wait(199);
    assert_eq!(story.gate_outcome(), None);
    story.wait(2);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn a_hold_ends_when_its_plugin_hangs_up() {
    let mut story = gated(|_| {});
    story.open("web", X);
    story.step(Input::GateCall(CallId(7), story.gate_call("web", X)));
    story.step(Input::HungUp(CallId(7)));
    assert_eq!(story.gate_outcome(), Some(GateOutcome::Ended));
    assert_eq!(story.reasons(), [""; 0]);
}

#[test]
fn a_sandbox_that_has_called_is_policy_questioned_once_and_is_no_bypass() {
    let mut story = gated(|_| {});
    story.wait(1);
    story.arrive();
    story.confirm("web", X);
    assert_eq!(story.count(|it| matches!(it, Note::Released { .. })), 1);
    assert_eq!(story.node.health().gate, GateState::Holding);
}

#[test]
fn a_late_call_is_policy_questioned_once_whether_or_not_the_runtime_has_listed_its_sandbox() {
    for is_listed in [false, true] {
        let mut story = gated(|_| {});
        story.wait(1);
        story.open("web", X);
        let call = story.gate_call("web", X);
        if is_listed {
            story.confirm("web", X);
        }
        story.wait(21_000);
        story.send_call(call);
        assert_eq!(story.count(|it| matches!(it, Note::Released { .. })), 1);
    }
}

#[test]
fn an_ip_that_the_cni_result_lacks_is_not_in_force() {
    let mut story = gated(|_| {});
    story.open("web", X);
    story.events([exec("web")]);
    story.apply();
    story.call("web", BOTH);
    story.read("web", contents("web", X, ""));
    assert_eq!(story.gate_outcome(), Some(GateOutcome::NoAddress));
}

#[test]
fn a_refused_sandbox_ends_with_its_netns_even_if_its_del_was_missed() {
    let mut story = gated(strict);
    story.open("web1", X);
    story.call("web1", X);
    story.wait(1001);
    story.call("web2", Y);
    story.read("web1", Contents::NoNetns);
    assert_eq!(story.count(|it| matches!(it, Note::Ended(_))), 1);
}

#[test]
fn a_sandboxs_annotations_tell_whether_its_pod_is_static() {
    for (source, is_static) in [("file", true), ("api", false)] {
        let annotations = BTreeMap::from([("kubernetes.io/config.source".into(), source.into())]);
        assert_eq!(SandboxAnnotations::from(&annotations).is_static, is_static);
    }
}

#[test]
fn ips_that_are_in_the_status_already_get_a_receipt_only_at_the_gate() {
    let mut story = gated(|_| {});
    story.pod(&[status(BOTH)]);
    story.open("web", BOTH);
    assert_eq!(story.write(), None);
    story.call("web", BOTH);
    story.pod(&[status(BOTH)]);
    story.apply();
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn a_refusal_counts_as_a_failure_even_if_the_sandbox_had_no_ip() {
    let mut story = gated(strict);
    story.call("web1", X);
    story.wait(1001);
    story.del("web1");
    story.open("web2", BOTH);
    assert_eq!(story.write(), None);
}

#[test]
fn a_call_that_lay_unread_leaves_no_sandbox_behind() {
    let mut story = gated(|_| {});
    let call = story.gate_call("web", X);
    story.wait(21_000);
    story.send_call(call);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::NotGated));
    assert_eq!(story.node.starts().count(), 0);
}

fn strict_with_backstop() -> Story {
    gated(|it| {
        strict(it);
        it.awaits_backstop = true;
        it.timeout = Duration::from_secs(20);
    })
}

#[test]
fn a_strict_gate_waits_for_a_pinned_claim_whatever_keeps_another_has() {
    for keeps in [0, 3] {
        let mut story = strict_with_backstop();
        story.answer_trial(Trial::Backstop, Some(true), 1);
        story.open("web", X);
        story.pod(&[status(X), claim_with_keeps("web", X, keeps)]);
        story.call("web", X);
        assert_eq!(story.gate_outcome(), None);
        story.apply_claim();
        assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    }
}

#[test]
fn a_pod_that_waits_for_the_backstop_has_it_tried_every_second() {
    for is_waiting in [true, false] {
        let mut story = strict_with_backstop();
        (0..25).for_each(|_| story.answer_trial(Trial::Backstop, Some(false), 0));
        story.open("web", BOTH);
        story.apply();
        if is_waiting {
            story.call("web", BOTH);
        }
        story.wait(1);
        let pause_ms = story.sleep_until(|it| matches!(it, Effect::Try(Trial::Backstop, _)));
        assert_eq!(pause_ms <= 1000, is_waiting, "{pause_ms}");
    }
}

#[test]
fn a_pod_that_went_before_its_call_is_not_waited_for() {
    let namesake = serde_json::json!({"metadata": {"uid": "another"}});
    for news in [
        Input::PodDeleted(parsed(&[]).name.clone()),
        Input::Pods(PodList::default()),
        Input::Pod(parsed(&[namesake])),
    ] {
        let mut story = gated(|_| {});
        story.pod(&[]);
        story.step(news);
        story.open("web", X);
        story.call("web", X);
        assert_eq!(story.gate_outcome(), Some(GateOutcome::Ended));
    }
}

#[test]
fn a_pod_is_held_while_a_write_that_takes_its_ip_back_is_on_its_way() {
    let mut story = gated(|_| {});
    story.open("web", X);
    story.wait(5);
    story.apply();
    story.events([address("web", AddressChange::Removed, X)]);
    story.read("web", contents("web", "", ""));
    story.list();
    let retraction = story.write().unwrap();
    story.events([address("web", AddressChange::Added, X)]);
    story.call("web", X);
    assert_eq!(story.gate_outcome(), None);
    story.store(&retraction);
    story.apply();
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn a_sandbox_that_is_in_force_is_sealed_although_its_cni_result_could_not_be_checked() {
    let mut story = gated(strict);
    story.open("web", X);
    story.call("web", BOTH);
    story.read("web", Contents::Unreadable);
    story.apply();
    story.events([address("web", AddressChange::Added, X6)]);
    story.apply();
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    assert_eq!(story.count(|it| matches!(it, Note::Sealed(_))), 1);
}
