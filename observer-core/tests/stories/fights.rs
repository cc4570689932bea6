//! Another program undoes what the daemon writes to a pod, again and again.

use observer_core::*;
use serde_json::{Value, json};

use crate::{gate::gated, story::*};

const CALICO_IP: &str = "cni.projectcalico.org/podIP";
const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";

/// Sets the pod back to `undone` after each write, and returns the writes.
fn fight(story: &mut Story, undone: &[Value]) -> Vec<String> {
    let mut writes = Vec::new();
    for _ in 0..20 {
        story.pod(undone);
        story.wait(2_000);
        story.list();
        if story.effects.iter().any(is_write) {
            writes.push(story.apply());
        }
    }
    writes
}

fn starting(targets: &str) -> Story {
    let mut story = Story::with(|it| {
        it.targets = targets.parse().unwrap();
        it.resync_interval = std::time::Duration::from_secs(1);
    });
    story.confirm("web", X);
    story
}

fn claimed_with(annotations: Value) -> [Value; 4] {
    let annotations = json!({"metadata": {"annotations": annotations}});
    let controllers_own = annotation("owner", "shop");
    [status(X), claim("web", X), controllers_own, annotations]
}

fn complaints(story: &Story) -> usize {
    story.count(|it| *it == Note::NotWritten(Blocker::Undone))
}

#[test]
fn whatever_is_undone_is_put_back_three_times_and_then_named() {
    let (ips, id) = ("podip-observer/pod-ips", "podip-observer/sandbox-id");
    for (targets, left) in [
        ("status,calico", json!({})),
        ("status,calico", json!({ips: X, id: "web"})),
        ("status,annotation", json!({ips: X})),
        ("status,annotation", json!({ips: Y, id: "web"})),
        ("status", json!({ips: Y, id: "copied"})),
        ("annotation", json!({})),
    ] {
        let mut story = starting(targets);
        let writes = fight(&mut story, &claimed_with(left.clone()));
        assert_eq!((writes.len(), complaints(&story)), (3, 1), "{left}");
        assert_eq!(story.node.health().problems.get(&Part::Writes), None);
    }
}

#[test]
fn keys_that_have_lost_their_receipt_are_removed_once_unless_calico_wrote_them() {
    let mut story = starting("status,calico");
    let left = json!({CALICO_IP: "10.0.0.7/32", CALICO_IPS: X});
    let writes = fight(&mut story, &claimed_with(left));
    assert_eq!(writes[3..], ["CalicoPodIps=-"]);
}

#[test]
fn after_a_fight_the_status_is_still_put_back_and_its_claim_renewed() {
    let mut story = starting("status,calico");
    fight(&mut story, &claimed_with(json!({})));
    story.pod(&[claim("web", X)]);
    assert_eq!(story.apply(), published("web", X));
    story.pod(&[status(X), claim_with_keeps("web", X, 1)]);
    story.wait(1_001);
    let renewal = story.write().unwrap();
    assert!(renewal.claim.is_some() && renewal.annotations.is_empty());
}

#[test]
fn a_lost_fight_binds_neither_the_next_sandbox_nor_another_pod() {
    let mut story = starting("status,annotation");
    fight(&mut story, &claimed_with(json!({})));
    story.neighbour(&[]);
    story.open("neighbour", OTHERS);
    assert_eq!(story.write().unwrap().annotations.len(), 2);

    story.del("web");
    story.open("web2", "10.0.0.9,fd00::9");
    story.listed.push(("web2", true));
    story.list();
    story.list();
    assert!(
        story
            .apply()
            .ends_with("PodIps=10.0.0.9,fd00::9 SandboxId=web2")
    );
}

#[test]
fn annotations_that_last_ten_minutes_each_time_are_always_put_back() {
    let mut story = starting("status,annotation");
    for _ in 0..10 {
        story.pod(&claimed_with(json!({})));
        assert_eq!(story.apply(), format!("PodIps={X} SandboxId=web"));
        story.wait(600_001);
    }
}

#[test]
fn a_claim_that_is_only_a_receipt_is_not_fought_over_either() {
    let mut story = gated(|_| {});
    story.confirm("web", X);
    story.apply();
    let mut writes = 0;
    for _ in 0..20 {
        story.pod(&[status(X), phase("Running"), started()]);
        if story.effects.iter().any(is_write) {
            story.apply_claim();
            writes += 1;
        }
        story.wait(2_000);
    }
    assert_eq!((writes, complaints(&story)), (3, 1));
}

#[test]
fn a_host_network_pod_is_prompted_three_times_for_each_change_of_the_node() {
    let mut story = starting("status");
    for ip in [Y, "10.0.0.9"] {
        story.step(Input::NodeIps(addresses(ip).into_iter().collect()));
        assert_eq!(fight(&mut story, &[host_network(), status(X)]).len(), 3);
    }
}
