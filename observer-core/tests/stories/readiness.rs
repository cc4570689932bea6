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
