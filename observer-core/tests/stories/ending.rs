//! What ends a sandbox, what only seems to, and how long an end is remembered.

use observer_core::{AddressChange::*, *};

use crate::story::*;

#[test]
fn a_sandbox_that_expired_or_seemed_torn_down_is_back_once_the_runtime_lists_it_as_ready() {
    let endings: [fn(&mut Story); 2] = [
        |story| {
            story.open("a", X);
            story.wait(601_000);
            story.list();
        },
        |story| {
            story.confirm("a", X);
            story.listed = vec![("a", false)];
            story.list();
            story.read("a", Contents::NoNetns);
            story.listed.clear();
        },
    ];
    for end in endings {
        let mut story = Story::new();
        end(&mut story);
        assert_eq!(story.heard(), [format!("+a {X}"), "-a".into()]);
        story.confirm("a", X);
        assert_eq!(story.heard(), [format!("+a {X}")]);
    }
}

#[test]
fn a_deleted_sandbox_is_remembered_past_a_thousand_others() {
    let mut story = Story::new();
    for n in 0..=1000 {
        let id = format!("a{n}");
        story.events([add(&id), Event::Del(id.as_str().into())]);
    }
    story.listed.push(("a0", true));
    story.list();
    assert!(!story.asks(is_inspection));
}

#[test]
fn a_namesakes_sandbox_is_no_successor() {
    let mut story = Story::new();
    story.open("web1", X);
    let Event::Add(mut namesake) = add("web2") else {
        unreachable!()
    };
    namesake.pod.uid = "other".into();
    story.events([Event::Add(namesake)]);
    assert_eq!(story.heard(), [format!("+web1 {X}")]);
}

#[test]
fn a_pod_cannot_put_off_its_sandboxs_end_with_addresses_that_fail_dad() {
    let mut story = Story::new();
    story.confirm("a", X);
    story.listed = vec![("a", false)];
    story.list();
    let failure = vec![address("a", DadFailed, X6)];
    story.read_then_drain("a", contents("a", "", X6), failure);
    assert_eq!(story.heard().pop().unwrap(), "-a");
}

#[test]
fn a_report_counts_without_a_reading_only_for_a_sandbox_that_is_ready() {
    for is_ready in [true, false] {
        let mut story = Story::new();
        story.listed.push(("a", is_ready));
        story.list();
        story.report("a", X);
        story.read("a", Contents::Unreadable);
        assert_eq!(!story.heard().is_empty(), is_ready);
    }
}

#[test]
fn a_report_without_ips_takes_none_away_and_is_asked_for_again() {
    let mut story = Story::new();
    story.open("a", X);
    story.confirm("a", "");
    assert_eq!(story.heard(), [format!("+a {X}")]);
    story.list();
    assert!(story.asks(is_inspection));
}

#[test]
fn a_netns_that_was_never_found_does_not_show_that_an_earlier_daemons_ip_is_gone() {
    let mut story = Story::new();
    let Event::Add(mut unresolved) = add("web") else {
        unreachable!()
    };
    unresolved.netns = None;
    story.events([Event::Add(unresolved)]);
    story.read("web", Contents::NoNetns);
    story.pod(&[status(X), receipt("web", X), claim("web", X)]);
    story.list();
    story.list();
    assert_eq!(story.write(), None);
}
