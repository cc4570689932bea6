use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::model::{
    Change, Ips, Key, Outcome, Pod, PodName, PodRef, Record, Source, State, Tier, Time,
};

const V4: &str = "10.0.0.7";
const V6: &str = "fd00::7";
const BOTH: &str = "10.0.0.7,fd00::7";
const OTHER: &str = "10.0.0.8,fd00::8";

/// A publisher with one pod, `default/web`, and what it has said since it was last asked.
struct Story {
    publisher: Publisher,
    now: Time,
    version: u64,
    outputs: Vec<Output>,
}

fn web() -> PodRef {
    PodRef {
        name: PodName::new("default", "web"),
        uid: "uid".into(),
    }
}

fn record(id: &str, ips: &str, state: State) -> Arc<Record> {
    Arc::new(Record {
        sandbox: id.into(),
        pod: web(),
        ips: Ips::parse(ips.split(',')).unwrap(),
        state,
        netns_path: None,
        host_interface: None,
        born: Time(0),
        observed_at: Time(0),
        source: Source::Kernel(Tier::Netlink),
    })
}

/// Changes to a Pending pod on an IPv4 node.
fn pod(changes: &[Value]) -> Pod {
    let mut pod = json!({
        "metadata": {"namespace": "default", "name": "web", "uid": "uid"},
        "status": {"phase": "Pending", "hostIP": "192.0.2.1"},
    });
    for (part, fields) in changes
        .iter()
        .flat_map(|change| change.as_object().unwrap())
    {
        fields
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| pod[part][name] = value.clone());
    }
    serde_json::from_value(pod).unwrap()
}

fn status(ips: &str) -> Value {
    json!({"status": {"podIPs": ips.split(',').map(|ip| json!({"ip": ip})).collect::<Value>()}})
}

fn phase(phase: &str) -> Value {
    json!({"status": {"phase": phase}})
}

fn receipt(id: &str, ips: &str) -> Value {
    json!({"metadata": {"annotations": {"podip-observer/sandbox-id": id, "podip-observer/pod-ips": ips}}})
}

impl Story {
    fn unsynced(targets: &str, changes: &[Value]) -> Self {
        let publisher = Publisher::new(Settings {
            targets: targets.parse().unwrap(),
            primary_family: None,
            excluded_namespaces: Vec::new(),
            writes_per_second: 100,
            write_burst: 100,
        });
        let mut story = Self {
            publisher,
            now: Time(0),
            version: 0,
            outputs: Vec::new(),
        };
        story.see(changes);
        story
    }

    fn new(changes: &[Value]) -> Self {
        let mut story = Self::unsynced("status", changes);
        story.step(Input::Synced);
        story
    }

    fn step(&mut self, input: Input) {
        self.outputs.extend(self.publisher.step(input, self.now));
    }

    fn see(&mut self, changes: &[Value]) {
        self.version += 10;
        self.step(Input::Pod(Arc::new(Pod {
            resource_version: self.version.to_string(),
            ..pod(changes)
        })));
    }

    fn upsert(&mut self, id: &str, ips: &str, state: State) {
        self.step(Input::Tracked(Change::Upsert(record(id, ips, state))));
    }

    fn remove(&mut self, id: &str, ips: &str, state: State) {
        if state == State::Provisional {
            self.step(Input::Tracked(Change::Abandoned(web())));
        }
        self.step(Input::Tracked(Change::Remove(record(id, ips, state))));
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        self.step(Input::Tick);
    }

    fn write(&mut self) -> Option<Write> {
        let mut writes = self
            .outputs
            .extract_if(.., |output| matches!(output, Output::Write(_)));
        writes.next().and_then(|output| {
            if let Output::Write(write) = output {
                Some(write)
            } else {
                None
            }
        })
    }

    fn finish(&mut self, outcome: Outcome) {
        self.step(Input::Finished(web().name, outcome));
    }

    /// Applies the write that is due, and describes it as its status and its receipt's IPs.
    fn apply(&mut self) -> (Option<String>, Option<Option<String>>) {
        let write = self.write().expect("a write");
        self.version += 10;
        self.finish(Outcome::Written {
            resource_version: self.version.to_string(),
        });
        (
            write.status.map(|ips| ips.join(",")),
            write.annotations.get(&Key::PodIps).cloned(),
        )
    }
}

fn published(ips: &str) -> (Option<String>, Option<Option<String>>) {
    (Some(ips.into()), Some(Some(ips.into())))
}

#[test]
fn the_patch_tests_what_it_was_planned_from() {
    let mut story = Story::new(&[]);
    story.upsert("a", BOTH, State::Provisional);
    assert_eq!(
        story.write().unwrap().json_patch(),
        json!([
            {"op": "test", "path": "/metadata/uid", "value": "uid"},
            {"op": "test", "path": "/metadata/deletionTimestamp", "value": null},
            {"op": "test", "path": "/status/phase", "value": "Pending"},
            {"op": "test", "path": "/status/podIPs", "value": null},
            {"op": "test", "path": "/metadata/annotations", "value": null},
            {"op": "add", "path": "/metadata/annotations", "value": {}},
            {"op": "add", "path": "/metadata/annotations/podip-observer~1pod-ips", "value": BOTH},
            {"op": "add", "path": "/metadata/annotations/podip-observer~1sandbox-id", "value": "a"},
            {"op": "add", "path": "/status/podIP", "value": V4},
            {"op": "add", "path": "/status/podIPs", "value": [{"ip": V4}, {"ip": V6}]},
        ])
    );
}

#[test]
fn the_usual_pod_costs_one_write_in_kubelets_order_and_one_per_erasure() {
    let ipv6_node = json!({"status": {"hostIP": "2001:db8::1"}});
    let mut story = Story::new(std::slice::from_ref(&ipv6_node));
    story.upsert("a", V4, State::Provisional);
    assert_eq!(story.write(), None);
    story.upsert("a", BOTH, State::Provisional);
    assert_eq!(story.apply(), published("fd00::7,10.0.0.7"));
    story.upsert("a", BOTH, State::Confirmed);
    assert_eq!(story.write(), None);

    story.see(&[ipv6_node, receipt("a", "fd00::7,10.0.0.7")]);
    assert_eq!(story.apply(), (Some("fd00::7,10.0.0.7".into()), None));
    assert!(
        story
            .outputs
            .contains(&Output::Note(web().name, Note::Erased))
    );
}

#[test]
fn a_watch_that_lags_behind_our_write_causes_no_second_one() {
    let mut story = Story::new(&[]);
    story.upsert("a", BOTH, State::Confirmed);
    story.apply();
    story.version -= 15;
    story.see(&[]);
    assert_eq!(story.write(), None);
}

#[test]
fn some_pods_are_never_written_to() {
    for changes in [
        status(BOTH),
        status("0.0.0.0"),
        phase("Succeeded"),
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        json!({"metadata": {"uid": "a successor"}}),
        json!({"metadata": {"annotations": {"podip-observer/publish": "False"}}}),
        json!({"spec": {"hostNetwork": true}}),
    ] {
        let mut story = Story::new(std::slice::from_ref(&changes));
        story.upsert("a", BOTH, State::Confirmed);
        assert_eq!(story.write(), None, "{changes}");
    }
}

#[test]
fn a_mirror_pod_is_known_by_its_annotation() {
    let mut story = Story::new(&[
        json!({"metadata": {"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "uid"}}}),
    ]);
    story.upsert("a", BOTH, State::Confirmed);
    assert_eq!(story.write().unwrap().json_patch()[0]["value"], "mirror");
}

#[test]
fn a_status_from_before_the_sandbox_is_replaced_but_a_later_one_is_only_reported() {
    let mut story = Story::new(&[phase("Running"), status(OTHER)]);
    story.step(Input::Tracked(Change::Opened(web())));
    story.upsert("b", BOTH, State::Confirmed);
    assert_eq!(story.apply(), published(BOTH));

    story.outputs.clear();
    for _ in 0..2 {
        story.see(&[phase("Running"), status("0.0.0.0"), receipt("b", BOTH)]);
    }
    let own = Ips::parse([V4, V6]).unwrap();
    assert_eq!(
        story.outputs,
        [Output::Note(
            web().name,
            Note::StatusDisagrees {
                status: vec!["0.0.0.0".into()],
                own
            }
        )]
    );
}

#[test]
fn after_a_failed_sandbox_only_a_confirmed_one_is_published() {
    let mut story = Story::new(&[]);
    story.upsert("a", OTHER, State::Provisional);
    story.apply();
    story.remove("a", OTHER, State::Provisional);
    assert_eq!(story.apply(), (Some(String::new()), Some(None)));

    story.upsert("b", BOTH, State::Provisional);
    assert_eq!(story.write(), None);
    story.upsert("b", BOTH, State::Confirmed);
    assert_eq!(story.apply(), published(BOTH));
}

#[test]
fn a_receipt_from_before_our_start_is_judged_only_after_the_first_rebuild() {
    for (phase, cleared) in [
        (phase("Pending"), Some(String::new())),
        (phase("Running"), None),
    ] {
        let mut story = Story::unsynced("status", &[phase, status(BOTH), receipt("gone", BOTH)]);
        assert_eq!(story.write(), None);
        story.step(Input::Synced);
        assert_eq!(story.apply(), (cleared, Some(None)));
    }
}

#[test]
fn a_running_pods_receipt_waits_a_little_for_the_pod_to_finish() {
    for (last_phase, is_removed) in [("Running", true), ("Succeeded", false)] {
        let mut story = Story::unsynced(
            "status",
            &[phase("Running"), status(BOTH), receipt("a", BOTH)],
        );
        story.upsert("a", BOTH, State::Confirmed);
        story.remove("a", BOTH, State::Confirmed);
        story.see(&[phase(last_phase), status(BOTH), receipt("a", BOTH)]);
        assert_eq!(story.write(), None);
        story.wait(3_000);
        assert_eq!(
            story
                .write()
                .map(|write| (write.is_retraction(), write.status)),
            is_removed.then_some((true, None))
        );
    }
}

#[test]
fn a_retry_waits_as_told_and_is_planned_anew() {
    let mut story = Story::new(&[]);
    story.upsert("a", OTHER, State::Confirmed);
    story.write().unwrap();
    story.remove("a", OTHER, State::Confirmed);
    assert_eq!(story.outputs, [Output::Cancel(web().name)]);
    story.finish(Outcome::Throttled {
        retry_after: Duration::from_secs(2),
    });
    story.upsert("b", BOTH, State::Confirmed);

    story.wait(1_999);
    assert_eq!(story.write(), None);
    story.wait(1);
    assert_eq!(story.apply(), published(BOTH));
}

#[test]
fn a_fight_over_the_status_slows_to_one_write_a_second() {
    let mut story = Story::new(&[]);
    story.upsert("a", BOTH, State::Confirmed);
    let mut writes = 0;
    for _ in 0..1_000 {
        if story.write().is_some() {
            writes += 1;
            story.finish(Outcome::Written {
                resource_version: story.version.to_string(),
            });
            story.see(&[receipt("a", BOTH)]);
        }
        story.wait(10);
    }
    assert_eq!(writes, 8 + 9);
}

#[test]
fn calicos_keys_are_removed_from_a_live_pod_and_never_left_empty() {
    let mut story = Story::unsynced("calico", &[]);
    story.upsert("a", BOTH, State::Provisional);
    story.apply();
    story.remove("a", BOTH, State::Provisional);
    let write = story.write().unwrap();
    let removed = [
        Key::PodIps,
        Key::SandboxId,
        Key::CalicoPodIp,
        Key::CalicoPodIps,
    ]
    .map(|key| (key, None));
    assert_eq!((write.annotations, write.status), (removed.into(), None));
}
