//! Which sandbox owns which IP on the socket.

use observer_core::{AddressChange::*, *};

use crate::story::*;

#[test]
fn the_first_address_of_each_family_counts_however_long_the_plugin_takes() {
    let mut story = Story::new();
    story.open("a", "");
    for ip in [X6, X, Y] {
        story.wait(60_000);
        story.events([add("a"), address("a", Added, ip)]);
    }
    assert_eq!(story.heard(), ["+a fd00::7", "+a 10.0.0.7,fd00::7"]);
}

#[test]
fn an_address_after_the_seal_is_refused_with_one_journal_entry() {
    let mut story = Story::new();
    story.events([
        add("a"),
        address("a", Added, X),
        exec("a"),
        address("a", Added, Y),
    ]);
    story.events([address("a", Added, X6)]);
    story.read("a", contents("a", "10.0.0.7,10.0.0.8,fd00::7", ""));
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
    assert_eq!(
        story.count(|note| matches!(note, Note::AddedAfterSeal(_))),
        1
    );
}

#[test]
fn an_address_that_goes_after_the_seal_is_no_longer_served() {
    let mut story = Story::new();
    story.open("a", X);
    story.events([exec("a"), address("a", Removed, X), address("a", Added, Y)]);
    story.read("a", contents("a", Y, ""));
    assert_eq!(story.heard(), ["+a 10.0.0.7", "-a"]);
}

#[test]
fn once_an_early_address_was_wrong_the_next_ones_wait_for_the_runtime() {
    let mut story = Story::new();
    story.open("a", X);
    story.confirm("a", Y);
    story.heard();
    assert!(
        story
            .node
            .health()
            .problems
            .contains_key(&Part::EarlyAddresses)
    );

    story.open("b", X);
    assert!(story.heard().is_empty());
    story.confirm("b", X6);
    assert_eq!(story.heard(), ["+b fd00::7"]);
}

#[test]
fn a_reading_counts_only_if_the_drain_after_it_shows_no_seal() {
    let mut story = Story::new();
    story.events([add("a"), add("b")]);
    story
        .read_then_drain("a", contents("a", X, ""), vec![exec("c")])
        .unwrap();
    story
        .read_then_drain("b", contents("b", Y, ""), vec![exec("b")])
        .unwrap();
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn a_gap_seals_every_sandbox_that_it_may_concern_and_no_later_one() {
    let mut story = Story::new();
    story.open("a", "");
    let events = vec![address("a", Added, X), add("b"), address("b", Added, Y)];
    story.step(Input::Kernel(Batch {
        events,
        has_gaps: true,
        has_backlog: false,
        reading: None,
    }));
    story.open("c", X6);
    assert_eq!(story.heard(), ["+c fd00::7"]);

    story.confirm("a", X);
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn an_address_that_goes_is_withdrawn_alone_and_its_successor_counts() {
    let mut story = Story::new();
    story.open("a", "10.0.0.7,fd00::7,10.0.0.8");
    story.events([address("a", Removed, X)]);
    story.events([address("a", DadFailed, X6)]);
    assert_eq!(
        story.heard(),
        ["+a 10.0.0.7,fd00::7", "+a 10.0.0.8,fd00::7", "+a 10.0.0.8"]
    );
}

#[test]
fn two_ipv6_addresses_read_at_once_are_left_to_the_runtime() {
    let mut story = Story::new();
    story.events([add("a")]);
    story.read("a", contents("a", "10.0.0.7,10.0.0.8,fd00::7,fd00::8", ""));
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn the_runtimes_ips_replace_the_provisional_ones() {
    let mut story = Story::new();
    story.open("a", X);
    story.confirm("a", Y);
    assert_eq!(story.heard(), ["+a 10.0.0.7", "+a 10.0.0.8"]);
    assert_eq!(
        story.count(|note| matches!(note, Note::RuntimeDisagrees { .. })),
        1
    );
}

#[test]
fn an_address_that_failed_dad_is_not_brought_back_by_the_runtime() {
    let mut story = Story::new();
    story.listed.push(("a", true));
    story.list();
    story.report("a", BOTH);
    story.read("a", contents("a", X, X6));
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn the_loser_of_an_ip_is_told_first_and_gets_it_back_when_the_winner_ends() {
    let mut story = Story::new();
    story.confirm("b", X);
    story.open("a", X);
    story.del("a");
    assert_eq!(
        story.heard(),
        ["+b 10.0.0.7", "-b", "+a 10.0.0.7", "-a", "+b 10.0.0.7"]
    );
}

#[test]
fn a_sealed_sandbox_loses_an_address_that_has_moved_to_another() {
    let mut story = Story::new();
    story.open("a", X);
    story.events([exec("a"), address("a", Removed, X)]);
    story.open("b", X);
    story.read("a", contents("a", "", ""));
    story.del("b");
    assert_eq!(story.heard(), ["+a 10.0.0.7", "-a", "+b 10.0.0.7", "-b"]);
}

#[test]
fn a_report_that_was_on_its_way_does_not_revive_an_ended_sandbox() {
    let mut story = Story::new();
    story.listed.push(("a", true));
    story.list();
    story.events([Event::Del("a".into())]);
    story.report("a", X);
    story.open("a", X);
    story.list();
    assert_eq!(story.heard(), [""; 0]);
}

#[test]
fn a_sandbox_that_is_not_ready_keeps_its_ips_until_its_netns_goes() {
    let mut story = Story::new();
    story.listed.push(("a", false));
    story.list();
    story.report("a", X);
    story.read("a", contents("a", X, ""));
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);

    story.list();
    story.read("a", Contents::NoNetns);
    story.list();
    assert_eq!(story.heard(), ["-a"]);
    assert!(!story.asks(is_inspection));
}

#[test]
fn a_missing_path_alone_ends_no_running_sandbox() {
    let mut story = Story::new();
    story.confirm("a", X);
    story.events([Event::NetnsGone(Netns::Nsid(netns("a").nsid))]);
    story.read("a", Contents::NoNetns);
    story.list();
    assert_eq!(story.heard(), ["+a 10.0.0.7"]);
}

#[test]
fn a_provisional_sandbox_ends_with_its_netns_a_successor_or_ten_minutes() {
    let endings: [fn(&mut Story); 3] = [
        |story| story.events([Event::NetnsGone(Netns::Inode(netns("a1").inode))]),
        |story| story.events([add("a2")]),
        |story| {
            story.wait(600_000);
            story.list();
        },
    ];
    for ending in endings {
        let mut story = Story::new();
        story.open("a1", X);
        story.list();
        ending(&mut story);
        story.events([address("a1", Added, X)]);
        assert_eq!(story.heard(), ["+a1 10.0.0.7", "-a1"]);
    }
}

#[test]
fn a_host_network_sandbox_owns_nothing_and_is_inspected_once() {
    let mut story = Story::new();
    story.listed.push(("a", true));
    story.list();
    let ips = addresses(X).into_iter().collect();
    story.inspect(
        "a",
        Inspected::Report(Report {
            host_network: true,
            ips,
            netns_path: None,
        }),
    );
    story.list();
    assert!(
        story
            .effects
            .iter()
            .all(|it| matches!(it, Effect::Journal(_)))
    );
}

#[test]
fn a_host_link_that_changes_during_its_lookup_is_looked_up_again() {
    let mut story = Story::new();
    story.open("a", X);
    story.events([Event::HostLink(LinkChange {
        index: 4,
        name: None,
        peer_nsid: None,
    })]);
    for link in [
        Some(HostLink {
            index: 4,
            name: "veth".into(),
        }),
        None,
    ] {
        assert!(story.asks(|it| matches!(it, Effect::FindHostLink { .. })));
        story.step(Input::HostLink("a".into(), link));
    }
    let last = story.effects.iter().rev().find_map(|it| {
        if let Effect::Upsert(_, record) = it {
            Some(record)
        } else {
            None
        }
    });
    assert_eq!(last.unwrap().host_interface, None);
}

#[test]
fn other_namespaces_cause_no_question_but_a_loss_does() {
    let mut story = Story::new();
    (0..60).for_each(|_| story.list());
    let deadline = story.node.deadline();
    story.events([
        exec("nested"),
        address("nested", Added, X),
        Event::NetnsGone(Netns::Inode(9)),
    ]);
    assert_eq!(story.node.deadline(), deadline);

    story.events([Event::Lost {
        stage: Loss::Ring,
        count: 2,
    }]);
    assert!(story.node.deadline() < deadline);
    assert_eq!(story.node.health().lost_events, 2);
}

#[test]
fn a_flood_of_sandboxes_is_counted_as_lost() {
    let mut story = Story::new();
    story.events((0..10_000).map(|n| add(&format!("{n}x"))));
    assert_eq!(story.node.health().lost_events, 10_000 - 8192);
}

#[test]
fn lists_that_come_faster_than_readings_do_not_put_off_a_sandboxs_end() {
    let mut story = Story::new();
    story.open("a", X);
    story.confirm("a", X);
    story.listed = vec![("a", false)];
    (0..3).for_each(|_| story.list());
    story.heard();
    story.read_then_drain("a", Contents::NoNetns, Vec::new());
    assert_eq!(story.heard(), ["-a"]);
}

#[test]
fn netlink_is_believed_about_ipv4_only_once_it_has_been_emptied_and_only_before_the_seal() {
    let heard = Event::Address(AddressEvent {
        netns: Netns::Nsid(netns("a").nsid),
        change: Added,
        ip: X.parse().unwrap(),
        at: Time(0),
    });
    for (has_backlog, is_sealed, expected) in
        [(false, false, 1), (true, false, 0), (false, true, 0)]
    {
        let mut story = Story::new();
        story.events([add("a")]);
        let reading = Some(Reading {
            sandbox: "a".into(),
            at: Time(0),
            contents: contents("a", "", ""),
        });
        story.step(Input::Kernel(Batch {
            reading,
            has_backlog,
            ..Batch::default()
        }));
        story.events(
            is_sealed
                .then(|| exec("a"))
                .into_iter()
                .chain([heard.clone()]),
        );
        assert_eq!(story.heard().len(), expected);
    }
}
