//! What the daemon keeps of pods, and how much.

use std::sync::Arc;

use observer_core::*;
use serde_json::{Value, json};

use crate::story::*;

fn labels(count: usize, value: &str) -> Value {
    json!({"metadata": {"labels": Value::from_iter((0..count).map(|n| (format!("{n:03}"), value)))}})
}

#[test]
fn labels_are_kept_for_an_unfinished_pod_up_to_256_and_16_kib() {
    let long = "x".repeat(62);
    for (changes, are_kept) in [
        (vec![labels(256, &long[1..])], true),
        (vec![labels(256, &long)], false),
        (vec![labels(257, "")], false),
        (vec![labels(1, ""), phase("Failed")], false),
    ] {
        assert_eq!(parsed(&changes).identity.is_some(), are_kept);
    }
}

#[test]
fn past_13000_pods_only_finished_ones_are_left_out() {
    let named = |n: usize, phase: &str| json!({"metadata": {"name": n.to_string()}, "status": {"phase": phase}});
    let pods = (0..13_002)
        .map(|n| named(n, "Failed"))
        .chain([named(99_999, "Pending")]);
    let list: PodList = serde_json::from_str(&Value::from_iter(pods).to_string()).unwrap();
    assert_eq!((list.pods.len(), list.left_out), (13_001, 2));

    let mut story = Story::new();
    story.step(Input::Pods(list));
    for (n, phase) in [(20_000, "Failed"), (20_001, "Pending"), (99_999, "Failed")] {
        story.step(Input::Pod(Arc::new(
            serde_json::from_value(named(n, phase)).unwrap(),
        )));
    }
    let phase = |name| story.node.pod(&PodName::new("", name)).map(Pod::phase);
    let phases = ["20000", "20001", "99999"].map(phase);
    assert_eq!(phases, [None, Some(Phase::Pending), Some(Phase::Finished)]);
    assert_eq!(story.node.health().lost_events, 3);
}

#[test]
fn a_list_forgets_the_pods_that_it_lacks() {
    let mut story = Story::new();
    story.pod(&[]);
    story.step(Input::Pods(PodList::from_iter([])));
    assert!(story.node.pod(&pod_of("web").name).is_none());
}

#[test]
fn a_pod_with_no_room_for_annotations_loses_only_wrong_ones() {
    for (sandbox, removes) in [("web", false), ("old", true)] {
        let mut story = Story::new();
        story.confirm("web", X);
        story.pod(&[
            annotation("notes", &"x".repeat(256 << 10)),
            receipt(sandbox, X),
        ]);
        assert_eq!(!story.write().unwrap().annotations.is_empty(), removes);
    }
}

#[test]
fn only_a_denial_makes_the_status_go_ahead_without_the_annotations() {
    for (outcome, goes_ahead) in [(Outcome::Denied, true), (Outcome::Failed, false)] {
        let mut story = Story::publishing("status,annotation");
        story.pod(&[]);
        story.open("web", BOTH);
        story.write();
        story.answer(outcome);
        assert_eq!(
            story.write().is_some_and(|it| it.annotations.is_empty()),
            goes_ahead
        );
    }
}

#[test]
fn past_its_burst_a_node_writes_at_its_rate() {
    let mut story = Story::with(|it| (it.writes_per_second, it.write_burst) = (10, 1));
    story.pod(&[]);
    story.open("web", BOTH);
    story.apply();
    story.pod(&[claim("web", BOTH)]);
    story.wait(99);
    assert_eq!(story.write(), None);
    story.wait(2);
    assert!(story.write().is_some());
}

#[test]
fn a_pod_has_room_for_the_receipt_beside_1000_annotations_or_255_kib() {
    let many =
        |count| json!({"metadata": {"annotations": labels(count, "")["metadata"]["labels"]}});
    let large = |bytes: usize| annotation("notes", &"x".repeat(bytes - "notes".len()));
    for (annotations, has_room) in [
        (many(1000), true),
        (many(1001), false),
        (large(255 << 10), true),
        (large((255 << 10) + 1), false),
    ] {
        assert_eq!(!parsed(&[annotations]).lacks_room_for_annotations, has_room);
    }
}

#[test]
fn a_finished_pods_claim_is_not_kept() {
    let pod = parsed(&[claim("web", X), phase("Failed")]);
    assert_eq!(pod.claim_condition.as_ref().unwrap().claim, None);
}

#[test]
fn a_ready_sandbox_finds_room_among_any_number_that_are_not() {
    let line = |n: u32| Listed {
        sandbox: n.to_string().as_str().into(),
        pod: pod_of(&format!("{n}x")),
        ready: n == 8500,
        created_at: Time(0),
        attempt: 0,
    };
    let mut story = Story::unlisted(|_| {});
    story.step(Input::Listing(Some((0..=8500).map(line).collect())));
    assert!(
        story
            .asks(|it| matches!(it, Effect::Inspect { sandbox, .. } if sandbox.as_str() == "8500"))
    );
}
