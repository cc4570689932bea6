//! When a published IP is taken back, and when it must stay.

use observer_core::*;

use crate::story::*;

/// The pod `web`, published with its first sandbox, which is still provisional.
fn published_early() -> Story {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web1", BOTH);
    story.apply();
    story
}

pub fn answer_search(story: &mut Story, found: Vec<(i32, std::net::IpAddr)>) {
    assert!(story.asks(|it| matches!(it, Effect::Search { .. })));
    story.step(Input::Found(found));
}

#[test]
fn a_failed_sandbox_is_taken_back_and_its_successor_must_be_confirmed() {
    let mut story = published_early();
    story.del("web1");
    story.list();
    assert_eq!(story.apply(), RETRACTED);

    story.open("web2", OTHERS);
    assert_eq!(story.write(), None);
    story.confirm("web2", OTHERS);
    assert_eq!(story.apply(), published("web2", OTHERS));
}

#[test]
fn a_confirmed_sandboxs_end_is_left_to_kubelet_until_it_is_long_silent_or_the_ip_is_reused() {
    let reasons: [fn(&mut Story); 2] = [|story| story.wait(30_000), |story| story.open("other", X)];
    for reason in reasons {
        let mut story = published_early();
        story.confirm("web1", BOTH);
        story.del("web1");
        story.wait(20_000);
        story.list();
        assert_eq!(story.write(), None);
        reason(&mut story);
        assert_eq!(story.apply(), RETRACTED);
    }
}

#[test]
fn a_pod_keeps_an_ip_that_is_also_given_to_another() {
    let mut story = published_early();
    story.confirm("web1", BOTH);
    story.open("other", X);
    story.list();
    assert_eq!(story.write(), None);
    assert_eq!(story.count(|note| matches!(note, Note::Shared { .. })), 1);
    story.confirm("other", X);
    assert_eq!(story.reasons(), ["PodIPConflict"; 2]);
}

#[test]
fn a_pod_that_opts_out_keeps_what_is_right_and_loses_what_is_not() {
    let mut story = published_early();
    story.pod(&[
        status(BOTH),
        claim("web1", BOTH),
        annotation("podip-observer/publish", "no"),
    ]);
    story.list();
    assert_eq!(story.write(), None);

    story.events([address("web1", AddressChange::DadFailed, X6)]);
    story.list();
    assert_eq!(story.apply(), published("web1", X));
}

#[test]
fn an_earlier_daemons_receipt_stays_while_an_unknown_netns_has_its_ip() {
    let mut story = Story::new();
    story.pod(&[status(X), claim("web1", X)]);
    answer_search(&mut story, vec![(7, X.parse().unwrap())]);
    story.list();
    assert_eq!(story.write(), None);

    story.wait(1_000);
    answer_search(&mut story, Vec::new());
    // The first list was asked for before the search ended.
    story.list();
    assert_eq!(story.write(), None);
    story.list();
    assert_eq!(story.apply(), RETRACTED);
}

#[test]
fn a_status_from_a_newer_sandbox_is_not_replaced_with_the_ips_of_one_that_ended_unseen() {
    let mut story = published_early();
    story.confirm("web1", BOTH);
    story.pod(&[phase("Running"), kubelet_has_sandbox(false), status(OTHERS)]);
    story.listed = vec![("web1", false)];
    story.confirm("web2", OTHERS);
    story.read("web1", Contents::NoNetns);
    assert_eq!(story.write(), None);
}

#[test]
fn kubelet_is_not_fought_over_an_ip_that_failed_dad() {
    let mut story = Story::new();
    story.listed.push(("web", true));
    story.pod(&[phase("Running"), status(BOTH), receipt("web", X)]);
    story.list();
    story.report("web", BOTH);
    story.read("web", contents("web", X, X6));
    story.list();
    assert_eq!(story.write(), None);
}

#[test]
fn calicos_keys_are_removed_from_a_live_pod_and_never_left_empty() {
    let mut story = Story::with(|settings| settings.targets = "calico".parse().unwrap());
    story.pod(&[]);
    story.open("web", BOTH);
    story.apply();
    story.del("web");
    story.list();
    assert_eq!(
        story.apply(),
        "PodIps=- SandboxId=- CalicoPodIp=- CalicoPodIps=-"
    );
}

#[test]
fn the_netns_of_a_torn_down_sandbox_is_not_taken_for_one_that_is_starting() {
    let mut story = Story::new();
    story.listed.push(("drains", false));
    story.list();
    story.report("drains", Y);
    story.read("drains", contents("drains", X, ""));

    story.pod(&[receipt("unknown", X)]);
    let except = story.take(|it| match it {
        Effect::Search { except, .. } => Some(except.clone()),
        _ => None,
    });
    assert_eq!(except, Some(vec!["drains".into()]));
}

#[test]
fn an_ip_that_fails_dad_stays_in_a_status_that_kubelet_stands_behind() {
    let mut story = Story::new();
    story.open("web", X6);
    story.confirm("web", X6);
    story.pod(&[
        status(X6),
        receipt("web", X6),
        claim("web", X6),
        started(),
        kubelet_has_sandbox(true),
    ]);
    story.events([address("web", AddressChange::DadFailed, X6)]);
    story.list();
    assert_eq!(story.apply(), "PodIps=- SandboxId=-");
}

#[test]
fn an_annotation_alone_takes_nothing_from_the_status() {
    let mut story = Story::new();
    story.pod(&[status(X), receipt("forged", X)]);
    answer_search(&mut story, Vec::new());
    story.list();
    story.list();
    assert_eq!(story.apply(), "PodIps=- SandboxId=-");
}

#[test]
fn an_ip_that_kubelet_goes_on_showing_is_kept_out_once_another_pod_has_it() {
    let mut story = Story::new();
    story.pod(&[phase("Running"), kubelet_has_sandbox(false), status(X)]);
    story.list();
    assert_eq!(story.write(), None);

    story.open("other", X);
    answer_search(&mut story, vec![(netns("other").nsid, X.parse().unwrap())]);
    story.list();
    assert_eq!(
        story.apply_claim(),
        "Claimed: sandbox=none ips= replaced=10.0.0.7 progress=0 keeps=3"
    );
}

#[test]
fn a_list_proves_nothing_about_a_pod_whose_ips_or_sandbox_have_had_news_since() {
    for (news, needs_newer_list) in [
        (annotation("owner", "shop"), false),
        (annotation("vpc.amazonaws.com/pod-ips", Y), true),
        (kubelet_has_sandbox(true), true),
    ] {
        let mut story = published_early();
        story.del("web1");
        story.sleep_until(is_list);
        story.pod(&[status(BOTH), claim("web1", BOTH), news]);
        story.list();
        assert_eq!(story.write().is_none(), needs_newer_list);
    }
}

#[test]
fn a_confirmed_sandboxs_end_is_not_left_to_a_kubelet_that_the_keep_rule_has_overruled() {
    for (keeps, is_taken_back) in [(3, false), (2, true)] {
        let mut story = published_early();
        story.confirm("web1", BOTH);
        story.del("web1");
        let claim = claim_with_keeps("web1", BOTH, keeps);
        story.pod(&[status(BOTH), claim]);
        story.list();
        assert_eq!(story.write().is_some(), is_taken_back);
    }
}

#[test]
fn beside_a_ready_sandbox_even_half_a_receipt_goes_without_a_search() {
    for (key, value, change, retractions) in [
        ("pod-ips", Y, "PodIps=-", 1),
        ("sandbox-id", "old", "SandboxId=-", 0),
    ] {
        let mut story = Story::new();
        story.confirm("web", X);
        story.pod(&[
            annotation(&format!("podip-observer/{key}"), value),
            opted_out(),
        ]);
        story.list();
        assert_eq!(story.apply(), change);
        assert_eq!(story.count(|note| *note == Note::Retracted), retractions);
    }
}
