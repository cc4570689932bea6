//! Which family comes first, and how long a write waits for the second.

use observer_core::*;
use serde_json::json;

use crate::story::*;

#[test]
fn the_flag_outranks_kubelets_order_which_only_an_unfinished_pod_of_its_own_network_shows() {
    let six_first = pod_json(&[status("fd00::8,10.0.0.8"), kubelet_has_sandbox(true)]);
    for (flag, news, first) in [
        (None, json!({}), X6),
        (None, host_network(), X),
        (None, phase("Failed"), X),
        (Some(Family::V4), json!({}), X),
    ] {
        let mut story = Story::with(|it| it.primary_family = flag);
        story.pod(&[]);
        story.neighbour(&[json!({"status": six_first["status"]}), news]);
        story.open("web", BOTH);
        assert_eq!(story.write().unwrap().status.unwrap()[0], first);
    }
}

#[test]
fn a_finished_pod_tells_the_nodes_family_only_if_nothing_else_does() {
    let mut story = Story::new();
    story.neighbour(&[phase("Failed")]);
    story.pod(&[json!({"status": {"hostIP": null}})]);
    story.open("web", BOTH);
    assert_eq!(story.write().unwrap().host_ips, ["192.0.2.1"]);
}

#[test]
fn a_write_waits_for_the_families_of_the_youngest_sandbox() {
    let dual = json!({"status": {"hostIPs": [{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}]}});
    for (older, younger, node, wait_ms) in [
        ("10.0.0.9", OTHERS, json!({}), 1000),
        ("10.0.0.9,fd00::9", Y, json!({}), 0),
        ("10.0.0.9,fd00::9", Y, dual, 2),
    ] {
        let mut story = Story::new();
        story.pod(&[node]);
        for (sandbox, ips) in [("older", older), ("younger", younger)] {
            story.open(sandbox, ips);
            story.confirm(sandbox, ips);
        }
        story.open("web", X);
        let mut waited_ms = 0;
        while story.write().is_none() {
            story.wait(1);
            waited_ms += 1;
        }
        assert!(
            (wait_ms..=wait_ms + wait_ms.min(1)).contains(&waited_ms),
            "{waited_ms}"
        );
    }
}

#[test]
fn a_second_family_is_added_at_once_unless_kubelet_may_know_better() {
    for has_sandbox in [false, true] {
        let mut story = Story::new();
        story.open("web", X);
        story.list();
        story.pod(&[
            status(X),
            receipt("web", X),
            claim("web", X),
            kubelet_has_sandbox(has_sandbox),
        ]);
        story.events([address("web", AddressChange::Added, X6)]);
        assert_eq!(story.write().is_none(), has_sandbox);
    }
}

#[test]
fn a_status_that_kubelet_does_not_stand_behind_shows_no_order() {
    let mut story = Story::new();
    story.pod(&[]);
    story.neighbour(&[status("fd00::8,10.0.0.8")]);
    story.open("web", BOTH);
    assert_eq!(story.write().unwrap().status.unwrap()[0], X);
}

#[test]
fn an_erased_ip_is_put_back_without_waiting_for_the_other_family() {
    let mut story = Story::new();
    story.open("other", OTHERS);
    story.open("web", X);
    story.pod(&[claim("web", X)]);
    assert_eq!(story.apply(), published("web", X));
}
