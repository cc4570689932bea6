//! Whether an IP was early, and what is remembered of its start.

use std::time::Duration;

use observer_core::*;
use serde_json::json;

use crate::story::*;

#[test]
fn an_ip_that_is_published_between_the_pause_program_and_the_app_is_early() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.wait(100);
    story.apply();
    story.wait(100);
    assert_eq!(story.start_app(), Verdict::Early);
    assert_eq!(story.reasons(), [""; 0]);
    assert_eq!(story.node.health().starts, [1, 0, 0]);
}

#[test]
fn the_runtime_is_not_polled_for_an_app_that_the_probe_will_tell_of() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.apply();
    let mut questions = 0;
    for _ in 0..10 {
        story.wait(1000);
        if story.asks(|it| matches!(it, Effect::FindApp { .. })) {
            questions += 1;
            story.step(Input::App(
                pod_of("web").name,
                "web".into(),
                Some(FirstContainer::Absent),
            ));
        }
    }
    assert_eq!(questions, 1);
    assert_eq!(story.start_app(), Verdict::Early);
}

#[test]
fn an_erasure_that_the_reply_to_a_write_has_hidden_is_remembered_past_the_pods_deletion() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.wait(100);
    story.apply();
    story.wait(100);
    let created_at = story.now;
    story.wait(1);
    story.execute();
    story.pod_at(11, &[receipt("web", X)]);
    story.step(Input::PodDeleted(pod_of("web").name));
    let started_at = story.now;
    story.find_app(created_at, started_at);
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::Erased))
    );
}

#[test]
fn a_late_ip_is_judged_at_once_and_its_delay_follows() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    assert_eq!(story.finish_start(), Verdict::Late(Cause::ApiserverSlow));
    assert_eq!(story.start().published_at, None);
    story.wait(2000);
    story.apply();
    let Start {
        published_at,
        app_started_at,
        ..
    } = story.start();
    assert_eq!(
        (published_at.unwrap() - app_started_at.unwrap()).as_secs(),
        3
    );
    assert_eq!(story.node.health().starts, [0, 1, 0]);
}

#[test]
fn without_the_probe_an_ip_that_came_while_the_container_was_starting_is_not_called_early() {
    let mut story = Story::watching(|_| {});
    story.confirm("web", X);
    let created_at = story.now;
    story.wait(50);
    story.apply();
    story.wait(1000);
    story.find_app(created_at, created_at + Duration::from_millis(100));
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::TooClose))
    );
}

#[test]
fn the_history_keeps_the_last_thousand_ended_sandboxes_and_a_few_steps_of_each() {
    let mut story = Story::new();
    for n in 0..1200 {
        let id = format!("pod{n}x");
        story.effects.clear();
        story.wait(1);
        story.open(&id, X);
        for _ in 0..if n == 1199 { 100 } else { 0 } {
            story.events(
                [AddressChange::Removed, AddressChange::Added]
                    .map(|change| address(&id, change, X)),
            );
        }
        story.del(&id);
    }
    assert_eq!(
        (story.node.starts().count(), story.node.forgotten_starts()),
        (1000, 200)
    );
    assert_eq!(story.node.starts_of(&pod_of("pod199x").name).count(), 0);
    assert_eq!(story.node.starts_complete_since(), story.born["pod199x"]);
    let last = story
        .node
        .starts_of(&pod_of("pod1199x").name)
        .next()
        .unwrap();
    let notes: Vec<_> = last.steps.iter().map(|(_, note)| note).collect();
    assert_eq!(
        (notes.len(), notes[0], notes[30]),
        (32, &Note::Opened, &Note::Ended(End::Del))
    );
}

#[test]
fn a_start_is_not_called_early_on_the_word_of_a_watch_that_lags() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.apply();
    story.confirm("web", X);
    let created_at = story.now;
    story.wait(10);
    story.execute();
    story.find_app(created_at, story.now);
    story.tell_version("500");
    story.wait(60_000);
    assert_eq!(story.start().verdict, None);
    story.pod_at(500, &[receipt("web", X)]);
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::Erased))
    );
}

#[test]
fn a_late_pods_labels_outlive_it_unless_they_are_large_and_an_early_pods_do_not() {
    let many = serde_json::Map::from_iter((0..100).map(|n| (format!("label-{n}"), "value".into())));
    for (labels, verdict, expected) in [
        (
            json!({"app": "web", "bare": ""}),
            "late",
            Some(vec![("app", "web"), ("bare", "")]),
        ),
        (many.into(), "late", None),
        (json!({"app": "web"}), "early", None),
    ] {
        let mut story = Story::watching(|_| {});
        story.pod(&[json!({"metadata": {"labels": labels}})]);
        story.open("web", X);
        story.wait(5);
        if verdict == "early" {
            story.apply();
        } else {
            story.pod(&[phase("Succeeded")]);
        }
        assert_eq!(story.finish_start().name(), verdict);
        story.del("web");
        story.step(Input::PodDeleted(pod_of("web").name));
        let kept = story.start().labels;
        assert_eq!(kept.as_ref().map(|it| Vec::from_iter(it.iter())), expected);
    }
}
