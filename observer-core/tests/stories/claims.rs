//! Which claim each kind of write leaves, and what the write tests first.

use observer_core::*;
use serde_json::{Value, json};

use crate::{story::*, taking_back::answer_search};

fn has_test(write: &Write, path: &str) -> bool {
    let patch = write.json_patch(NOON);
    let mut operations = patch.as_array().unwrap().iter();
    operations.any(|it| it["op"] == "test" && it["path"].as_str().unwrap().ends_with(path))
}

fn claim_at(progress: u64) -> Value {
    let message = format!("sandbox=web ips={X} replaced= progress={progress} keeps=3");
    claim_saying(&message)
}

/// The write that takes back the IP of a sandbox that has ended.
fn retraction(was_listed: bool, targets: &str, news: &[Value]) -> Write {
    let mut story = Story::publishing(targets);
    story.open("web", X);
    if was_listed {
        story.confirm("web", X);
    }
    story.del("web");
    story.pod(&[&[status(X), receipt("web", X)], news].concat());
    story.wait(31_000);
    story.list();
    story.list();
    story.write().expect("a retraction")
}

#[test]
fn a_released_ip_is_kept_out_only_if_kubelet_may_know_it() {
    for (was_listed, news, is_kept_out) in [
        (false, vec![claim_at(0)], false),
        (true, vec![claim_at(0)], true),
        (false, vec![claim_at(0), kubelet_has_sandbox(true)], true),
        (false, vec![claim_at(2), started()], true),
    ] {
        let write = retraction(was_listed, "status", &news);
        assert!(write.is_retraction());
        match write.claim.unwrap() {
            ClaimChange::Set(claim) => assert!(is_kept_out && claim.replaced == addresses(X)),
            ClaimChange::Remove => assert!(!is_kept_out),
        }
    }
}

#[test]
fn a_pod_that_is_being_deleted_has_its_calico_key_emptied() {
    let write = retraction(
        false,
        "calico",
        &[deleting(), annotation("cni.projectcalico.org/podIP", X)],
    );
    assert_eq!(write.annotations[&Key::CalicoPodIp].as_deref(), Some(""));
}

#[test]
fn the_receipt_goes_only_if_no_shared_key_has_come_unseen() {
    assert!(has_test(&retraction(false, "calico", &[]), "org~1podIP"));
}

#[test]
fn a_claim_on_a_pod_whose_containers_have_moved_tests_its_version() {
    for (news, is_tested) in [(json!({}), false), (started(), true)] {
        let mut story = Story::new();
        story.pod(&[annotation("owner", "shop"), news]);
        story.open("web", BOTH);
        let write = story.write().unwrap();
        assert_eq!(has_test(&write, "resourceVersion"), is_tested);
        assert!(!write.is_retraction());
    }
}

#[test]
fn ips_that_are_there_already_get_a_claim_unless_kubelet_has_surely_reported_them() {
    for (is_confirmed, news, gets_claim) in [
        (true, vec![kubelet_has_sandbox(true), started()], false),
        (false, vec![kubelet_has_sandbox(true), started()], true),
        (true, vec![kubelet_has_sandbox(false), started()], true),
        (true, vec![kubelet_has_sandbox(true)], true),
    ] {
        let mut story = Story::new();
        story.open("web", BOTH);
        if is_confirmed {
            story.confirm("web", BOTH);
        }
        story.pod(&[vec![status(BOTH), receipt("web", BOTH)], news].concat());
        assert_eq!(
            story.write().is_some_and(|it| it.claim.is_some()),
            gets_claim
        );
    }
}

#[test]
fn an_address_that_the_sandbox_has_had_is_kept_out_only_if_an_earlier_one_had_it_too() {
    for (earlier, replaced) in [(None, ""), (Some(X), X)] {
        let mut story = Story::new();
        story.pod(&[]);
        if let Some(ip) = earlier {
            story.open("web0", ip);
            story.confirm("web0", ip);
            story.apply();
            story.del("web0");
        }
        story.wait(1);
        story.open("web", BOTH);
        story.list();
        story.apply();
        let changes = [(AddressChange::Added, Y), (AddressChange::Removed, X)];
        story.events(changes.map(|(change, ip)| address("web", change, ip)));
        story.list();
        assert!(
            story
                .apply_claim()
                .contains(&format!("replaced={replaced} "))
        );
    }
}

#[test]
fn a_renewal_waits_a_second_at_most_for_the_runtime() {
    let mut story = Story::new();
    story.open("web", BOTH);
    story.confirm("web", BOTH);
    story.pod(&[status(BOTH), claim_with_keeps("web", BOTH, 1)]);
    story.wait(999);
    assert_eq!(story.write(), None);
    story.wait(2);
    assert!(story.apply_claim().starts_with("Claimed"));
}

#[test]
fn a_reused_ip_is_cleared_only_where_the_daemon_may_write_the_status() {
    for (targets, news) in [
        ("annotation", json!({})),
        ("status", host_network()),
        ("status", opted_out()),
    ] {
        let mut story = Story::publishing(targets);
        story.pod(&[
            phase("Running"),
            kubelet_has_sandbox(false),
            status(X),
            news,
        ]);
        story.open("other", X);
        assert!(
            !story
                .effects
                .iter()
                .any(|it| matches!(it, Effect::Search { .. }))
        );
    }
}

#[test]
fn a_copied_receipt_goes_although_a_stuck_sandbox_keeps_a_reused_ip_in_the_status() {
    let mut story = Story::new();
    story.open("other", X);
    story.pod(&[
        phase("Running"),
        kubelet_has_sandbox(false),
        status(X),
        receipt("copied", Y),
    ]);
    let stuck = || vec![(7, X.parse().unwrap())];
    answer_search(&mut story, stuck());
    answer_search(&mut story, stuck());
    story.list();
    story.list();
    assert_eq!(story.apply(), "PodIps=- SandboxId=-");
}

#[test]
fn a_host_network_pod_is_prompted_once_the_nodes_new_ip_has_settled_and_only_if_it_lags() {
    for (news, lags) in [(status(X), true), (status(Y), false), (json!({}), false)] {
        let mut story = Story::new();
        story.pod(&[host_network(), news]);
        story.step(Input::NodeIps(addresses(Y).into_iter().collect()));
        assert_eq!(story.write(), None);
        story.wait(301);
        assert_eq!(story.write().is_some(), lags);
    }
}

#[test]
fn a_host_network_pod_whose_annotations_are_full_is_not_prompted() {
    let mut story = Story::new();
    let filler = annotation("filler", &"x".repeat((256 << 10) - 20));
    story.pod(&[host_network(), status(X), filler]);
    story.step(Input::NodeIps(addresses(Y).into_iter().collect()));
    story.wait(301);
    assert_eq!(story.write(), None);
}

#[test]
fn a_status_that_somebody_else_has_filled_is_reported_once_the_runtime_disagrees() {
    let mut story = Story::new();
    story.pod(&[status(Y)]);
    story.open("web", X);
    story.wait(5);
    story.list();
    let disagreements = |story: &Story| {
        story.count(|it| matches!(it, Note::NotWritten(Blocker::StatusDisagrees { .. })))
    };
    assert_eq!(disagreements(&story), 0);
    story.confirm("web", X);
    assert_eq!((disagreements(&story), story.write()), (1, None));
    story.pod(&[status(X)]);
    story.list();
    assert_eq!(disagreements(&story), 1);
}

#[test]
fn calicos_keys_are_added_later_only_while_kubelet_may_still_erase_the_ip() {
    for (now, gets_keys) in [("Pending", true), ("Running", false)] {
        let mut story = Story::new();
        story.confirm("web", X);
        story.pod(&[
            status(X),
            receipt("web", X),
            kubelet_has_sandbox(true),
            started(),
            phase(now),
        ]);
        story.step(Input::Installed(Installed { calico: true }));
        assert_eq!(story.write().is_some(), gets_keys);
    }
}

#[test]
fn a_pod_that_opted_out_is_written_only_if_its_annotations_are_wrong() {
    for (annotated, is_written) in [
        (json!({}), false),
        (receipt("web", X), false),
        (receipt("old", Y), true),
    ] {
        let mut story = Story::new();
        story.confirm("web", X);
        story.pod(&[status(X), claim("web", X), opted_out(), annotated]);
        assert_eq!(story.write().is_some(), is_written);
    }
}

#[test]
fn a_failed_ip_that_only_the_claim_holds_leaves_the_status() {
    let mut story = Story::new();
    story.open("web", X6);
    story.confirm("web", X6);
    story.pod(&[status(X6), claim("web", X6)]);
    story.events([address("web", AddressChange::DadFailed, X6)]);
    story.list();
    assert_eq!(story.apply(), RETRACTED);
}

#[test]
fn an_ip_that_a_write_has_replaced_is_replaced_again_if_kubelet_puts_it_back() {
    let mut story = Story::new();
    story.confirm("web", X);
    story.pod(&[status(Y), claim("old", Y)]);
    story.list();
    story.apply();
    story.pod(&[status(Y), claim("web", X), kubelet_has_sandbox(true)]);
    story.list();
    assert_eq!(story.apply(), published("web", X));
}

#[test]
fn a_stopped_sandboxs_claim_never_gets_free_repeats() {
    let mut story = Story::new();
    story.confirm("web", BOTH);
    story.listed = vec![("web", false)];
    story.list();
    story.pod(&[status(BOTH), claim_with_keeps("web", BOTH, 1)]);
    assert!(story.apply_claim().starts_with("Claimed"));
    story.list();
    assert_eq!(story.write(), None);
}

fn keeping_out(ips: &str, keeps: u8) -> Value {
    let message = format!("sandbox=old ips= replaced={ips} progress=0 keeps={keeps}");
    claim_saying(&message)
}

#[test]
fn a_released_ip_is_kept_out_for_free_until_the_pod_has_it_again() {
    let mut story = Story::new();
    story.pod(&[keeping_out(X, 1), opted_out()]);
    assert!(story.apply_claim().starts_with("Renewed"));
    story.open("web", X);
    story.wait(5);
    assert_eq!(story.write().unwrap().claim, Some(ClaimChange::Remove));
}

#[test]
fn a_claim_keeps_out_eight_ips_at_most() {
    let ips = Vec::from_iter((1..=9).map(|n| format!("10.0.1.{n}")));
    let mut story = Story::new();
    story.pod(&[keeping_out(&ips.join(","), 3)]);
    story.open("web", BOTH);
    let replaced = format!("replaced={} ", ips[..8].join(","));
    assert!(story.apply_claim().contains(&replaced));
}

#[test]
fn sandboxes_that_all_had_one_ip_do_not_make_a_claim_forget_an_earlier_one() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web0", Y);
    story.del("web0");
    for id in ["web1", "web2", "web3", "web4"] {
        story.open(id, X);
        story.del(id);
    }
    story.confirm("web5", X);
    assert!(story.apply_claim().contains(&format!("replaced={Y} ")));
}

#[test]
fn mending_a_copied_receipt_does_not_make_a_strangers_ip_the_daemons_to_replace() {
    let mut story = Story::new();
    story.confirm("web", X);
    story.pod(&[status(Y), receipt("copied", Y)]);
    assert_eq!(story.apply(), "PodIps=- SandboxId=-");
    story.list();
    story.list();
    assert_eq!(story.write(), None);
}

#[test]
fn only_a_host_network_pod_that_stays_and_has_not_opted_out_follows_each_change_of_the_node() {
    for (news, follows) in [
        (vec![host_network()], true),
        (vec![], false),
        (vec![host_network(), deleting()], false),
        (vec![host_network(), opted_out()], false),
    ] {
        let mut story = Story::new();
        story.pod(&[news, vec![status(X)]].concat());
        for ip in [X, Y] {
            story.step(Input::NodeIps(addresses(ip).into_iter().collect()));
            story.wait(301);
        }
        assert_eq!(story.write().is_some(), follows);
    }
}

#[test]
fn an_ipv6_address_that_an_earlier_daemon_left_out_is_added_only_if_the_netns_can_be_read() {
    for (found, published, is_added) in [
        (Contents::Unreadable, X, false),
        (Contents::Unreadable, X6, true),
        (contents("web", BOTH, ""), X, true),
    ] {
        let mut story = Story::new();
        story.pod(&[status(published), claim("web", published)]);
        story.listed.push(("web", true));
        story.list();
        story.report("web", BOTH);
        story.read("web", found);
        assert_eq!(story.write().is_some(), is_added);
    }
}

#[test]
fn an_earlier_sandboxs_claim_goes_from_a_status_that_somebody_else_has_filled() {
    let mut story = Story::new();
    story.confirm("web", X);
    story.pod(&[status(Y), claim("old", X6)]);
    let write = story.write().unwrap();
    assert_eq!(
        (write.status, write.claim),
        (None, Some(ClaimChange::Remove))
    );
}

#[test]
fn an_ip_that_failed_dad_is_not_kept_out_since_kubelet_will_report_it() {
    let mut story = Story::new();
    story.open("web", X6);
    story.confirm("web", X6);
    story.pod(&[status(X6), claim("web", X6), kubelet_has_sandbox(true)]);
    story.events([address("web", AddressChange::DadFailed, X6)]);
    story.list();
    assert_eq!(story.write().unwrap().claim, Some(ClaimChange::Remove));
}

#[test]
fn an_ip_that_another_pod_has_by_now_leaves_a_status_that_kubelet_wrote() {
    let mut story = Story::new();
    story.open("other", X);
    story.pod(&[phase("Running"), kubelet_has_sandbox(false), status(X)]);
    answer_search(&mut story, Vec::new());
    story.list();
    assert_eq!(story.apply(), RETRACTED);
}
