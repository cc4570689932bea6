//! What each stage of a start waits for, and what ends it.

use observer_core::*;
use serde_json::json;

use crate::story::*;

const UNWATCHED: Verdict = Verdict::Unknown(UnknownReason::Unwatched);

fn is_app_question(effect: &Effect) -> bool {
    matches!(effect, Effect::FindApp { .. })
}

fn confirmed() -> Story {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.confirm("web", X);
    story
}

fn start_app_now(story: &mut Story) -> Option<Verdict> {
    story.wait(10);
    story.find_app(story.now, story.now);
    story.start().verdict
}

#[test]
fn only_a_pod_that_ran_with_its_ip_before_the_daemon_is_judged_without_the_runtime() {
    for (is_older, news, verdict) in [
        (true, [phase("Running"), status(X)], Some(UNWATCHED)),
        (true, [phase("Pending"), status(X)], None),
        (true, [phase("Running"), json!({})], None),
        (false, [phase("Running"), status(X)], None),
    ] {
        let mut story = Story::unlisted(|_| {});
        if !is_older {
            story.list();
        }
        story.pod(&news);
        story.confirm("web", X);
        assert_eq!(story.start().verdict, verdict);
    }
}

#[test]
fn an_ip_that_a_list_brings_came_at_an_unknown_time() {
    let mut story = confirmed();
    let started_at = story.now;
    story.wait(100);
    story.step(Input::Pods(PodList::from_iter([parsed(&[status(X)])])));
    story.find_app(started_at, started_at);
    assert_eq!(story.start().verdict, Some(UNWATCHED));
    assert_eq!(story.start().published_at, None);
}

#[test]
fn an_ended_sandbox_has_no_container_only_if_the_runtime_says_so_afterwards() {
    let mut story = confirmed();
    story.sleep_until(is_app_question);
    story.del("web");
    for _ in ["the question from before its end", "the one after"] {
        assert_eq!(story.start().verdict, None);
        assert_eq!(story.tell_container(FirstContainer::Absent), 0);
        story.wait(0);
    }
    let verdict = Verdict::Unknown(UnknownReason::NoContainer);
    assert_eq!(story.start().verdict, Some(verdict));
}

#[test]
fn a_missing_ip_is_not_called_late_while_the_watch_is_down() {
    let mut story = confirmed();
    story.step(Input::Apiserver(Err("down".into())));
    assert_eq!(start_app_now(&mut story), None);
    story.del("web");
    assert_eq!(story.start().verdict, Some(UNWATCHED));
}

#[test]
fn an_ip_that_left_the_sandbox_may_still_have_been_shown_to_the_app() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.wait(5);
    story.apply();
    story.events([address("web", AddressChange::Removed, X)]);
    story.confirm("web", X);
    story.pod(&[]);
    let verdict = Verdict::Unknown(UnknownReason::Erased);
    assert_eq!(start_app_now(&mut story), Some(verdict));
}

#[test]
fn a_second_ip_starts_the_race_again() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.wait(5);
    story.apply();
    story.confirm("web", BOTH);
    let verdict = Verdict::Late(Cause::ApiserverSlow);
    assert_eq!(start_app_now(&mut story), Some(verdict));
}

#[test]
fn only_a_finished_pod_or_kubelets_report_of_a_new_ip_shows_that_the_watch_has_caught_up() {
    let reported = vec![kubelet_has_sandbox(true), started()];
    for (was_inherited, news, verdict) in [
        (false, vec![phase("Succeeded")], Some(Verdict::Early)),
        (false, reported.clone(), Some(Verdict::Early)),
        (true, reported, None),
        (false, vec![], None),
    ] {
        let mut story = Story::watching(|_| {});
        if was_inherited {
            story.pod(&[status(X)]);
        }
        story.open("web", X);
        story.confirm("web", X);
        story.pod(&[vec![status(X)], news].concat());
        assert_eq!(start_app_now(&mut story), verdict);
    }
}
