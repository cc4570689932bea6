//! What is written to a pod that has a sandbox.

use std::time::Duration;

use observer_core::*;
use serde_json::json;

use crate::story::*;

#[test]
fn the_patch_tests_what_it_was_planned_from() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    assert_eq!(
        story.write().unwrap().json_patch(NOON),
        json!([
            {"op": "test", "path": "/metadata/uid", "value": "web"},
            {"op": "test", "path": "/metadata/deletionTimestamp", "value": null},
            {"op": "test", "path": "/status/phase", "value": "Pending"},
            {"op": "test", "path": "/status/podIPs", "value": null},
            {"op": "add", "path": "/status/podIP", "value": X},
            {"op": "add", "path": "/status/podIPs", "value": [{"ip": X}, {"ip": X6}]},
            {"op": "test", "path": "/status/conditions", "value": null},
            {"op": "add", "path": "/status/conditions", "value": []},
            {"op": "add", "path": "/status/conditions/0", "value": {
                "type": "podip-observer/Published",
                "status": "True",
                "reason": "Claimed",
                "message": "sandbox=web ips=10.0.0.7,fd00::7 replaced= progress=0 keeps=3",
                "lastProbeTime": NOON,
                "lastTransitionTime": NOON,
            }},
        ])
    );
}

#[test]
fn the_usual_pod_costs_one_write_in_kubelets_order_and_one_per_erasure() {
    let node = json!({"status": {"hostIPs": [{"ip": "2001:db8::1"}, {"ip": "192.0.2.1"}]}});
    let mut story = Story::new();
    story.pod(std::slice::from_ref(&node));
    story.open("web", X);
    story.wait(20);
    story.events([address("web", AddressChange::Added, X6)]);
    assert_eq!(story.apply(), published("web", "fd00::7,10.0.0.7"));
    story.confirm("web", BOTH);
    assert_eq!(story.write(), None);

    story.pod(&[node, claim("web", "fd00::7,10.0.0.7")]);
    assert_eq!(story.apply(), published("web", "fd00::7,10.0.0.7"));
    assert_eq!(story.count(|note| *note == Note::Erased), 1);
}

#[test]
fn a_single_stack_nodes_first_pod_does_not_wait_for_the_runtime() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", X);
    story.wait(3);
    assert_eq!(story.apply(), published("web", X));
}

#[test]
fn a_status_without_the_nodes_ips_gets_those_of_another_pod() {
    let mut story = Story::new();
    story.pod(&[json!({"metadata": {"name": "neighbour"}})]);
    story.pod(&[json!({"status": {"hostIP": null}})]);
    story.open("web", BOTH);
    assert_eq!(story.write().unwrap().host_ips, ["192.0.2.1"]);
}

#[test]
fn a_watch_that_lags_behind_our_write_causes_no_second_one() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    story.apply();
    story.pod_at(15, &[]);
    assert_eq!(story.write(), None);
}

#[test]
fn some_pods_are_never_written_to() {
    for change in [
        status(BOTH),
        status("0.0.0.0"),
        phase("Succeeded"),
        json!({"metadata": {"uid": "a successor"}}),
        annotation("podip-observer/publish", "False"),
        json!({"spec": {"hostNetwork": true}}),
    ] {
        let mut story = Story::new();
        story.pod(std::slice::from_ref(&change));
        story.confirm("web", BOTH);
        story.list();
        assert_eq!(story.write(), None, "{change}");
    }
}

#[test]
fn the_claim_keeps_out_the_ips_of_a_sandbox_that_ended_before_its_pod_was_seen() {
    let mut story = Story::new();
    story.open("web1", OTHERS);
    story.del("web1");
    story.open("web2", BOTH);
    story.pod(&[]);
    let claim = story.apply_claim();
    assert!(claim.contains(&format!("replaced={OTHERS} ")), "{claim}");
}

#[test]
fn a_mirror_pod_is_known_by_its_annotation() {
    let mut story = Story::new();
    story.pod(&[
        json!({"metadata": {"uid": "mirror"}}),
        annotation("kubernetes.io/config.mirror", "web"),
    ]);
    story.open("web", BOTH);
    assert_eq!(
        story.write().unwrap().json_patch(NOON)[0]["value"],
        "mirror"
    );
}

#[test]
fn a_left_over_status_is_replaced_whichever_source_answers_first() {
    let left_over = [phase("Running"), kubelet_has_sandbox(false), status(OTHERS)];
    for is_pod_first in [true, false] {
        let mut story = Story::new();
        if is_pod_first {
            story.pod(&left_over);
        }
        story.confirm("web", BOTH);
        story.pod(&left_over);
        story.list();
        assert_eq!(story.apply(), published("web", BOTH));
    }
}

#[test]
fn a_status_that_somebody_else_wrote_is_reported_once() {
    let mut story = Story::new();
    story.confirm("web", BOTH);
    for _ in 0..2 {
        story.pod(&[phase("Running"), status(OTHERS), claim("web", BOTH)]);
        story.list();
    }
    assert_eq!(story.write(), None);
    assert_eq!(
        story.count(|note| matches!(note, Note::NotWritten(Blocker::StatusDisagrees { .. }))),
        1
    );
}

#[test]
fn after_set_up_the_socket_is_early_and_the_write_is_not() {
    let mut story = Story::with(|settings| settings.writes_after_set_up = true);
    story.pod(&[]);
    story.open("web", BOTH);
    story.events([exec("web")]);
    assert_eq!((story.heard().len(), story.write()), (1, None));
    story.confirm("web", BOTH);
    assert_eq!(story.apply(), published("web", BOTH));
}

#[test]
fn a_write_that_waited_for_the_chain_to_be_known_goes_out_then() {
    let mut story = Story::with(|settings| settings.writes_after_set_up = true);
    story.pod(&[]);
    story.open("web", BOTH);
    assert_eq!(story.write(), None);
    story.step(Input::WritesAfterSetUp(false));
    assert_eq!(story.apply(), published("web", BOTH));
}

#[test]
fn a_retry_waits_as_told_and_is_planned_anew() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web1", OTHERS);
    story.write().unwrap();
    story.del("web1");
    assert!(
        story
            .effects
            .iter()
            .any(|it| matches!(it, Effect::Cancel(_)))
    );
    story.confirm("web2", BOTH);
    story.answer(Outcome::Throttled {
        concerns_all: true,
        retry_after: Duration::from_secs(2),
    });

    story.wait(1_999);
    assert_eq!(story.write(), None);
    story.wait(2);
    assert_eq!(story.apply(), published("web2", BOTH));
}

#[test]
fn a_fight_over_the_status_slows_to_one_write_a_second() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    let mut writes = 0;
    for _ in 0..1_000 {
        if let Some(write) = story.write() {
            writes += 1;
            story.store(&write);
            story.pod(&[claim("web", BOTH)]);
        }
        story.wait(10);
    }
    assert_eq!(writes, 8 + 9);
}

#[test]
fn a_starting_pod_gets_calicos_keys_when_calico_arrives() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    story.apply();
    story.step(Input::Installed(Installed { calico: true }));
    assert_eq!(
        story.apply(),
        format!("PodIps={BOTH} SandboxId=web CalicoPodIp={X} CalicoPodIps={BOTH}")
    );
}

#[test]
fn a_calico_key_is_changed_only_if_the_receipt_matches_it() {
    let mended = format!(" PodIps={BOTH} SandboxId=web CalicoPodIp={X}");
    for (key, change) in [
        ("10.0.0.8/32", &*mended),
        ("10.0.0.9/32", " PodIps=- SandboxId=-"),
        ("10.0.0.7/32", " PodIps=- SandboxId=-"),
    ] {
        let mut story = Story::new();
        story.open("web", BOTH);
        story.pod(&[
            receipt("copied", OTHERS),
            annotation("cni.projectcalico.org/podIP", key),
        ]);
        assert_eq!(story.apply(), published("web", BOTH) + change);
    }
}

#[test]
fn a_pod_that_is_being_deleted_is_published_like_any_other() {
    let mut story = Story::new();
    story.pod(&[json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})]);
    story.open("web", BOTH);
    assert_eq!(story.apply(), published("web", BOTH));
}

#[test]
fn the_status_does_not_wait_for_annotations_that_do_not_fit_or_are_denied() {
    let mut story = Story::publishing("status,annotation");
    story.pod(&[annotation("notes", &"x".repeat(262_090))]);
    story.open("web", BOTH);
    assert_eq!(story.apply(), published("web", BOTH));
    assert_eq!(story.write(), None);

    let mut story = Story::publishing("status,annotation");
    story.pod(&[]);
    story.open("web", BOTH);
    story.write().unwrap();
    story.answer(Outcome::Denied);
    assert_eq!(story.apply(), published("web", BOTH));
    story.wait(200);
    assert_eq!(story.apply(), format!("PodIps={BOTH} SandboxId=web"));
}

#[test]
fn a_429_pauses_other_pods_only_if_it_concerns_all() {
    for concerns_all in [false, true] {
        let mut story = Story::new();
        story.pod(&[]);
        story.pod(&[serde_json::json!({"metadata": {"name": "other", "uid": "other"}})]);
        story.open("web", X);
        story.events([exec("web")]);
        story.write().expect("a write");
        let retry_after = std::time::Duration::from_secs(5);
        story.answer(Outcome::Throttled {
            retry_after,
            concerns_all,
        });
        story.open("other", Y);
        story.events([exec("other")]);
        let written = story.write().map(|it| it.pod.name.name.to_string());
        assert_eq!(written.as_deref(), (!concerns_all).then_some("other"));
        assert!(story.write().is_none());
    }
}

#[test]
fn a_write_that_keeps_failing_waits_ever_longer_until_one_succeeds() {
    for failure in [Outcome::Conflict, Outcome::Denied] {
        let mut story = Story::publishing("annotation");
        story.open("web", BOTH);
        for _ in 0..2 {
            story.pod(&[]);
            for pause_ms in [100, 200] {
                story.write().unwrap();
                story.answer(failure.clone());
                assert_eq!(story.sleep_until(is_write), pause_ms);
            }
            story.apply();
        }
    }
}

#[test]
fn after_a_reply_that_was_too_large_to_read_the_pod_waits_for_the_watch() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    story.write().unwrap();
    story.answer(Outcome::Written);
    story.wait(60_000);
    assert_eq!(story.write(), None);
    story.pod(&[claim("web", BOTH)]);
    assert_eq!(story.apply(), published("web", BOTH));
}

#[test]
fn a_write_that_admission_undoes_is_tried_ever_more_rarely() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    let pauses = [(); 4].map(|()| {
        let unchanged = story.write().unwrap().pod;
        story.step(Input::Written(
            unchanged.name.clone(),
            Outcome::Written,
            Some(unchanged),
        ));
        story.sleep_until(is_write)
    });
    assert_eq!(pauses, [100, 200, 400, 800]);
}
