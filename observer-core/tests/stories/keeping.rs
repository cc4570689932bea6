//! The claim's life, and the trials that show whether a protection works.

use std::time::Duration;

use observer_core::*;
use serde_json::json;

use crate::story::*;

fn in_a_hook() -> Story {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    story.apply();
    story
}

fn keeps_left(story: &mut Story, keeps: u8) {
    let claim = claim_with_keeps("web", BOTH, keeps);
    story.pod(&[status(BOTH), receipt("web", BOTH), claim]);
}

fn erase(story: &mut Story) {
    story.pod(&[claim("web", BOTH)]);
}

fn protection(story: &Story) -> Protection {
    story.node.health().protection
}

#[test]
fn a_claim_is_renewed_at_its_last_keep_and_for_good_only_once_the_sandbox_is_seen_ready() {
    let message = format!("sandbox=web ips={BOTH} replaced= progress=0 keeps=3");
    let mut story = in_a_hook();
    keeps_left(&mut story, 2);
    assert_eq!(story.write(), None);
    keeps_left(&mut story, 1);
    assert_eq!(story.apply_claim(), format!("Claimed: {message}"));

    story.confirm("web", BOTH);
    keeps_left(&mut story, 1);
    story.list();
    assert!((4_900..=5_000).contains(&story.sleep_until(is_write)));
    assert_eq!(story.apply_claim(), format!("Renewed: {message}"));

    keeps_left(&mut story, 1);
    assert_eq!(story.sleep_until(is_write), 1_000);
    assert_eq!(story.apply_claim(), format!("Claimed: {message}"));
}

#[test]
fn a_claim_with_no_keep_left_is_renewed_at_once() {
    let mut story = in_a_hook();
    story.confirm("web", BOTH);
    keeps_left(&mut story, 0);
    story.list();
    assert!(story.apply_claim().ends_with("keeps=3"));
}

#[test]
fn repeats_become_free_only_if_kubelet_has_written_nothing_meanwhile() {
    for is_ready in [false, true] {
        let mut story = in_a_hook();
        if is_ready {
            story.confirm("web", BOTH);
        }
        keeps_left(&mut story, 0);
        story.list();
        let patch = story.write().unwrap().json_patch(NOON).to_string();
        assert_eq!(patch.contains("resourceVersion"), is_ready);
    }
}

#[test]
fn a_claim_that_kubelet_has_caught_up_with_is_not_renewed() {
    let mut story = in_a_hook();
    story.confirm("web", BOTH);
    let claim = claim_with_keeps("web", BOTH, 0);
    story.pod(&[status(BOTH), receipt("web", BOTH), claim, started()]);
    story.wait(2_000);
    assert_eq!(story.write(), None);
}

#[test]
fn only_the_write_that_brings_the_ips_says_when_they_were_published() {
    let mut story = in_a_hook();
    keeps_left(&mut story, 0);
    let renewal = story.write().unwrap().json_patch(NOON).to_string();
    assert!(!renewal.contains(NOON) && !renewal.contains("remove"));

    let mut story = Story::new();
    story.confirm("web", BOTH);
    story.pod(&[status(BOTH), receipt("web", BOTH)]);
    let late_claim = story.write().unwrap().json_patch(NOON).to_string();
    assert!(!late_claim.contains("lastTransitionTime"));
}

#[test]
fn only_a_new_ip_sets_ready_to_false() {
    let not_ready = json!({"op": "add", "path": "/status/conditions/1/status", "value": "False"});
    for (ips, is_lowered) in [(OTHERS, true), (BOTH, false)] {
        let mut story = Story::new();
        story.open("web1", BOTH);
        story.confirm("web1", BOTH);
        let published = [status(BOTH), claim("web1", BOTH)];
        story.pod(&[&published[..], &[phase("Running"), ready()]].concat());
        story.del("web1");
        story.open("web2", ips);
        story.list();
        let patch = story.write().unwrap().json_patch(NOON);
        assert_eq!(patch.as_array().unwrap().contains(&not_ready), is_lowered);
    }
}

#[test]
fn an_early_ip_of_a_release_without_claims_gets_one() {
    let mut story = Story::new();
    story.confirm("web", BOTH);
    story.pod(&[status(BOTH), receipt("web", BOTH)]);
    assert!(story.apply_claim().starts_with("Claimed: sandbox=web "));
}

#[test]
fn prevented_is_said_only_while_the_rule_answers_and_nothing_is_erased() {
    let mut story = in_a_hook();
    assert_eq!(protection(&story), Protection::Untried);
    for (has_passed, said) in [
        (Some(true), Protection::Prevented),
        (None, Protection::Untried),
        (Some(false), Protection::NoRule),
        (Some(true), Protection::Prevented),
    ] {
        story.answer_trial(Trial::Keeping, has_passed, 5);
        assert_eq!(protection(&story), said);
    }
    erase(&mut story);
    story.answer_trial(Trial::Keeping, Some(true), 5);
    assert_eq!(protection(&story), Protection::Ineffective);
}

#[test]
fn the_rule_is_not_blamed_for_an_erasure_that_no_claim_asked_it_to_stop() {
    let (withdrawn, none) = (claim_with_keeps("web", BOTH, 0), json!({}));
    for claim in [withdrawn, none] {
        let mut story = in_a_hook();
        story.answer_trial(Trial::Keeping, Some(true), 5);
        story.pod(&[receipt("web", BOTH), claim]);
        assert_eq!(story.count(|note| matches!(note, Note::Erased)), 1);
        assert_eq!(protection(&story), Protection::Prevented);
    }
}

#[test]
fn trials_that_pass_soon_become_rare_and_ones_that_fail_do_not() {
    let trials_in_a_minute = |has_passed| {
        let mut story = in_a_hook();
        let end = story.now + Duration::from_secs(60);
        let mut trials = 0;
        while story.now < end {
            story.answer_trial(Trial::Keeping, Some(has_passed), 5);
            trials += 1;
        }
        trials
    };
    assert!(trials_in_a_minute(true) <= 8);
    assert!(trials_in_a_minute(false) >= 16);
}

#[test]
fn claims_are_withdrawn_while_the_rule_hangs_and_not_while_it_is_absent() {
    let mut story = in_a_hook();
    for _ in 0..3 {
        erase(&mut story);
        assert!(story.apply_claim().ends_with("keeps=3"));
        story.answer_trial(Trial::Keeping, Some(false), 5);
    }
    assert_eq!(story.write(), None);

    story.answer_trial(Trial::Keeping, Some(false), 1_000);
    assert_eq!(protection(&story), Protection::Withdrawn);
    assert!(story.apply_claim().ends_with("keeps=0"));

    story.answer_trial(Trial::Keeping, Some(true), 5);
    assert_eq!(story.write(), None);
    story.wait(10_000);
    story.answer_trial(Trial::Keeping, Some(true), 5);
    assert_eq!(protection(&story), Protection::Prevented);
    assert!(story.apply_claim().ends_with("keeps=3"));
}

#[test]
fn a_daemon_that_should_be_confined_is_ready_only_while_it_is() {
    let mut story = Story::with(|settings| settings.expects_confinement = true);
    story.step(Input::Apiserver(Ok(())));
    story.step(Input::Problem(Part::Permission, None));
    story.step(Input::Problem(Part::NodeName, None));
    story.pod(&[]);
    let is_ready = |story: &Story| story.node.health().reason_not_ready().is_none();
    assert!(!is_ready(&story));
    for (has_passed, stays_ready) in [(Some(true), true), (None, true), (Some(false), false)] {
        story.answer_trial(Trial::Confinement, has_passed, 5);
        assert_eq!(is_ready(&story), stays_ready);
    }
}

#[test]
fn the_rule_is_not_blamed_for_a_claim_whose_keeps_had_run_out() {
    let mut story = in_a_hook();
    story.answer_trial(Trial::Keeping, Some(true), 5);
    keeps_left(&mut story, 0);
    story.pod(&[claim_with_keeps("web", BOTH, 0)]);
    assert_eq!(protection(&story), Protection::Prevented);
}

#[test]
fn two_slow_trials_withdraw_even_a_renewed_claim_at_once_and_one_does_not() {
    let mut story = in_a_hook();
    story.confirm("web", BOTH);
    keeps_left(&mut story, 0);
    story.list();
    story.apply_claim();
    story.answer_trial(Trial::Keeping, Some(false), 1_000);
    assert_eq!(story.write(), None);
    story.answer_trial(Trial::Keeping, Some(false), 1_000);
    let withdrawal = story.apply_claim();
    assert!(withdrawal.starts_with("Claimed") && withdrawal.ends_with("keeps=0"));
    story.list();
    assert_eq!(story.write(), None);
    assert_eq!(story.count(|note| *note == Note::Withdrawn), 1);
}

#[test]
fn a_pod_that_opts_out_has_its_claim_renewed_for_as_long_as_its_sandbox_lives() {
    let mut story = in_a_hook();
    let claim = claim_with_keeps("web", BOTH, 0);
    story.pod(&[status(BOTH), receipt("web", BOTH), claim, opted_out()]);
    assert!(story.write().is_some_and(|it| it.claim.is_some()));
    story.del("web");
    assert!(story.asks(|it| matches!(it, Effect::Cancel(_))));
}

#[test]
fn trials_are_made_on_the_daemons_own_pod_or_else_on_one_that_can_be_written() {
    let label = |name| json!({"metadata": {"labels": {"app.kubernetes.io/name": name}}});
    let daemon = vec![host_network(), label("podip-observer")];
    for (better, worse) in [
        (daemon.clone(), vec![label("podip-observer")]),
        (daemon, vec![host_network(), label("other")]),
        (vec![], vec![deleting()]),
        (vec![], vec![annotation("notes", &"x".repeat(256 << 10))]),
    ] {
        let pods = [parsed(&better), parsed(&worse)];
        assert_eq!(Pod::best_for_trial(pods.iter()), Some(&pods[0]));
    }
}

#[test]
fn the_first_trial_is_made_as_soon_as_there_is_a_pod() {
    let mut story = Story::new();
    story.pod(&[]);
    assert!(story.asks(|it| matches!(it, Effect::Try(Trial::Keeping, _))));
}
