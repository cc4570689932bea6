//! Runtimes that take the addresses off the interface after the seal, as gVisor does.

use observer_core::{AddressChange::*, *};
use serde_json::{Value, json};

use crate::{story::*, taking_back::answer_search};

fn of_class() -> Value {
    json!({"spec": {"runtimeClassName": "gvisor"}})
}

fn is_healthy(story: &Story) -> bool {
    let problems = story.node.health().problems;
    !problems.contains_key(&Part::EarlyAddresses)
}

/// The pod `web` is published and sealed, its addresses have gone, and the runtime has yet to list it.
fn moved() -> Story {
    let mut story = Story::new();
    story.step(Input::Pods(PodList::default()));
    story.pod(&[of_class()]);
    story.open("web", BOTH);
    story.apply();
    story.heard();
    story.events([exec("web")]);
    story.events([X, X6].map(|ip| address("web", Removed, ip)));
    story.read("web", contents("web", "", ""));
    story.wait(1);
    story.list();
    story.list();
    story
}

fn confirm_with_empty_netns(story: &mut Story) {
    story.listed.push(("web", true));
    story.list();
    story.report("web", BOTH);
    story.read("web", contents("web", "", ""));
}

#[test]
fn the_pod_keeps_its_ips_and_the_next_of_its_class_is_early_too() {
    let mut story = moved();
    assert_eq!((story.heard(), story.write()), (vec![], None));
    confirm_with_empty_netns(&mut story);
    assert_eq!(story.heard(), [format!("+web {BOTH}")]);
    assert_eq!(story.write(), None);
    assert!(is_healthy(&story));

    story.neighbour(&[of_class()]);
    story.open("neighbour", Y);
    assert_eq!(story.heard(), [format!("+neighbour {Y}")]);
}

#[test]
fn the_ips_go_with_the_del_or_the_netns() {
    let ends: [fn(&mut Story); 2] = [
        |story| story.del("web"),
        |story| story.events([Event::NetnsGone(Netns::Inode(netns("web").inode))]),
    ];
    for end in ends {
        let mut story = moved();
        end(&mut story);
        assert_eq!(story.heard(), ["-web"]);
        story.list();
        assert_eq!(story.apply(), RETRACTED);
    }
}

#[test]
fn an_ip_goes_once_another_takes_its_place_however_late() {
    let mut story = moved();
    story.events([address("web", Added, Y)]);
    story.read("web", contents("web", Y, ""));
    assert_eq!(story.heard(), [format!("+web {X6}")]);
}

#[test]
fn a_replacement_that_comes_during_the_reading_is_not_missed() {
    let mut story = Story::new();
    story.open("web", X);
    story.events([exec("web"), address("web", Removed, X)]);
    story.heard();
    story.read_then_drain(
        "web",
        contents("web", "", ""),
        vec![address("web", Added, Y)],
    );
    story.read("web", contents("web", Y, ""));
    assert_eq!(story.heard(), ["-web"]);
}

#[test]
fn an_ip_that_another_sandbox_is_given_does_not_come_back() {
    let mut story = moved();
    story.open("other", X);
    story.read("web", contents("web", "", ""));
    story.heard();
    story.del("other");
    assert_eq!(story.heard(), ["-other"]);
}

#[test]
fn a_pod_that_is_deleted_before_it_is_confirmed_changes_nothing_for_others() {
    // It may also have been deleted before its set-up began.
    for (moves_before_seal, was_known) in [(false, true), (true, true), (true, false)] {
        let mut story = Story::new();
        story.step(Input::Pods(PodList::default()));
        if was_known {
            story.pod(&[of_class()]);
        }
        story.open("web", BOTH);
        let mut events = [exec("web"), address("web", Removed, X)];
        if moves_before_seal {
            events.reverse();
        }
        story.events(events);
        story.read("web", contents("web", "", ""));
        story.wait(1);
        story.list();
        story.list();
        story.step(Input::PodDeleted(pod_of("web").name));
        confirm_with_empty_netns(&mut story);
        story.heard();

        story.neighbour(&[]);
        story.open("neighbour", Y);
        assert_eq!(story.heard(), [format!("+neighbour {Y}")]);
        assert!(is_healthy(&story));
    }
}

#[test]
fn a_class_that_misleads_is_no_problem_of_the_nodes() {
    let mut story = Story::new();
    story.pod(&[of_class()]);
    story.open("web", X);
    story.confirm("web", Y);
    assert!(is_healthy(&story));
}

/// A new daemon finds a claim whose IPs are in no netns, and whose sandbox is not listed.
fn restarted_during_the_set_up() -> Story {
    let mut story = Story::new();
    let pod = parsed(&[of_class(), status(BOTH), claim("web", BOTH)]);
    story.step(Input::Pods(PodList::from_iter([pod])));
    answer_search(&mut story, Vec::new());
    story.wait(1);
    story.list();
    story
}

#[test]
fn a_new_daemon_gives_the_runtime_time_to_list_the_sandbox() {
    let mut story = restarted_during_the_set_up();
    assert_eq!(story.write(), None);
    confirm_with_empty_netns(&mut story);
    assert!(story.write().is_none_or(|it| it.status.is_none()));
}

#[test]
fn a_new_daemon_takes_the_ips_back_after_that_time_or_once_another_pod_has_one() {
    let reasons: [fn(&mut Story); 2] = [|story| story.wait(20_000), |story| story.open("other", X)];
    for reason in reasons {
        let mut story = restarted_during_the_set_up();
        reason(&mut story);
        while story.asks(|it| matches!(it, Effect::Search { .. })) {
            story.step(Input::Found(Vec::new()));
        }
        story.list();
        assert_eq!(story.write().unwrap().status, Some(Vec::new()));
    }
}
