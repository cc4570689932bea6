//! What the gate holds a sandbox for, and what it does at the timeout.

use std::time::Duration;

use observer_core::*;
use serde_json::json;

use crate::story::*;

pub fn gated(change: impl FnOnce(&mut GateSettings)) -> Story {
    let mut story = gated_without_pod(change);
    story.pod(&[]);
    story
}

fn gated_without_pod(change: impl FnOnce(&mut GateSettings)) -> Story {
    let mut gate = GateSettings {
        timeout: Duration::from_secs(1),
        ..GateSettings::default()
    };
    change(&mut gate);
    let mut story = Story::with(|settings| settings.gate = Some(gate));
    story.step(Input::GateHistory(GateHistory::WasOn));
    story.step(Input::Chain(Ok(())));
    story
}

fn with_firewall(gate: &mut GateSettings) {
    gate.subscribers = vec!["fw".into()];
}

pub fn strict(gate: &mut GateSettings) {
    gate.strictness.strict = true;
}

fn firewall() -> Awaited {
    Awaited::Subscriber("fw".into())
}

impl Story {
    pub fn gate_call(&self, id: &str, ips: &str) -> GateCall {
        GateCall {
            sandbox: id.into(),
            pod: pod_of(id),
            netns_path: id.into(),
            ips: addresses(ips).into_iter().collect(),
            annotations: SandboxAnnotations::default(),
            at: self.now,
            timeout: Duration::from_secs(20),
            fails_closed: false,
        }
    }

    pub fn send_call(&mut self, call: GateCall) {
        let id = CallId(netns(call.sandbox.as_str()).inode.into());
        self.step(Input::GateCall(id, call));
    }

    pub fn call(&mut self, id: &str, ips: &str) {
        self.send_call(self.gate_call(id, ips));
    }

    /// The pod `web` is published and at the gate.
    pub fn arrive(&mut self) {
        self.open("web", X);
        self.call("web", X);
        self.apply();
    }

    pub fn gate_outcome(&mut self) -> Option<GateOutcome> {
        self.take(|it| match it {
            Effect::Answer(_, outcome) => Some(outcome.clone()),
            _ => None,
        })
    }

    fn changes(&self) -> u64 {
        let is_change = |it: &&Effect| matches!(it, Effect::Upsert(..) | Effect::Remove(..));
        self.effects.iter().filter(is_change).count() as u64
    }

    fn acknowledge(&mut self, id: u64, namespaces: &[&str], acknowledged: u64) {
        let subscriber = Subscriber {
            name: "fw".into(),
            namespaces: namespaces.iter().map(|&name| name.into()).collect(),
            acknowledged,
        };
        self.step(Input::Subscriber(id, Some(subscriber)));
    }
}

#[test]
fn the_settle_time_counts_from_the_write_and_not_from_the_call() {
    let mut story = gated(|it| it.settle = Duration::from_millis(200));
    story.open("web", X);
    story.events([exec("web")]);
    story.wait(50);
    story.apply();
    story.wait(150);
    story.call("web", X);
    story.wait(49);
    assert_eq!(story.gate_outcome(), None);
    story.wait(2);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn the_timeout_counts_from_the_call_and_is_the_shorter_of_the_entrys_and_the_daemons() {
    for (entry_ms, held_ms) in [(5000, 1000), (400, 400)] {
        let mut story = gated(|_| {});
        story.open("web", X);
        story.wait(3000);
        let timeout = Duration::from_millis(entry_ms);
        story.send_call(GateCall {
            timeout,
            ..story.gate_call("web", X)
        });
        story.wait(held_ms - 1);
        assert_eq!(story.gate_outcome(), None);
        story.wait(2);
        assert_eq!(
            story.gate_outcome(),
            Some(GateOutcome::TimedOut(Awaited::Write))
        );
        assert_eq!(story.node.health().gate, GateState::Holding);
    }
}

#[test]
fn a_strict_gate_refuses_at_the_timeout_except_in_a_lenient_namespace() {
    for (lenient, outcome) in [
        ("kube-system", GateOutcome::Refused(firewall())),
        ("default", GateOutcome::TimedOut(firewall())),
    ] {
        let mut story = gated(|gate| {
            with_firewall(gate);
            strict(gate);
            gate.strictness.lenient_namespaces = [lenient].into_iter().collect();
        });
        story.arrive();
        story.wait(1001);
        assert_eq!(story.gate_outcome(), Some(outcome));
    }
}

#[test]
fn a_strict_gate_publishes_and_holds_a_pod_that_opted_out() {
    let mut story = gated(strict);
    story.pod(&[opted_out()]);
    story.open("web", X);
    story.call("web", X);
    assert_eq!(story.gate_outcome(), None);
    assert_eq!(story.apply(), published("web", X));
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn a_pod_that_is_deleted_during_its_hold_is_refused_by_a_strict_gate() {
    for (is_strict, outcome) in [
        (true, GateOutcome::Refused(Awaited::Pod)),
        (false, GateOutcome::Ended),
    ] {
        let mut story = gated(|gate| {
            with_firewall(gate);
            gate.strictness.strict = is_strict;
        });
        story.arrive();
        story.step(Input::PodDeleted(pod_of("web").name));
        assert_eq!(story.gate_outcome(), Some(outcome));
    }
}

#[test]
fn the_sandbox_after_a_refused_one_changes_no_annotation_until_it_is_confirmed() {
    let mut story = gated(|gate| {
        with_firewall(gate);
        strict(gate);
    });
    story.step(Input::Installed(Installed { calico: true }));
    story.arrive();
    story.wait(1001);
    story.del("web");
    story.list();
    assert!(story.apply().starts_with("status= PodIps=-"));
    story.open("web2", Y);
    story.call("web2", Y);
    assert_eq!(story.apply(), published("web2", Y));
    story.confirm("web2", Y);
    assert!(
        story
            .apply()
            .starts_with(&format!("PodIps={Y} SandboxId=web2"))
    );
}

#[test]
fn an_ip_is_not_in_force_while_another_unfinished_pod_shows_it() {
    let mut story = gated(|_| {});
    let old = json!({"metadata": {"name": "old", "uid": "old"}});
    story.pod(&[old.clone(), phase("Running"), status(X)]);
    story.arrive();
    assert_eq!(story.gate_outcome(), None);
    story.pod(&[old, phase("Failed"), status(X)]);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn an_acknowledgement_of_a_record_without_labels_is_not_enough() {
    let mut story = gated_without_pod(with_firewall);
    story.open("web", X);
    story.acknowledge(1, &[], story.changes());
    story.call("web", X);
    story.pod(&[]);
    story.apply();
    assert_eq!(story.gate_outcome(), None);
    story.acknowledge(1, &[], story.changes());
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn a_pod_whose_labels_fit_in_no_record_is_not_in_force() {
    let mut story = gated(with_firewall);
    let labels = (0..300).map(|n| (format!("label-{n}"), json!("x".repeat(60))));
    story.pod(&[json!({"metadata": {"labels": serde_json::Map::from_iter(labels)}})]);
    story.arrive();
    story.acknowledge(1, &[], story.changes());
    story.wait(1001);
    assert_eq!(
        story.gate_outcome(),
        Some(GateOutcome::TimedOut(Awaited::Labels))
    );
}

#[test]
fn every_watch_of_a_name_must_acknowledge_unless_it_is_not_told_or_leaves() {
    let mut story = gated(with_firewall);
    story.acknowledge(1, &["other"], 0);
    story.acknowledge(2, &[], 0);
    story.arrive();
    story.acknowledge(3, &["default"], story.changes());
    assert_eq!(story.gate_outcome(), None);
    story.step(Input::Subscriber(2, None));
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn one_sandboxs_timeout_does_not_shorten_the_next_ones_hold() {
    let mut story = gated(|_| {});
    for id in ["a", "b", "c"] {
        story.open(id, "");
        story.events([address(id, AddressChange::Added, Y)]);
        story.call(id, Y);
        story.wait(999);
        assert_eq!(story.gate_outcome(), None);
        story.wait(2);
        assert_eq!(
            story.gate_outcome(),
            Some(GateOutcome::TimedOut(Awaited::Pod))
        );
        story.del(id);
    }
}

#[test]
fn what_cannot_be_waited_for_passes_at_once() {
    for (id, opted_out, is_static, outcome) in [
        ("unseen", true, false, GateOutcome::OptedOut),
        ("unseen", false, true, GateOutcome::NoMirror),
        ("web0", false, false, GateOutcome::Ended),
    ] {
        let mut story = gated(with_firewall);
        story.del("web0");
        let annotations = SandboxAnnotations {
            opted_out,
            is_static,
        };
        story.send_call(GateCall {
            annotations,
            ..story.gate_call(id, X)
        });
        assert_eq!(story.gate_outcome(), Some(outcome));
    }
}

#[test]
fn a_call_publishes_only_those_of_its_ips_that_the_netns_has_and_confirms_nothing() {
    let mut story = gated(|_| {});
    story.call("web", X);
    story.read("web", contents("web", "10.0.0.99,10.0.0.7", ""));
    assert_eq!(story.apply(), published("web", X));
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    assert_eq!(story.node.health().confirmed, 0);

    story.heard();
    story.call("ended", Y);
    story.read("ended", Contents::NoNetns);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::NoAddress));
    assert_eq!(story.heard(), [""; 0]);
}

#[test]
fn a_call_that_is_read_after_its_plugin_gave_up_is_not_in_force() {
    for (fails_closed, outcome) in [
        (false, GateOutcome::NotGated),
        (true, GateOutcome::Refused(Awaited::Daemon)),
    ] {
        let mut story = gated(|_| {});
        story.open("web", X);
        story.events([exec("web")]);
        story.apply();
        let call = story.gate_call("web", X);
        story.wait(21_000);
        story.send_call(GateCall {
            fails_closed,
            ..call
        });
        assert_eq!(story.gate_outcome(), Some(outcome));
    }
}

#[test]
fn a_sandbox_that_goes_past_the_gate_makes_the_daemon_not_ready_until_one_calls() {
    let mut story = gated(|_| {});
    story.wait(1);
    story.open("past", Y);
    story.confirm("past", Y);
    let health = story.node.health();
    assert_eq!(health.gate, GateState::Disconnected);
    assert!(health.problems[&Part::Gate].contains("default/past"));
    story.arrive();
    assert_eq!(story.node.health().gate, GateState::Holding);
}

#[test]
fn each_pod_that_gets_past_the_gate_gets_an_event() {
    let mut story = gated(with_firewall);
    story.arrive();
    story.wait(1001);
    story.open("past", Y);
    story.confirm("past", Y);
    assert_eq!(story.reasons(), ["GateTimedOut", "PodNotGated"]);
}

#[test]
fn a_pod_gets_one_event_however_often_it_is_refused() {
    let mut story = gated(strict);
    for (sandbox, ip) in [("web1", X), ("web2", Y)] {
        story.open(sandbox, ip);
        story.call(sandbox, ip);
        story.wait(1001);
        assert!(matches!(
            story.gate_outcome(),
            Some(GateOutcome::Refused(_))
        ));
        story.del(sandbox);
    }
    assert_eq!(story.reasons(), ["GateRefused"]);
}

#[test]
fn a_new_daemon_reports_an_ungated_pod_only_if_no_other_daemon_has_or_will() {
    let full = annotation("notes", &"x".repeat(256 << 10));
    for (pod, age_s, is_reported) in [
        (json!({}), 300, true),
        (json!({}), 2 * 3600, false),
        (receipt("web", X), 300, false),
        (claim("web", X), 300, false),
        (opted_out(), 300, false),
        (full, 300, true),
    ] {
        let mut story = gated(|_| {});
        story.pod(&[status(X), phase("Running"), started(), pod]);
        story
            .born
            .insert("web".into(), Time(-age_s * 1_000_000_000));
        story.confirm("web", X);
        assert_eq!(story.reasons().contains(&"PodNotGated"), is_reported);
        assert_eq!(story.write().is_some(), is_reported);
    }
}

#[test]
fn neither_an_earlier_sandboxs_ip_nor_an_erased_one_is_in_force() {
    for pod in [
        [status(X), receipt("old", X)],
        [json!({}), receipt("web", X)],
    ] {
        let mut story = gated(|_| {});
        story.pod(&pod);
        story.open("web", X);
        story.call("web", X);
        assert_eq!(story.gate_outcome(), None);
        story.apply();
        assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    }
}

#[test]
fn the_gate_wakes_by_itself_when_the_settle_time_is_over() {
    let mut story = gated(|it| it.settle = Duration::from_millis(200));
    story.arrive();
    assert_eq!(
        story.sleep_until(|it| matches!(it, Effect::Answer(..))),
        200
    );
}
