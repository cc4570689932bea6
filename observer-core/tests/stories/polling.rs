//! When the runtime and the kernel are asked, and how little of that a pod can cause.

use observer_core::{AddressChange::*, *};

use crate::{gate::gated, story::*};

impl Story {
    /// Answers lists until they are seconds apart.
    fn calm_down(&mut self) {
        (0..25).for_each(|_| self.list());
    }

    fn lists_soon(&mut self) -> bool {
        self.wait(300);
        self.effects.iter().any(is_list)
    }

    fn lose(&mut self, stage: Loss) {
        self.events([Event::Lost { stage, count: 1 }]);
    }

    /// Answers lists until one starts a rebuild, and returns how many milliseconds that took.
    fn rebuild(&mut self) -> u128 {
        let is_rebuild = |note: &Note| matches!(note, Note::Rebuilding(_));
        let (began_at, before) = (self.now, self.count(is_rebuild));
        while self.count(is_rebuild) == before {
            self.list();
        }
        (self.now - began_at).as_millis()
    }
}

#[test]
fn a_sign_of_a_new_sandbox_has_the_runtime_asked_only_where_cni_calls_are_not_seen() {
    type Telling = fn(&mut Story);
    let cases: [(Telling, bool); 4] = [
        (|story| story.events([address("new", Added, X)]), true),
        (|story| story.pod(&[]), true),
        (|story| story.pod(&[kubelet_has_sandbox(true)]), false),
        (|story| story.pod(&[phase("Failed")]), false),
    ];
    for (tell, is_sign) in cases {
        for sees_calls in [false, true] {
            let mut story = Story::new();
            story.connect(sees_calls);
            story.calm_down();
            tell(&mut story);
            assert_eq!(story.lists_soon(), is_sign && !sees_calls);
        }
    }
}

#[test]
fn a_running_pod_can_feign_its_sandboxs_end_only_once() {
    let mut story = Story::new();
    story.connect(false);
    story.confirm("a", X);
    for (change, ip, is_asked) in [
        (Added, X, false),
        (Removed, Y, false),
        (Removed, X, true),
        (Removed, X, false),
    ] {
        story.calm_down();
        story.events([address("a", change, ip)]);
        assert_eq!(story.lists_soon(), is_asked, "{change:?} {ip}");
    }
}

#[test]
fn a_pod_that_changes_its_addresses_has_its_netns_read_only_for_its_own_ip_before_the_report() {
    for (is_confirmed, change, ip, is_read) in [
        (false, Removed, X, true),
        (false, Removed, Y, false),
        (true, Removed, X, false),
        (true, Added, X, false),
    ] {
        let mut story = Story::new();
        story.open("a", X);
        story.events([exec("a")]);
        if is_confirmed {
            story.confirm("a", X);
        }
        story.events([address("a", change, ip)]);
        assert_eq!(story.asks(is_netns_reading), is_read);
    }
}

#[test]
fn the_runtime_is_asked_slowly_about_an_open_sandbox_and_briskly_once_it_is_sealed() {
    let mut story = Story::new();
    for (id, ip) in [("a", X), ("b", Y)] {
        story.calm_down();
        story.open(id, ip);
        assert_eq!(story.sleep_until(is_list), 200);
        story.list();
        story.events([exec(id)]);
        assert_eq!(story.sleep_until(is_list), 25);
        story.confirm(id, ip);
        assert!(!story.lists_soon());
    }
}

#[test]
fn a_sandbox_that_the_gate_lets_go_is_asked_for_briskly_and_its_netns_is_not_read() {
    let mut story = gated(|_| {});
    story.calm_down();
    story.arrive();
    assert_eq!(story.sleep_until(is_list), 25);
    assert!(!story.asks(is_netns_reading));
}

#[test]
fn a_loss_that_a_pod_can_cause_brings_a_rebuild_only_every_five_seconds() {
    for (stage, sees_calls, pause_ms) in [
        (Loss::Netlink, true, 5000),
        (Loss::Netlink, false, 250),
        (Loss::Ring, true, 250),
    ] {
        let mut story = Story::new();
        story.connect(sees_calls);
        story.rebuild();
        story.lose(stage);
        assert_eq!(story.rebuild(), pause_ms);
    }
}

#[test]
fn the_periodic_rebuild_reads_only_what_is_in_doubt_and_one_after_a_loss_reads_all() {
    for (is_readable, has_lost, is_read) in [
        (true, false, false),
        (false, false, true),
        (true, true, true),
    ] {
        let mut story = Story::new();
        story.listed.push(("a", true));
        story.list();
        story.report("a", X);
        let readable = is_readable.then(|| contents("a", X, ""));
        story.read("a", readable.unwrap_or(Contents::Unreadable));
        if has_lost {
            story.lose(Loss::Ring);
        }
        story.rebuild();
        assert_eq!(story.asks(is_netns_reading), is_read);
    }
}

#[test]
fn a_failed_rebuild_is_tried_again_after_a_pause_or_on_a_new_connection() {
    for (reconnects, pause_ms) in [(false, 250), (true, 0)] {
        let mut story = Story::unlisted(|_| {});
        assert!(story.asks(is_list));
        story.step(Input::Listing(None));
        if reconnects {
            story.connect(true);
        }
        assert_eq!(story.rebuild(), pause_ms);
        assert_eq!(story.count(|it| *it == Note::Rebuilding(Rebuild::Start)), 1);
    }
}

#[test]
fn the_costly_report_is_asked_for_only_if_the_netns_is_unknown() {
    for (was_opened, is_ready, expected) in [
        (true, true, Detail::Ips),
        (false, true, Detail::IpsAndNetnsPath),
        (false, false, Detail::NetnsPathIfItHasIps),
    ] {
        let mut story = Story::new();
        if was_opened {
            story.open("a", X);
        }
        story.listed.push(("a", is_ready));
        story.list();
        let detail = story.take(|it| match it {
            Effect::Inspect { detail, .. } => Some(*detail),
            _ => None,
        });
        assert_eq!(detail, Some(expected));
    }
}

#[test]
fn a_known_veth_is_looked_up_again_only_for_a_change_that_concerns_it() {
    let own = Some(netns("a").nsid);
    for (index, name, peer_nsid, is_looked_up) in [
        (5, "veth5", own, false),
        (5, "renamed", None, true),
        (6, "veth6", Some(1), false),
        (6, "veth6", own, true),
    ] {
        let is_lookup = |it: &Effect| matches!(it, Effect::FindHostLink { .. });
        let mut story = Story::new();
        story.open("a", X);
        assert!(story.asks(is_lookup));
        let link = HostLink {
            index: 5,
            name: "veth5".into(),
        };
        story.step(Input::HostLink("a".into(), Some(link)));
        story.confirm("a", X);
        story.events([Event::HostLink(LinkChange {
            index,
            name: Some(name.into()),
            peer_nsid,
        })]);
        assert_eq!(story.asks(is_lookup), is_looked_up, "{name}");
    }
}
