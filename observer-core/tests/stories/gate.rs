//! When the gate holds a sandbox, and when it stops trying.

use std::time::Duration;

use observer_core::*;

use crate::story::*;

fn gated(settle_ms: u64, subscribers: &[&str]) -> Story {
    let mut story = Story::with(|settings| {
        settings.gate = Some(GateSettings {
            timeout: Duration::from_secs(1),
            settle: Duration::from_millis(settle_ms),
            subscribers: subscribers.iter().map(|&name| name.into()).collect(),
        })
    });
    story.step(Input::Nri(Some(Duration::from_secs(2))));
    story.pod(&[]);
    story
}

fn hook(id: &str, ips: &str) -> Hook {
    Hook {
        sandbox: id.into(),
        pod: pod_of(id),
        netns_path: Some(id.into()),
        ips: addresses(ips).into_iter().collect(),
        marks: Marks::default(),
    }
}

impl Story {
    fn assign(&mut self, id: &str, ip: &str) {
        self.open(id, ip);
        self.events([exec(id)]);
    }

    /// A new sandbox of the pod `web`, published and at the gate. Its last one is removed first.
    fn arrive(&mut self, number: u8) {
        let (id, ip) = (format!("web{number}"), format!("10.0.1.{number}"));
        self.listed.clear();
        self.step(Input::PodDeleted(pod_of("web").name));
        self.del(&format!("web{}", number - 1));
        self.pod(&[]);
        self.assign(&id, &ip);
        self.apply();
        self.step(Input::Hook(hook(&id, &ip)));
    }

    fn passage(&mut self) -> Option<Passage> {
        self.take(|it| matches!(it, Effect::Release(_)).then_some(()))?;
        self.take(|it| match it {
            Effect::Journal(Entry {
                note: Note::Released { passage, .. },
                ..
            }) => Some(passage.clone()),
            _ => None,
        })
    }

    fn changes(&self) -> u64 {
        let is_change = |it: &&Effect| matches!(it, Effect::Upsert(_) | Effect::Remove(_));
        self.effects.iter().filter(is_change).count() as u64
    }

    fn acknowledge(&mut self, id: u64, namespaces: &[&str], acknowledged: u64) {
        let subscriber = Subscriber {
            name: "fw".into(),
            namespaces: namespaces.iter().map(|&name| name.into()).collect(),
            acknowledged,
        };
        self.step(Input::Subscriber(id, Some(subscriber)));
    }
}

fn firewall() -> Awaited {
    Awaited::Subscriber("fw".into())
}

#[test]
fn the_settle_time_counts_from_the_write_and_not_from_the_hook() {
    let mut story = gated(200, &[]);
    story.assign("web", X);
    story.wait(50);
    story.apply();
    story.wait(150);
    story.step(Input::Hook(hook("web", X)));
    story.wait(49);
    assert_eq!(story.passage(), None);
    story.wait(2);
    assert_eq!(story.passage(), Some(Passage::InForce));
}

#[test]
fn the_timeout_counts_from_the_address_and_stays_below_the_runtimes() {
    for (patience_ms, held_ms) in [(2000, 700), (800, 300)] {
        let mut story = gated(0, &[]);
        story.step(Input::Nri(Some(Duration::from_millis(patience_ms))));
        story.assign("web", X);
        story.wait(300);
        story.step(Input::Hook(hook("web", X)));
        story.wait(held_ms - 1);
        assert_eq!(story.passage(), None);
        story.wait(2);
        assert_eq!(story.passage(), Some(Passage::TimedOut(Awaited::Apiserver)));
        assert_eq!(story.node.health().gate, GateState::Open);
    }
}

#[test]
fn an_acknowledgement_of_a_record_without_labels_is_not_enough() {
    let mut story = gated(0, &["fw"]);
    story.step(Input::PodDeleted(pod_of("web").name));
    story.assign("web", X);
    story.acknowledge(1, &[], story.changes());
    story.step(Input::Hook(hook("web", X)));
    story.pod(&[]);
    story.apply();
    assert_eq!(story.passage(), None);
    story.acknowledge(1, &[], story.changes());
    assert_eq!(story.passage(), Some(Passage::InForce));
}

#[test]
fn every_watch_of_a_name_must_acknowledge_unless_it_is_not_told_or_leaves() {
    let mut story = gated(0, &["fw"]);
    story.acknowledge(1, &["other"], 0);
    story.acknowledge(2, &[], 0);
    story.arrive(1);
    story.acknowledge(3, &["default"], story.changes());
    assert_eq!(story.passage(), None);
    story.step(Input::Subscriber(2, None));
    assert_eq!(story.passage(), Some(Passage::InForce));
}

#[test]
fn an_absent_subscriber_delays_one_pod_and_is_waited_for_again_once_it_is_back() {
    let mut story = gated(0, &["fw"]);
    story.arrive(1);
    story.wait(1001);
    assert_eq!(story.passage(), Some(Passage::TimedOut(firewall())));
    story.arrive(2);
    assert_eq!(story.passage(), Some(Passage::Open(firewall())));
    story.wait(5000);

    story.acknowledge(1, &[], story.changes());
    assert_eq!(story.node.health().gate, GateState::Holding);
    story.arrive(3);
    assert_eq!(story.passage(), None);
}

#[test]
fn a_subscriber_that_is_always_late_must_be_in_time_once_to_be_waited_for_again() {
    let mut story = gated(0, &["fw"]);
    for (number, passage) in [
        (1, Passage::TimedOut as fn(_) -> _),
        (2, Passage::TimedOut),
        (3, Passage::Open),
    ] {
        story.arrive(number);
        story.wait(1500);
        assert_eq!(story.passage(), Some(passage(firewall())));
        story.acknowledge(1, &[], story.changes());
    }
    story.arrive(4);
    assert_eq!(story.passage(), Some(Passage::Open(firewall())));
    story.acknowledge(1, &[], story.changes());
    story.arrive(5);
    assert_eq!(story.passage(), None);
}

#[test]
fn what_cannot_be_waited_for_passes_at_once() {
    let marked = |opted_out, is_static| Hook {
        marks: Marks {
            opted_out,
            is_static,
        },
        ..hook("unseen", X)
    };
    for (hook, passage) in [
        (
            Hook {
                netns_path: None,
                ..hook("web", "")
            },
            Passage::HostNetwork,
        ),
        (marked(true, false), Passage::OptedOut),
        (marked(false, true), Passage::NoMirror),
        (hook("web0", X), Passage::Ended),
    ] {
        let mut story = gated(0, &["fw"]);
        story.del("web0");
        story.step(Input::Hook(hook));
        assert_eq!(story.passage(), Some(passage));
    }
}

#[test]
fn a_hook_publishes_only_those_of_its_ips_that_the_netns_has_and_confirms_nothing() {
    let mut story = gated(0, &[]);
    story.step(Input::Hook(hook("web", X)));
    story.read("web", contents("web", "10.0.0.99,10.0.0.7", ""));
    assert_eq!(story.apply(), published("web", X));
    assert_eq!(story.passage(), Some(Passage::InForce));
    assert_eq!(story.node.health().confirmed, 0);

    story.heard();
    story.step(Input::Hook(hook("ended", Y)));
    story.read("ended", Contents::NoNetns);
    assert_eq!(story.passage(), Some(Passage::NoAddress));
    assert_eq!(story.heard(), [""; 0]);
}

#[test]
fn registration_waits_until_no_pod_is_stopping() {
    let mut story = gated(0, &[]);
    let deleting = serde_json::json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    story.step(Input::Nri(None));
    story.step(Input::Apiserver(Ok(())));
    story.pod(&[deleting.clone(), phase("Running")]);
    assert!(
        story
            .node
            .health()
            .registration_risk
            .unwrap()
            .contains("default/web")
    );
    story.pod(&[deleting, phase("Failed")]);
    assert_eq!(story.node.health().registration_risk, None);
}

#[test]
fn a_runtime_that_gives_up_first_counts_as_a_timeout() {
    let mut story = gated(0, &["fw"]);
    story.arrive(1);
    story.step(Input::Nri(None));
    assert_eq!(story.passage(), Some(Passage::NotGated));
    story.step(Input::Nri(Some(Duration::from_secs(2))));
    story.arrive(2);
    assert_eq!(story.passage(), Some(Passage::Open(firewall())));
}
