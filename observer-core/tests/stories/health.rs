//! The problems that follow from what happens at the gate.

use std::time::Duration;

use observer_core::*;
use serde_json::{Value, json};

use crate::{
    gate::{gated, strict},
    story::*,
};

const MINUTE: u64 = 60_000;

fn with_engine(gate: &mut GateSettings) {
    gate.engine = Some(Engine::Calico);
}

fn strict_with_engine(gate: &mut GateSettings) {
    strict(gate);
    with_engine(gate);
}

impl Story {
    /// Ends the problems that every daemon starts with.
    fn reach_apiserver(mut self) -> Self {
        self.step(Input::Apiserver(Ok(())));
        self.step(Input::Problem(Part::Permission, None));
        self.step(Input::Problem(Part::NodeName, None));
        self
    }

    fn problems(&self) -> String {
        Vec::from_iter(self.node.health().problems.into_values()).join("\n")
    }

    /// Wakes the node only when it has asked to be, and returns the milliseconds until the change.
    fn sleep_until_problems_change(&mut self) -> u64 {
        let (before, began_at) = (self.problems(), self.now);
        while self.problems() == before {
            self.now = self.now.max(self.node.deadline().expect("a deadline"));
            assert!(self.now - began_at < Duration::from_secs(600), "{before}");
            self.step(Input::Tick);
        }
        (self.now - began_at + Duration::from_micros(500)).as_millis() as u64
    }

    fn subscribe(&mut self, id: u64, name: &str) {
        let subscriber = Subscriber {
            name: name.into(),
            namespaces: Vec::new(),
            acknowledged: 0,
        };
        self.step(Input::Subscriber(id, Some(subscriber)));
    }

    fn outlast_hold(&mut self) -> GateOutcome {
        self.wait(1001);
        self.gate_outcome().expect("an answer")
    }
}

#[test]
fn a_pod_that_waits_in_vain_is_a_problem_that_lapses_and_leaves_the_daemon_ready() {
    for (mode, words) in [
        (with_engine as fn(&mut _), "timed out"),
        (strict_with_engine, "refused"),
    ] {
        let mut story = gated(mode).reach_apiserver();
        story.arrive();
        assert_eq!(story.problems(), "");
        story.outlast_hold();
        let problems = story.problems();
        assert!(problems.contains(words), "{problems}");
        assert!(problems.contains("Calico to police"), "{problems}");
        let health = story.node.health();
        assert!(health.reason_not_ready().is_none() && health.can_take_pods());

        let lasted = story.sleep_until_problems_change();
        assert!((MINUTE..4 * MINUTE).contains(&lasted), "{lasted}");
        assert_eq!(story.problems(), "");
    }
}

#[test]
fn each_cause_is_named_once_and_lapses_after_its_own_last_pod() {
    let mut story = gated(strict_with_engine).reach_apiserver();
    story.arrive();
    story.outlast_hold();
    for (sandbox, ip) in [("unseen1", Y), ("unseen2", "10.0.0.9")] {
        story.wait(10_000);
        story.open(sandbox, ip);
        story.call(sandbox, ip);
        story.read(sandbox, contents(sandbox, ip, ""));
        assert_eq!(story.outlast_hold(), GateOutcome::Refused(Awaited::Pod));
    }
    let named = |story: &Story| {
        ["Calico to police", "the apiserver to show"].map(|it| story.problems().matches(it).count())
    };
    assert_eq!(named(&story), [1, 1]);
    story.sleep_until_problems_change();
    assert_eq!(named(&story), [0, 1]);
    assert_eq!(story.sleep_until_problems_change(), 22_002);
    assert_eq!(story.problems(), "");
}

#[test]
fn a_pod_that_passed_ungated_is_still_a_problem_once_the_gate_holds_again() {
    let mut story = gated(|_| {}).reach_apiserver();
    story.wait(1);
    story.open("past", Y);
    story.confirm("past", Y);
    story.step(Input::Chain(Ok(())));
    assert!(story.problems().contains("passed ungated"));
    assert_eq!(story.node.health().reason_not_ready(), None);
    story.wait(4 * MINUTE);
    assert_eq!(story.problems(), "");
}

#[test]
fn a_pod_that_is_deleted_ends_or_is_too_large_is_no_problem_of_the_node() {
    let labels = Value::from_iter((0..300).map(|n| (format!("label-{n}"), "x")));
    let troubles: [&dyn Fn(&mut Story); 6] = [
        &|it| it.step(Input::PodDeleted(pod_of("web").name)),
        &|it| it.pod(&[deleting()]),
        &|it| it.pod(&[phase("Failed")]),
        &|it| it.del("web"),
        &|it| it.pod(&[json!({"metadata": {"labels": labels}})]),
        &|it| it.pod(&[annotation("notes", &"x".repeat(256 << 10))]),
    ];
    for mode in [with_engine, strict_with_engine] {
        for trouble in troubles {
            let mut story = gated(mode).reach_apiserver();
            story.arrive();
            trouble(&mut story);
            let outcome = story.outlast_hold();
            assert_ne!(outcome, GateOutcome::InForce);
            assert_eq!(story.problems(), "", "{outcome}");
        }
    }
}

#[test]
fn a_static_pod_without_a_mirror_is_no_problem_of_the_node() {
    for (mode, outcome) in [
        (with_engine as fn(&mut _), GateOutcome::NoMirror),
        (strict, GateOutcome::Refused(Awaited::Pod)),
    ] {
        let mut story = gated(mode).reach_apiserver();
        story.open("etcd", Y);
        let mut call = story.gate_call("etcd", Y);
        call.annotations.is_static = true;
        story.send_call(call);
        story.read("etcd", contents("etcd", Y, ""));
        assert_eq!(story.outlast_hold(), outcome);
        assert_eq!(story.problems(), "");
    }
}

#[test]
fn ips_that_cannot_be_seen_are_a_problem_only_in_the_default_runtime_class() {
    for mode in [with_engine, strict] {
        for (class, is_problem) in [(json!(null), true), (json!("kata"), false)] {
            let mut story = gated(mode).reach_apiserver();
            story.pod(&[json!({"spec": {"runtimeClassName": class}})]);
            story.call("web", X);
            story.read("web", contents("web", "", ""));
            let outcome = story.outlast_hold();
            assert_eq!(story.problems().contains("netns"), is_problem, "{outcome}");
        }
    }
}

#[test]
fn a_named_subscriber_that_stays_away_is_a_problem_while_no_pod_starts() {
    let mut story = gated(|it| it.subscribers = vec!["fw".into(), "mesh".into()]).reach_apiserver();
    story.subscribe(1, "mesh");
    story.subscribe(2, "bystander");
    assert_eq!(story.problems(), "");
    assert!(story.sleep_until_problems_change() < MINUTE / 2);
    let named = |story: &Story| ["fw", "mesh"].map(|it| story.problems().contains(it));
    assert_eq!(named(&story), [true, false]);
    assert_eq!(story.node.health().reason_not_ready(), None);

    story.step(Input::Subscriber(1, None));
    assert_eq!(named(&story), [true, false]);
    story.sleep_until_problems_change();
    assert_eq!(named(&story), [true, true]);
    story.subscribe(3, "fw");
    assert_eq!(named(&story), [false, true]);
}

#[test]
fn a_subscriber_that_restarts_or_has_a_twin_is_no_problem() {
    let mut story = gated(|it| it.subscribers = vec!["fw".into()]).reach_apiserver();
    for id in 0..10 {
        story.subscribe(id, "fw");
        story.wait(MINUTE);
        story.step(Input::Subscriber(id, None));
        story.wait(5000);
        assert_eq!(story.problems(), "");
    }
    story.subscribe(10, "fw");
    story.subscribe(11, "fw");
    story.step(Input::Subscriber(10, None));
    story.wait(MINUTE);
    assert_eq!(story.problems(), "");
}

fn gate(subscribers: &[&str]) -> Option<GateSettings> {
    Some(GateSettings {
        timeout: Duration::from_secs(1),
        subscribers: subscribers.iter().map(|&it| it.into()).collect(),
        ..GateSettings::default()
    })
}

#[test]
fn a_subscriber_is_not_blamed_while_the_socket_turns_watches_away() {
    let mut story = Story::unlisted(|it| it.gate = gate(&["fw"]));
    story.wait(MINUTE);
    story.list();
    story.wait(5000);
    assert!(!story.problems().contains("fw"));
    story.wait(MINUTE);
    assert!(story.problems().contains("fw"));
}

#[test]
fn an_older_pod_is_reported_as_ungated_only_if_the_gate_was_on_before() {
    for (history, is_reported) in [(GateHistory::WasOn, true), (GateHistory::WasOff, false)] {
        for is_known_first in [true, false] {
            let mut story = Story::with(|it| it.gate = gate(&[])).reach_apiserver();
            if is_known_first {
                story.step(Input::GateHistory(history));
            }
            story.pod(&[status(X), phase("Running"), started()]);
            story.born.insert("web".into(), Time(-60_000_000_000));
            story.confirm("web", X);
            // The receipt keeps every later daemon from reporting it.
            story.apply();
            if !is_known_first {
                story.step(Input::GateHistory(history));
            }
            story.step(Input::Chain(Ok(())));
            let expected = Vec::from_iter(is_reported.then_some("PodNotGated"));
            assert_eq!(story.reasons(), expected);
            assert_eq!(story.problems().contains("passed ungated"), is_reported);
        }
    }
}

#[test]
fn on_a_new_node_a_pod_that_came_after_the_daemons_pod_is_reported_as_ungated() {
    for (sandbox, born_seconds_ago, is_reported) in [
        ("system/daemon", 90, true),
        ("system/daemon", 30, false),
        ("default/daemon", 90, false),
    ] {
        let mut story = Story::with(|it| it.gate = gate(&[])).reach_apiserver();
        story.step(Input::GateHistory(GateHistory::WasOff));
        let daemon = serde_json::json!({"metadata": {
            "namespace": &*pod_of(sandbox).name.namespace, "name": "daemon", "uid": "daemon",
            "labels": {"app.kubernetes.io/name": "podip-observer"},
        }});
        story.step(Input::Pod(parsed(&[daemon, host_network()])));
        story.pod(&[status(X), phase("Running"), started()]);
        story
            .born
            .insert(sandbox.into(), Time(-born_seconds_ago * 1_000_000_000));
        story.born.insert("web".into(), Time(-60_000_000_000));
        story.listed.push((sandbox, true));
        story.confirm("web", X);
        let expected = Vec::from_iter(is_reported.then_some("PodNotGated"));
        assert_eq!(story.reasons(), expected);
    }
}
