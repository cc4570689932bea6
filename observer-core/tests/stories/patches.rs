//! What a patch tests, and where it finds the conditions that earlier writes have moved.

use serde_json::json;

use crate::story::*;

/// The paths of the operations of this kind in the write that is due.
fn paths(story: &mut Story, kind: &str) -> Vec<String> {
    let patch = story.write().expect("a write").json_patch(NOON);
    let operations = patch.as_array().unwrap().iter();
    let paths = operations.filter(|it| it["op"] == kind);
    Vec::from_iter(paths.map(|it| it["path"].as_str().unwrap().to_owned()))
}

#[test]
fn a_patch_tests_the_receipt_and_the_keys_that_it_sets_unless_their_value_was_cut() {
    for (id, is_tested) in [("x".repeat(100), true), ("x".repeat(300), false)] {
        let mut story = Story::with(|it| it.targets = "status,aws".parse().unwrap());
        story.pod(&[annotation("podip-observer/sandbox-id", &id)]);
        story.open("web", BOTH);
        let tests = paths(&mut story, "test");
        let keys = tests
            .iter()
            .filter_map(|it| it.strip_prefix("/metadata/annotations/"));
        let mut expected = vec!["podip-observer~1pod-ips", "vpc.amazonaws.com~1pod-ips"];
        if is_tested {
            expected.insert(1, "podip-observer~1sandbox-id");
        }
        assert_eq!(Vec::from_iter(keys), expected);
    }
}

#[test]
fn a_pinned_claim_for_a_new_sandbox_ends_ready_even_if_the_ips_are_the_same() {
    for (is_strict, last_sandbox, ends) in [
        (true, "web1", true),
        (true, "web2", false),
        (false, "web1", false),
    ] {
        let mut story = crate::gate::gated(|it| {
            it.strictness.strict = is_strict;
            it.awaits_backstop = is_strict;
        });
        story.pod(&[
            status(BOTH),
            claim_with_keeps(last_sandbox, BOTH, 0),
            ready(),
        ]);
        story.open("web2", BOTH);
        let ready = "/status/conditions/1/status".into();
        assert_eq!(paths(&mut story, "add").contains(&ready), ends);
    }
}

#[test]
fn a_pinned_claim_for_fewer_ips_of_the_same_sandbox_leaves_ready_alone() {
    let mut story = crate::gate::gated(|it| {
        it.strictness.strict = true;
        it.awaits_backstop = true;
    });
    story.pod(&[status(X), claim("web", BOTH), ready()]);
    story.open("web", X);
    let added = paths(&mut story, "add");
    assert!(
        added
            .iter()
            .any(|it| it.starts_with("/status/conditions/0")),
        "{added:?}"
    );
    assert!(!added.contains(&"/status/conditions/1/status".into()));
}

#[test]
fn ready_is_found_behind_a_claim_that_the_watch_has_yet_to_show() {
    let mut story = Story::new();
    story.open("web1", BOTH);
    story.pod(&[status(BOTH), receipt("web1", BOTH), ready()]);
    story.apply_claim();
    story.del("web1");
    story.confirm("web2", OTHERS);
    assert!(paths(&mut story, "add").contains(&"/status/conditions/1/status".into()));
}

#[test]
fn ready_is_found_after_a_claim_has_gone_that_the_watch_still_shows() {
    let claimed = || claim("web1", BOTH);
    for conditions in [[claimed(), ready()], [ready(), claimed()]] {
        let mut story = Story::new();
        story.open("web1", BOTH);
        story.pod(&[&[status(BOTH)], &conditions[..]].concat());
        story.del("web1");
        story.list();
        assert_eq!(story.apply(), RETRACTED);
        story.confirm("web2", OTHERS);
        assert!(paths(&mut story, "add").contains(&"/status/conditions/0/status".into()));
    }
}

#[test]
fn the_list_of_conditions_is_made_anew_once_the_only_one_has_gone() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web1", BOTH);
    story.apply();
    story.del("web1");
    story.list();
    story.apply();
    story.confirm("web2", OTHERS);
    assert!(paths(&mut story, "add").contains(&"/status/conditions".into()));
}

#[test]
fn a_claim_for_a_new_sandbox_with_the_same_ip_replaces_the_whole_condition() {
    let mut story = Story::new();
    story.confirm("web2", X);
    story.pod(&[status(X), claim("web1", X)]);
    assert_eq!(paths(&mut story, "remove"), ["/status/conditions/0"]);
}

#[test]
fn a_first_claim_tests_that_no_other_has_come_meanwhile() {
    for (probed_at, tested) in [
        (json!(null), "/status/conditions/0/lastProbeTime"),
        (json!(NOON), "/metadata/resourceVersion"),
    ] {
        let mut story = Story::new();
        let condition = json!({"type": "Other", "lastProbeTime": probed_at});
        story.pod(&[json!({"status": {"conditions": [condition]}})]);
        story.open("web", BOTH);
        assert_eq!(paths(&mut story, "test")[4..], [tested]);
    }
}

#[test]
fn a_claim_tests_that_the_first_container_has_not_started_meanwhile() {
    let waits = json!([{"state": {"waiting": {"reason": "PodInitializing"}}}]);
    for (status, tested) in [
        (json!({}), vec![]),
        (
            json!({"containerStatuses": waits}),
            vec!["/status/containerStatuses/0/containerID"],
        ),
        (
            json!({"initContainerStatuses": waits, "containerStatuses": waits}),
            vec!["/status/initContainerStatuses/0/containerID"],
        ),
    ] {
        let mut story = Story::new();
        story.pod(&[json!({"status": status})]);
        story.open("web", BOTH);
        let mut tests = paths(&mut story, "test");
        tests.retain(|it| it.contains("Statuses") || it.contains("resourceVersion"));
        assert_eq!(tests, tested);
    }
}
