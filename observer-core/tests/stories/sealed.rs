//! What can still change a sandbox's IPs between its seal and the runtime's report.

use observer_core::*;

use crate::{gate::gated, story::*};

fn sealed(mut story: Story) -> Story {
    story.open("web", BOTH);
    story.events([exec("web")]);
    story.heard();
    story
}

#[test]
fn the_loss_of_the_runtime_seals_every_sandbox() {
    let mut story = Story::new();
    story.open("web", X);
    story.heard();
    story.step(Input::Runtime(None));
    story.events([address("web", AddressChange::Added, X6)]);
    assert_eq!(story.heard(), [""; 0]);
}

#[test]
fn a_failed_dad_of_another_address_does_not_bring_back_the_pods_own() {
    let mut story = sealed(Story::new());
    story.events([address("web", AddressChange::DadFailed, X6)]);
    assert_eq!(story.heard(), [format!("+web {X}")]);
    story.events([address("web", AddressChange::DadFailed, "fd00::99")]);
    assert_eq!(story.heard(), [""; 0]);
}

#[test]
fn an_ip_of_the_cni_result_goes_only_once_a_later_sandbox_has_it_too() {
    let mut story = sealed(gated(|_| {}));
    story.call("web", BOTH);
    story.events([address("web", AddressChange::Removed, X)]);
    story.read("web", contents("web", X6, ""));
    assert_eq!(story.heard(), [""; 0]);

    story.open("other", X);
    story.read("web", contents("web", X6, ""));
    story.heard();
    story.del("other");
    assert_eq!(story.heard(), ["-other"]);
}

#[test]
fn a_node_stops_believing_a_runtime_class_that_has_misled_it_and_no_other() {
    let mut story = Story::new();
    story.pod(&[serde_json::json!({"spec": {"runtimeClassName": "gvisor"}})]);
    let mut story = sealed(story);
    story.events([address("web", AddressChange::Removed, X)]);
    story.read("web", contents("web", "10.0.0.99,fd00::7", ""));
    story.wait(1);
    story.list();
    story.list();
    story.confirm("web", BOTH);
    story.heard();

    story.open("other", Y);
    assert_eq!(story.heard(), [format!("+other {Y}")]);
    story.open("web2", "10.0.0.9");
    assert_eq!(story.heard(), [""; 0]);
}

#[test]
fn an_ip_that_is_replaced_after_the_seal_stays_in_the_status_until_the_runtime_has_been_asked() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", X);
    story.wait(5);
    story.apply();
    story.events([exec("web")]);
    story.list();
    story.list();
    story.events([address("web", AddressChange::Removed, X)]);
    story.read("web", contents("web", Y, ""));
    assert_eq!(story.write(), None);
    story.list();
    story.list();
    assert_eq!(story.apply(), RETRACTED);
}

#[test]
fn a_sandbox_that_outlives_its_pods_end_keeps_the_labels() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", X);
    story.pod(&[phase("Failed")]);
    story.confirm("web", X);
    let mut records = story.effects.iter().filter_map(|it| match it {
        Effect::Upsert(_, record) => Some(record),
        _ => None,
    });
    assert!(records.next_back().unwrap().identity.is_some());
}

#[test]
fn a_missing_netns_takes_the_ips_of_a_sandbox_only_before_the_runtime_lists_it() {
    for is_listed in [false, true] {
        let mut story = sealed(Story::new());
        if is_listed {
            story.listed.push(("web", true));
            story.list();
        }
        story.events([address("web", AddressChange::Removed, X)]);
        story.read("web", Contents::NoNetns);
        assert_eq!(story.heard().is_empty(), is_listed);
    }
}

#[test]
fn a_reading_from_before_a_failed_dad_does_not_bring_the_ip_back() {
    let mut story = sealed(Story::new());
    story.listed.push(("web", true));
    story.list();
    story.report("web", BOTH);
    story.events([address("web", AddressChange::DadFailed, X6)]);
    story.read_then_drain("web", contents("web", BOTH, ""), Vec::new());
    assert_eq!(story.heard(), [format!("+web {X}")]);
}

#[test]
fn an_ip_that_failed_dad_comes_back_once_the_netns_has_it_again() {
    let mut story = sealed(Story::new());
    story.confirm("web", BOTH);
    story.events([address("web", AddressChange::DadFailed, X6)]);
    story.heard();
    story.events([address("web", AddressChange::Added, X6)]);
    story.read("web", contents("web", BOTH, ""));
    assert_eq!(story.heard(), [format!("+web {BOTH}")]);
}

#[test]
fn a_running_sandbox_is_the_pods_even_beside_a_younger_one_that_has_stopped() {
    let mut story = Story::new();
    story.confirm("web1", BOTH);
    story.listed.push(("web2", false));
    story.list();
    story.report("web2", OTHERS);
    story.read("web2", contents("web2", OTHERS, ""));
    story.pod(&[]);
    assert_eq!(story.apply(), published("web1", BOTH));
}

#[test]
fn a_sandbox_that_was_never_listed_is_not_the_pods_once_a_younger_one_has_been() {
    let mut story = Story::with(|it| it.gate = Some(GateSettings::default()));
    story.call("web1", BOTH);
    story.read("web1", contents("web1", BOTH, ""));
    story.wait(1);
    story.born.insert("web2".into(), story.now);
    story.call("web2", OTHERS);
    story.read("web2", contents("web2", OTHERS, ""));
    story.list();
    story.listed.push(("web2", false));
    story.list();
    story.report("web2", OTHERS);
    story.read("web2", contents("web2", OTHERS, ""));
    story.pod(&[]);
    assert_eq!(story.apply(), published("web2", OTHERS));
}

#[test]
fn of_two_sandboxes_with_one_ip_the_later_assignment_wins_until_both_are_confirmed() {
    let mut story = Story::new();
    story.open("older", "");
    story.wait(1);
    story.open("younger", X);
    story.wait(1);
    story.events([address("older", AddressChange::Added, X)]);
    assert_eq!(story.heard().pop(), Some(format!("+older {X}")));
    story.confirm("older", X);
    story.confirm("younger", X);
    assert_eq!(story.heard().pop(), Some(format!("+younger {X}")));
}

#[test]
fn an_earlier_daemons_ip_is_dropped_before_the_report_only_if_the_sandbox_is_wholly_known() {
    type Telling = fn(&mut Story);
    let cases: [(Telling, &str, bool); 4] = [
        (|story| story.events([add("web")]), X, true),
        (
            |story| story.events([add("web")]),
            "10.0.0.7,fd00::7,fd00::9",
            false,
        ),
        (|story| story.call("web", X), X, true),
        (|story| story.call("web", BOTH), X, false),
    ];
    for (tell, in_netns, is_dropped) in cases {
        let mut story = gated(|_| {});
        tell(&mut story);
        story.read("web", contents("web", in_netns, ""));
        assert_eq!(story.heard().pop(), Some(format!("+web {X}")));
        story.write();
        story.pod(&[status(BOTH), claim("web", BOTH)]);
        story.answer(Outcome::Conflict);
        story.list();
        story.list();
        assert_eq!(story.write().is_some(), is_dropped, "{in_netns}");
    }
}

#[test]
fn an_early_ip_misleads_if_it_went_during_the_set_up_and_is_reported_all_the_same() {
    type Telling = fn(&mut Story);
    let cases: [(Telling, bool); 4] = [
        (
            |it| it.events([address("web", AddressChange::Removed, X)]),
            true,
        ),
        (|it| it.read("web", contents("web", "", "")), true),
        (
            |it| it.events([address("web", AddressChange::Removed, Y)]),
            false,
        ),
        (
            |it| it.events([address("web", AddressChange::Added, X)]),
            false,
        ),
    ];
    for (tell, misleads) in cases {
        let mut story = Story::new();
        story.events([add("web"), address("web", AddressChange::Added, X)]);
        tell(&mut story);
        story.events([exec("web")]);
        story.confirm("web", X);
        let problems = story.node.health().problems;
        assert_eq!(problems.contains_key(&Part::EarlyAddresses), misleads);
    }
}

#[test]
fn an_ip_goes_although_the_address_in_its_place_has_failed_dad() {
    let mut story = Story::new();
    story.open("web", X6);
    story.events([exec("web"), address("web", AddressChange::Removed, X6)]);
    story.read("web", contents("web", "", "fd00::8"));
    assert_eq!(story.heard().last().unwrap(), "-web");
}
