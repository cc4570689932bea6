//! What the gate dials for a pod that names peers, and when it lets that pod go.

use std::time::Duration;

use observer_core::*;
use serde_json::{Value, json};

use crate::{
    gate::{gated, strict},
    story::*,
};

const DB: &str = "10.1.0.1:5432";
const REPLICA: &str = "10.2.0.1:5432";

pub fn naming(peers: &str) -> Value {
    annotation("podip-observer/await-peers", peers)
}

/// The pod `web` is published, and its call has come.
pub fn waiting_for(peers: &str, change: impl FnOnce(&mut GateSettings)) -> Story {
    let mut story = gated(|gate| {
        gate.awaits_peers = true;
        change(gate);
    });
    story.pod(&[naming(peers)]);
    story.arrive();
    story
}

fn endpoint(node: &str, address: &str) -> Endpoint {
    Endpoint {
        address: address.parse().unwrap(),
        node: node.into(),
        pod: None,
    }
}

fn on_nodes(count: u8, port: u16) -> Vec<Endpoint> {
    Vec::from_iter((1..=count).map(|n| endpoint(&format!("n{n}"), &format!("10.{n}.0.1:{port}"))))
}

fn is_dial(effect: &Effect) -> bool {
    matches!(effect, Effect::Dial(_))
}

fn is_answer(effect: &Effect) -> bool {
    matches!(effect, Effect::Answer(..))
}

impl Story {
    pub fn service_read(&mut self) -> Option<Peer> {
        self.take(|it| match it {
            Effect::ReadService(peer) => Some(peer.clone()),
            _ => None,
        })
    }

    fn answer_service(&mut self, reading: Option<ServiceReading>) {
        let peer = self.service_read().expect("a read");
        self.step(Input::Service(peer, reading));
    }

    fn serve(&mut self, endpoints: impl Into<Vec<Endpoint>>) {
        self.answer_service(Some(ServiceReading::Endpoints(endpoints.into().into())));
    }

    fn dials(&mut self) -> Vec<Dial> {
        let dial = |it: &Effect| match it {
            Effect::Dial(dial) => Some(dial.clone()),
            _ => None,
        };
        std::iter::from_fn(|| self.take(dial)).collect()
    }

    /// Answers all open attempts, and returns where they went.
    fn answer_dials(&mut self, result: impl Fn(&str) -> DialResult) -> Vec<String> {
        let mut dialled = Vec::new();
        for dial in self.dials() {
            let to = dial.to.to_string();
            self.step(Input::Dialled(dial, result(&to)));
            dialled.push(to);
        }
        dialled
    }

    /// Like `db.default:5432 accepted 50`.
    pub fn peer_reports(&self) -> Vec<String> {
        let describe = |it: &Effect| match it {
            Effect::Journal(Entry {
                note: Note::Peer(it),
                ..
            }) => {
                let (outcome, millis) = (it.outcome.name(), it.waited.as_millis());
                Some(format!("{} {outcome} {millis}", it.name))
            }
            _ => None,
        };
        self.effects.iter().filter_map(describe).collect()
    }

    pub fn peer_events(&self) -> Vec<&str> {
        let events = self.effects.iter().filter_map(|it| match it {
            Effect::Warn(it) if it.reason == "PeersNotReached" => Some(&*it.message),
            _ => None,
        });
        events.collect()
    }

    /// Another pod is published, and its call has come.
    fn other_arrives(&mut self, number: u8, peers: &str) {
        let (name, ip) = (format!("other{number}x"), format!("10.0.1.{number}"));
        let metadata = json!({"metadata": {"name": name, "uid": name}});
        self.open(&name, &ip);
        self.pod(&[metadata, naming(peers), status(&ip), claim(&name, &ip)]);
        self.call(&name, &ip);
    }
}

#[test]
fn a_pod_goes_once_one_endpoint_on_each_node_has_accepted() {
    let mut story = waiting_for("db:5432", |_| {});
    let twin = endpoint("a", "10.1.0.2:5432");
    story.serve([endpoint("a", DB), twin, endpoint("b", REPLICA)]);
    let only_db = |to: &str| match to {
        DB => DialResult::Accepted,
        _ => DialResult::Failed,
    };
    assert_eq!(story.answer_dials(only_db), [DB, REPLICA]);
    assert_eq!(story.sleep_until(is_dial), 50);
    assert_eq!(story.gate_outcome(), None);

    assert_eq!(story.answer_dials(|_| DialResult::Accepted), [REPLICA]);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    let reports = ["db.default:5432 accepted 0", "db.default:5432 accepted 50"];
    assert_eq!(story.peer_reports(), reports);
    assert_eq!(story.peer_events(), [""; 0]);
}

#[test]
fn nothing_is_dialled_before_the_ip_is_in_force_or_for_a_pod_that_times_out() {
    let mut story = waiting_for("db", |it| it.settle = Duration::from_millis(300));
    story.serve([endpoint("a", DB)]);
    assert_eq!(story.sleep_until(is_dial), 300);

    let mut story = waiting_for("db", |it| it.subscribers = vec!["fw".into()]);
    story.serve([endpoint("a", DB)]);
    assert_eq!(story.sleep_until(is_answer), 1000);
    assert!(!story.asks(|it| matches!(it, Effect::Dial(_) | Effect::ExtendHold(..))));
}

#[test]
fn the_annotation_does_nothing_unless_the_operator_allows_it() {
    let mut story = waiting_for("db:5432", |it| it.awaits_peers = false);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    assert_eq!(story.service_read(), None);
    assert_eq!(story.count(|it| *it == Note::PeersIgnored), 1);
}

#[test]
fn a_silent_peer_costs_five_seconds_and_an_event_but_no_refusal_and_no_problem() {
    let mut story = waiting_for("db:5432", strict);
    story.serve(on_nodes(2, 5432));
    let extension = story.take(|it| match it {
        Effect::ExtendHold(_, by) => Some(*by),
        _ => None,
    });
    assert!(extension > Some(Duration::from_secs(5)));
    assert_eq!(story.sleep_until(is_answer), 5000);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    let [event] = story.peer_events()[..] else {
        panic!("not one Event")
    };
    assert_eq!(event.matches("accepted no connection").count(), 1);
    assert!(!event.contains("10.1.") && !event.contains("n1"), "{event}");
    assert!(!story.node.health().problems.contains_key(&Part::Holds));
}

#[test]
fn no_hold_lasts_more_than_twenty_seconds_in_all() {
    let mut story = waiting_for("db", |gate| {
        (gate.timeout, gate.settle) = (Duration::from_secs(20), Duration::from_secs(18));
    });
    story.serve([endpoint("a", DB)]);
    assert_eq!(story.sleep_until(is_answer), 20_000);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn at_most_three_attempts_are_open_and_one_of_them_has_time_for_a_distant_node() {
    let mut story = waiting_for("db", |_| {});
    story.serve([endpoint("a", DB)]);
    (0..10).for_each(|_| story.wait(51));
    let dials = story.dials();
    let is_patient = |it: &Dial| it.timeout > Duration::from_millis(500);
    assert_eq!(
        Vec::from_iter(dials.iter().map(is_patient)),
        [true, false, false]
    );

    story.step(Input::Dialled(dials[0].clone(), DialResult::Failed));
    story.sleep_until(is_dial);
    assert!(is_patient(&story.dials()[0]));
}

#[test]
fn a_pod_dials_neither_itself_nor_a_family_that_it_lacks() {
    let mut story = waiting_for("web", |_| {});
    let last_sandbox = Endpoint {
        pod: Some(pod_of("web").name),
        ..endpoint("a", "10.0.0.99:80")
    };
    let same_ip = endpoint("a", &format!("{X}:80"));
    story.serve([last_sandbox, same_ip, endpoint("b", "[fd00::1]:80")]);
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    assert_eq!(story.peer_reports(), ["web.default no-endpoint 0"]);
    assert_eq!(story.peer_events(), [""; 0]);
}

#[test]
fn sixteen_endpoints_are_dialled_at_most_and_a_large_service_crowds_out_no_other() {
    let mut story = waiting_for("large, small", |_| {});
    story.serve(on_nodes(40, 80));
    story.serve([endpoint("a", DB)]);
    let dialled = story.answer_dials(|_| DialResult::Accepted);
    assert!(dialled.len() == 16 && dialled.contains(&DB.into()));
    assert_eq!(story.peer_reports()[0], "large.default too-many 0");
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
}

#[test]
fn peers_that_cannot_be_waited_for_get_one_event_and_the_others_still_count() {
    let mut story = waiting_for("db:0, gone:1, db:2, meshed:3, db:5432", strict);
    story.answer_service(Some(ServiceReading::NoService));
    story.answer_service(Some(ServiceReading::NoPort));
    story.serve([endpoint("a", REPLICA)]);
    story.serve([endpoint("a", DB)]);
    story.answer_dials(|to| match to {
        DB => DialResult::Accepted,
        _ => DialResult::Redirected,
    });
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    let reports = [
        r#""db:0" malformed 0"#,
        "gone.default:1 no-service 0",
        "db.default:2 no-port 0",
        "meshed.default:3 redirected 0",
        "db.default:5432 accepted 0",
    ];
    assert_eq!(story.peer_reports(), reports);
    let events = story.peer_events();
    assert!(events.len() == 1 && events[0].contains("service mesh"));
}

#[test]
fn a_failed_read_is_tried_again_and_is_not_taken_for_a_missing_service() {
    let mut story = waiting_for("db", |_| {});
    story.answer_service(None);
    let pause = story.sleep_until(|it| matches!(it, Effect::ReadService(_)));
    assert_eq!(pause + story.sleep_until(is_answer), 5000);
    assert_eq!(story.peer_reports(), ["db.default unread 5000"]);
}

#[test]
fn a_pod_that_is_deleted_during_the_wait_is_refused_under_strict() {
    let refused = GateOutcome::Refused(Awaited::Pod);
    for (is_strict, outcome) in [(true, refused), (false, GateOutcome::Ended)] {
        let mut story = waiting_for("db", |it| it.strictness.strict = is_strict);
        story.serve([endpoint("a", DB)]);
        story.step(Input::PodDeleted(pod_of("web").name));
        assert_eq!(story.gate_outcome(), Some(outcome));
        assert_eq!(story.peer_reports(), ["db.default interrupted 0"]);
    }
}

#[test]
fn a_plugin_that_has_stopped_waiting_has_let_the_pod_go_and_no_peer_is_blamed() {
    let hang_up = |story: &mut Story| story.step(Input::HungUp(CallId(netns("web").inode.into())));
    let freeze_daemon = |story: &mut Story| story.wait(60_000);
    for happening in [hang_up, freeze_daemon] {
        let mut story = waiting_for("db", strict);
        story.serve([endpoint("a", DB)]);
        happening(&mut story);
        assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
        assert!(story.peer_reports()[0].contains("interrupted"));
        assert_eq!(story.peer_events(), [""; 0]);
    }
}

#[test]
fn one_read_serves_a_burst_however_slowly_kubelet_starts_it_but_not_a_later_pod() {
    let mut story = waiting_for("db", |_| {});
    story.other_arrives(1, "db.default");
    story.serve([endpoint("a", DB)]);
    story.wait(2000);
    let name = json!({"metadata": {"name": "other2x", "uid": "other2x"}});
    story.pod(&[name, naming("db")]);
    story.wait(20_000);
    story.other_arrives(2, "db");
    assert_eq!(story.service_read(), None);
    let callers = story.dials().into_iter().map(|it| it.netns_path);
    assert_eq!(std::collections::BTreeSet::from_iter(callers).len(), 3);

    story.other_arrives(3, "db");
    assert!(story.service_read().is_some());
}

#[test]
fn pods_with_many_endpoints_slow_their_own_attempts_and_the_nodes_are_bounded() {
    let mut story = waiting_for("db", |_| {});
    story.serve([endpoint("a", DB)]);
    (1..=40).for_each(|number| story.other_arrives(number, "large"));
    story.serve(on_nodes(16, 80));
    story.answer_dials(|_| DialResult::Failed);
    let mut dialled = Vec::new();
    for _ in 0..400 {
        story.wait(10);
        dialled.extend(story.answer_dials(|_| DialResult::Failed));
    }
    assert!(dialled.len() <= 4000, "{} in four seconds", dialled.len());
    assert!(dialled.iter().filter(|it| *it == DB).count() >= 75);

    (41..=100).for_each(|number| story.other_arrives(number, "large"));
    story.serve(on_nodes(16, 80));
    story.wait(900);
    assert_eq!(story.dials().len(), 1024);
}

#[test]
fn pods_with_many_peers_do_not_take_all_the_reads() {
    let mut story = waiting_for("", |_| {});
    for number in 1..=20 {
        story.other_arrives(number, &format!("a{number}, b{number}"));
        story.answer_service(Some(ServiceReading::NoService));
        while story.service_read().is_some() {}
    }
    story.other_arrives(99, "db");
    assert_eq!(story.service_read().unwrap().to_string(), "db.default");
}
