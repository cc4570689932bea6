//! The admission rules, as the webhook runs them. The lab judges them and their CEL twins on a real apiserver.

use observer_core::admission::Rule;
use serde_json::{Value, json};

use crate::story::*;

const CALICO: &str = "cni.projectcalico.org/podIP";

fn kubelet() -> Value {
    json!({"subResource": "status", "userInfo": {"groups": ["system:nodes"]}})
}

/// The last part of each path that the rule changes, with a `-` if it is removed.
fn changes(rule: Rule, mut request: Value, old: &[Value], new: &[Value]) -> String {
    request["oldObject"] = pod_json(old);
    request["object"] = pod_json(new);
    let patch = rule.patch(&serde_json::from_value(request).unwrap());
    let describe = |op: &Value| {
        let field = op["path"]
            .as_str()
            .unwrap()
            .rsplit(['/', '1'])
            .next()
            .unwrap();
        format!("{}{field}", if op["op"] == "remove" { "-" } else { "" })
    };
    Vec::from_iter(patch.iter().map(describe)).join(" ")
}

fn condition(reason: &str, message: &str) -> Value {
    let claim = json!({"type": "podip-observer/Published", "reason": reason, "message": message});
    json!({"status": {"conditions": [claim]}})
}

#[test]
fn only_a_dry_run_of_a_trial_is_answered() {
    for (dry_run, reason, answer) in [
        (true, "Trial", "reason"),
        (false, "Trial", ""),
        (true, "Claimed", ""),
    ] {
        let new = [condition(reason, "")];
        assert_eq!(
            changes(Rule::KeepEarlyIp, json!({"dryRun": dry_run}), &[], &new),
            answer
        );
    }
}

#[test]
fn the_last_keep_takes_along_the_annotations_that_name_the_claimed_ips() {
    let others = [
        annotation("podip-observer/node-ips", X),
        annotation("vpc.amazonaws.com/pod-ips", Y),
    ];
    let ours = [
        claim_with_keeps("web", BOTH, 1),
        receipt("web", BOTH),
        annotation(CALICO, X),
    ];
    let new = [&ours[..], &others].concat();
    assert_eq!(
        changes(Rule::KeepEarlyIp, kubelet(), &[status(BOTH)], &new),
        "podIP podIPs -pod-ips -sandbox-id -podIP reason message"
    );
}

#[test]
fn a_released_ip_is_kept_out_until_containers_have_started_in_a_ready_sandbox() {
    let claim = condition(
        "Claimed",
        &format!("sandbox=web ips= replaced={X} progress=0 keeps=1"),
    );
    let kept_out = "-podIP -podIPs reason message";
    for (news, answer) in [
        (vec![kubelet_has_sandbox(true)], kept_out),
        (vec![started()], kept_out),
        (vec![kubelet_has_sandbox(true), started()], ""),
    ] {
        let new = [vec![claim.clone(), status(X), receipt("next", Y)], news].concat();
        assert_eq!(changes(Rule::KeepEarlyIp, kubelet(), &[], &new), answer);
    }
}

#[test]
fn only_a_true_repeat_is_free() {
    let renewed = condition(
        "Renewed",
        &format!("sandbox=web ips={X} replaced= progress=0 keeps=3"),
    );
    let sandbox = |status: &str, time: Option<&str>| {
        let it = json!({"type": "PodReadyToStartContainers", "status": status, "lastTransitionTime": time});
        json!({"status": {"conditions": [it]}})
    };
    let waiting = json!({"status": {"containerStatuses": [{"state": {"waiting": {}}}]}});
    let ready = sandbox("True", Some(NOON));
    for (old, new, is_free) in [
        (ready.clone(), vec![ready.clone()], true),
        (
            sandbox("False", None),
            vec![sandbox("False", Some(NOON))],
            true,
        ),
        (sandbox("False", None), vec![sandbox("False", None)], false),
        (sandbox("False", Some(NOON)), vec![ready.clone()], false),
        (ready.clone(), vec![sandbox("True", None)], false),
        (ready.clone(), vec![ready.clone(), phase("Running")], false),
        (ready.clone(), vec![ready.clone(), waiting], false),
    ] {
        let new = [vec![renewed.clone()], new].concat();
        let changes = changes(Rule::KeepEarlyIp, kubelet(), &[status(X), old], &new);
        assert!(changes.starts_with("podIP podIPs"));
        assert_eq!(!changes.ends_with("message"), is_free, "{new:?}");
    }
}

#[test]
fn kubelets_first_status_and_its_announcement_spend_no_keep_and_end_free_repeats() {
    let message = |keeps| format!("sandbox=web ips={X} replaced= progress=0 keeps={keeps}");
    let (none, no, yes) = (
        json!({}),
        kubelet_has_sandbox(false),
        kubelet_has_sandbox(true),
    );
    for (old, new, keeps_left) in [
        (&none, &no, 1),
        (&none, &yes, 1),
        (&no, &yes, 1),
        (&none, &none, 0),
        (&no, &no, 0),
        (&yes, &no, 0),
    ] {
        let mut request = kubelet();
        request["oldObject"] = pod_json(&[status(X), old.clone()]);
        request["object"] = pod_json(&[
            condition("Renewed", &message(1)),
            receipt("web", X),
            new.clone(),
        ]);
        let patch = Rule::KeepEarlyIp.patch(&serde_json::from_value(request).unwrap());
        let [.., reason, left] = &patch[..] else {
            panic!("no claim in {patch:?}");
        };
        assert_eq!(reason["value"], "Claimed");
        assert_eq!(left["value"], message(keeps_left), "{old} {new}");
        let drops_annotations = patch.iter().any(|it| it["op"] == "remove");
        assert_eq!(drops_annotations, keeps_left == 0);
    }
}

#[test]
fn a_claim_that_the_daemon_cannot_have_written_keeps_nothing() {
    for end in ["keeps=4", "keeps=3 more"] {
        let claim = condition(
            "Claimed",
            &format!("sandbox=web ips={X} replaced= progress=0 {end}"),
        );
        assert_eq!(
            changes(Rule::KeepEarlyIp, kubelet(), &[status(X)], &[claim]),
            ""
        );
    }
}

#[test]
fn progress_counts_starts_and_failures_to_start_as_the_chart_does() {
    let waiting = |reason| json!({"restartCount": 3, "state": {"waiting": {"reason": reason}}});
    for (reason, progress) in [("ContainerCreating", 6), ("CrashLoopBackOff", 7)] {
        let pod = parsed(&[json!({"status": {"containerStatuses": [waiting(reason)]}})]);
        assert_eq!(pod.progress, progress);
    }
}

#[test]
fn only_a_host_network_pod_with_other_ips_follows_its_node() {
    let node = |ip| json!({"status": {"hostIPs": [{"ip": ip}]}});
    for (new, answer) in [
        (vec![host_network(), status(X), node(Y)], "podIP podIPs"),
        (vec![host_network(), status(X), node(X)], ""),
        (vec![host_network(), status(X)], ""),
        (vec![host_network(), node(Y)], ""),
        (vec![status(X), node(Y)], ""),
    ] {
        assert_eq!(changes(Rule::FollowHostIp, kubelet(), &[], &new), answer);
    }
}

#[test]
fn annotations_that_a_write_sets_are_stripped_whatever_the_account_is_called() {
    let user = json!({"username": "system:serviceaccount:net:team-podip-observer"});
    let request = json!({"subResource": "status", "userInfo": user});
    assert_eq!(
        changes(Rule::StripAnnotations, request, &[], &[receipt("web", X)]),
        "-pod-ips -sandbox-id"
    );
    let same = [receipt("web", X)];
    assert_eq!(changes(Rule::StripAnnotations, json!({}), &same, &same), "");
}

#[test]
fn a_shared_key_is_stripped_only_with_a_receipt_that_names_its_ips() {
    for (receipt, key, answer) in [
        (BOTH, "10.0.0.7/32", "-pod-ips -podIP"),
        (BOTH, Y, "-pod-ips"),
        ("", "", "-pod-ips"),
    ] {
        let new = [
            annotation("podip-observer/pod-ips", receipt),
            annotation(CALICO, key),
        ];
        assert_eq!(
            changes(Rule::StripAnnotations, json!({}), &[], &new),
            answer
        );
    }
    assert_eq!(
        changes(
            Rule::StripAnnotations,
            json!({}),
            &[],
            &[annotation(CALICO, X)]
        ),
        ""
    );
}

#[test]
fn a_spent_keep_records_the_containers_progress_and_ends_the_free_repeats() {
    let message = |progress, keeps| {
        format!("sandbox=web ips={X} replaced= progress={progress} keeps={keeps}")
    };
    let mut request = kubelet();
    request["oldObject"] = pod_json(&[status(X)]);
    request["object"] = pod_json(&[condition("Renewed", &message(0, 3)), started()]);
    let patch = Rule::KeepEarlyIp.patch(&serde_json::from_value(request).unwrap());
    let values = Vec::from_iter(patch[2..].iter().map(|it| it["value"].as_str().unwrap()));
    assert_eq!(values, ["Claimed", &message(2, 2)]);
}

#[test]
fn only_a_kubelet_that_has_no_sandbox_has_its_time_taken_out() {
    let claim = claim("web", X);
    for (has_sandbox, is_taken_out) in [("False", true), ("True", false)] {
        let it = json!({"type": "PodReadyToStartContainers", "status": has_sandbox, "lastTransitionTime": NOON});
        let new = [claim.clone(), json!({"status": {"conditions": [it]}})];
        let changes = changes(Rule::KeepEarlyIp, kubelet(), &[status(X)], &new);
        assert_eq!(changes.contains("-lastTransitionTime"), is_taken_out);
    }
}

#[test]
fn only_an_open_claim_on_the_stored_ips_of_a_live_pod_keeps_anything() {
    for (old, new, is_kept) in [
        (vec![status(X)], vec![claim("web", X)], true),
        (vec![status(X)], vec![claim_with_keeps("web", X, 0)], false),
        (vec![status(X), started()], vec![claim("web", X)], false),
        (vec![status(Y)], vec![claim("web", X)], false),
        (
            vec![status(X)],
            vec![claim("web", X), phase("Failed")],
            false,
        ),
    ] {
        assert_eq!(
            !changes(Rule::KeepEarlyIp, kubelet(), &old, &new).is_empty(),
            is_kept,
            "{old:?} {new:?}"
        );
    }
}

#[test]
fn a_repeat_spends_a_keep_of_a_claim_that_was_never_renewed() {
    let new = [claim("web", X), kubelet_has_sandbox(true)];
    let old = [status(X), kubelet_has_sandbox(true)];
    assert!(changes(Rule::KeepEarlyIp, kubelet(), &old, &new).ends_with("message"));
}
