//! When the daemon says that it knows every sandbox, and that pods may come.

use observer_core::*;

use crate::{gate::gated, story::*};

#[test]
fn it_is_ready_once_each_listed_sandbox_is_inspected_or_has_failed_to_be_a_few_times() {
    for answers in [true, false] {
        let mut story = Story::unlisted(|_| {});
        story.listed.push(("web", true));
        assert!(!story.node.health().ready);
        story.list();
        assert!(!story.node.health().ready);
        if answers {
            story.report("web", X);
            story.read("web", contents("web", X, ""));
        } else {
            story.inspect("web", Inspected::Failed);
            assert!(!story.node.health().ready);
            for _ in 0..5 {
                story.list();
                story.inspect("web", Inspected::Failed);
            }
        }
        assert!(story.node.health().ready);
    }
}

#[test]
fn the_startup_taint_may_go_only_with_the_apiserver_and_the_gate_in_place() {
    let mut story = gated(|_| {});
    assert!(!story.node.health().can_take_pods());
    story.step(Input::Apiserver(Ok(())));
    story.step(Input::Problem(Part::Permission, None));
    story.step(Input::Problem(Part::NodeName, None));
    assert!(story.node.health().can_take_pods());
    story.step(Input::Chain(Err("the list is gone".into())));
    assert!(!story.node.health().can_take_pods());
}

#[test]
fn once_it_has_worked_an_outage_of_the_apiserver_leaves_it_ready() {
    let mut story = Story::new();
    story.step(Input::Problem(Part::Permission, None));
    story.step(Input::Problem(Part::NodeName, None));
    assert!(story.node.health().reason_not_ready().is_some());
    story.step(Input::Apiserver(Ok(())));
    story.step(Input::Apiserver(Err("it is down".into())));
    assert_eq!(story.node.health().reason_not_ready(), None);
}

#[test]
fn a_netns_that_its_path_does_not_lead_to_is_a_problem_until_its_sandbox_ends() {
    for (found, is_problem) in [(Contents::NoNetns, true), (Contents::Unreadable, false)] {
        let mut story = Story::new();
        story.listed.push(("/run/netns/a", true));
        story.list();
        story.report("/run/netns/a", X);
        story.read("/run/netns/a", found);
        assert_eq!(story.node.health().early_identity(), !is_problem);
        story.del("/run/netns/a");
        assert!(story.node.health().early_identity());
    }
}
