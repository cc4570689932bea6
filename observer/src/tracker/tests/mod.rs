mod cost;
mod story;

use self::story::{Story, pod, report};
use super::*;
use crate::model::{Family, Source, State, Tier};

const X: &str = "10.0.0.7";
const Y: &str = "10.0.0.8";
const X6: &str = "fd00::7";

#[test]
fn the_first_address_of_each_family_goes_out_at_once() {
    let mut story = Story::new();
    story.add("a", "a");
    story.add("a", "a");
    [X6, X, Y].iter().for_each(|ip| story.assign("a", ip));
    assert_eq!(story.heard(), ["+a fd00::7", "+a 10.0.0.7,fd00::7"]);
    assert_eq!(
        story.record("a").map(|r| (r.state, r.source)),
        Some((State::Provisional, Source::Kernel(Tier::Fentry)))
    );
}

#[test]
fn the_runtimes_ips_replace_the_provisional_ones() {
    let mut story = Story::new();
    story.add("a", "a");
    story.assign("a", X);
    story.list(&[("a", true)]);
    story.answer("a", report("a", &[Y], story.now));
    assert_eq!(story.heard(), ["+a 10.0.0.7", "+a 10.0.0.8"]);
    assert_eq!(
        (story.record("a").unwrap().state, story.disagreements()),
        (State::Confirmed, 1)
    );
}

#[test]
fn nothing_inside_a_confirmed_sandbox_changes_it() {
    let mut story = Story::new();
    story.start("a", X);
    story.see(Observation::Unassigned {
        sandbox: "a".into(),
        ip: X.parse().unwrap(),
    });
    story.assign("a", X6);
    story.read("a", &[Y]);
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn a_late_address_waits_until_the_runtime_shows_that_the_pod_had_not_started() {
    let mut story = Story::new();
    story.add("a", "a");
    story.wait(5_000);
    story.read("a", &[X]);
    story.list(&[("a", false)]);
    story.read("a", &[X]);
    story.list(&[]);
    assert!(story.heard().is_empty());
    story.read("a", &[X]);
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn a_late_address_in_a_sandbox_that_has_started_is_never_believed() {
    let mut story = Story::new();
    story.start("a", X);
    let born = story.now;
    story.add("b", "b");
    story.wait(5_000);
    story.read("b", &[X]);
    story.list(&[("a", true), ("b", true)]);
    story.answer("b", report("b", &[Y], born));
    assert_eq!(story.heard(), ["+a 10.0.0.7", "+b 10.0.0.8"]);
}

#[test]
fn an_address_that_a_quick_container_could_have_added_is_held() {
    let mut story = Story::new();
    story.add("a", "a");
    story.assign("a", X);
    story.wait(50);
    story.assign("a", X6);

    story.add("b", "b");
    story.wait(50);
    story.see(Observation::Read {
        sandbox: "b".into(),
        ips: vec![Y.parse().unwrap()],
        at: story.now,
        lag: Duration::from_millis(50),
    });
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn an_address_is_held_if_an_earlier_one_may_have_been_lost() {
    let mut story = Story::new();
    let at = story.now;
    story.see(Observation::Lost {
        stage: Loss::Ring,
        count: 1,
    });
    story.see(Observation::Add {
        sandbox: "a".into(),
        pod: pod("a"),
        netns_path: "/netns".into(),
        at,
    });
    story.assign("a", X);
    assert!(story.heard().is_empty());
}

#[test]
fn two_ipv6_addresses_read_at_once_are_left_to_the_runtime() {
    let mut story = Story::new();
    story.add("a", "a");
    story.read("a", &[X, Y, X6, "fd00::8"]);
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn an_address_that_failed_dad_is_not_brought_back_by_the_runtime() {
    let mut story = Story::new();
    story.add("a", "a");
    story.read("a", &[X, X6]);
    story.see(Observation::DadFailed {
        sandbox: "a".into(),
        ip: X6.parse().unwrap(),
    });
    story.read("a", &[X]);
    story.list(&[("a", true)]);
    story.answer("a", report("a", &[X, X6], story.now));
    assert_eq!(story.record("a").unwrap().ips.get(Family::V6), None);
    assert_eq!(story.heard(), ["+a 10.0.0.7,fd00::7", "+a 10.0.0.7"]);
}

#[test]
fn the_losers_removal_goes_first_and_its_end_touches_no_other() {
    let mut story = Story::new();
    story.start("a", X);
    story.add("b", "b");
    story.assign("b", X);
    story.see(Observation::Del("a".into()));
    assert_eq!(story.heard(), ["+a 10.0.0.7", "-a", "+b 10.0.0.7"]);
}

#[test]
fn an_observed_assignment_beats_an_older_sandboxs_claim_until_it_ends() {
    let mut story = Story::new();
    let born = story.now;
    story.add("b", "b");
    story.assign("b", X);
    story.see(Observation::Unattributed);
    story.list(&[("a", true)]);
    story.answer("a", report("a", &[X], born));
    assert_eq!(
        (story.heard(), story.disagreements()),
        (vec!["+b 10.0.0.7".into()], 1)
    );

    story.see(Observation::Del("b".into()));
    story.list(&[("a", true)]);
    story.answer("a", report("a", &[X], born));
    assert_eq!(story.heard(), ["+b 10.0.0.7", "-b", "+a 10.0.0.7"]);
}

#[test]
fn a_report_that_was_on_its_way_does_not_revive_an_ended_sandbox() {
    let mut story = Story::new();
    story.list(&[("a", true)]);
    story.see(Observation::Del("a".into()));
    story.answer("a", report("a", &[X], story.now));
    story.add("a", "a");
    story.assign("a", X);
    assert!(story.heard().is_empty());
}

#[test]
fn neither_not_ready_nor_a_silent_runtime_nor_a_missing_path_ends_a_sandbox_alone() {
    let mut story = Story::new();
    story.start("a", X);
    story.see(Observation::NetnsUnreachable("a".into()));
    story.ask();
    story.step(Input::Listing(None));
    story.list(&[("a", false)]);
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);

    story.see(Observation::NetnsUnreachable("a".into()));
    assert_eq!(story.heard(), ["+a 10.0.0.7", "-a"]);
}

#[test]
fn a_list_drops_only_what_was_confirmed_before_it_was_asked_for() {
    let mut story = Story::new();
    story.list(&[("a", true)]);
    story.ask();
    story.answer("a", report("a", &[X], story.now));
    story.list(&[]);
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
    story.list(&[]);
    assert_eq!(story.heard(), ["+a 10.0.0.7", "-a"]);
}

#[test]
fn a_provisional_sandbox_ends_with_its_address_a_successor_or_ten_minutes() {
    let endings: [fn(&mut Story); 3] = [
        |story| story.read("a", &[]),
        |story| story.add("a2", "a"),
        |story| {
            story.wait(600_000);
            story.list(&[]);
        },
    ];
    for ending in endings {
        let mut story = Story::new();
        story.add("a", "a");
        story.assign("a", X);
        story.list(&[]);
        story.list(&[("a", false)]);
        assert_eq!(story.heard(), ["+a 10.0.0.7"]);
        ending(&mut story);
        story.assign("a", X);
        assert_eq!(story.heard(), ["+a 10.0.0.7", "-a"]);
        assert!(
            story
                .outputs
                .contains(&Output::Change(Change::Abandoned(pod("a"))))
        );
    }
}

#[test]
fn a_host_network_sandbox_owns_nothing_and_is_inspected_once() {
    let mut story = Story::new();
    story.list(&[("a", true)]);
    story.answer(
        "a",
        Report {
            host_network: true,
            ..report("a", &[X], story.now)
        },
    );
    story.list(&[("a", true)]);
    assert!(story.heard().is_empty() && story.tracker.inspecting.is_empty());
}

#[test]
fn the_first_rebuild_ends_when_every_sandbox_is_accounted_for_or_has_failed_thrice() {
    let mut story = Story::unsynced();
    for _ in 0..3 {
        assert!(!story.outputs.contains(&Output::Synced));
        story.list(&[("a", true)]);
        story.step(Input::Inspection {
            sandbox: "a".into(),
            answer: Answer::Failed,
        });
    }
    assert_eq!(
        story
            .outputs
            .iter()
            .filter(|&output| *output == Output::Synced)
            .count(),
        1
    );
}

#[test]
fn an_idle_node_is_only_asked_on_the_timer_and_a_loss_is_repaired_at_once() {
    let mut story = Story::new();
    story.list(&[]);
    assert_eq!(
        story.tracker.deadline(),
        Some(story.now + Duration::from_secs(30))
    );
    story.wait(1_000);
    story.see(Observation::Lost {
        stage: Loss::Ring,
        count: 2,
    });
    assert_eq!(
        story.outputs.last(),
        Some(&Output::Request(Request::List(None)))
    );
}

#[test]
fn sandboxes_beyond_the_limit_are_counted_as_lost() {
    let mut story = Story::new();
    (0..=MAX_SANDBOXES)
        .map(|n| n.to_string())
        .for_each(|id| story.add(&id, &id));
    assert_eq!(story.tracker.footprint(), MAX_SANDBOXES);
    assert!(story.outputs.contains(&Output::Lost {
        stage: Loss::Tracker,
        count: 1
    }));
}
