//! Whether an IP was early, and what is blamed if it was not.

use std::time::Duration;

use observer_core::*;
use serde_json::json;

use crate::story::*;

impl Story {
    /// A node whose pod `web` is known, a second after the daemon's start.
    pub fn watching(change: impl FnOnce(&mut Settings)) -> Self {
        let mut story = Self::with(change);
        story.step(Input::Apiserver(Ok(())));
        story.wait(1000);
        story.pod(&[]);
        story
    }

    pub fn execute(&mut self) {
        let (inode, at) = (netns("web").inode, self.now);
        self.events([Event::Exec { inode, at }]);
    }

    /// The pause program, the runtime's report, and the app half a second later.
    pub fn finish_start(&mut self) -> Verdict {
        self.execute();
        self.confirm("web", X);
        self.wait(500);
        self.start_app()
    }

    fn start_app(&mut self) -> Verdict {
        let created_at = self.now;
        self.wait(10);
        self.execute();
        let started_at = self.now;
        self.wait(1000);
        self.find_app(created_at, started_at);
        self.catch_up()
    }

    /// The apiserver has no newer version of the pod than the watch has shown.
    pub fn catch_up(&mut self) -> Verdict {
        if self.start().verdict.is_none() {
            self.tell_version("0");
        }
        self.start().verdict.expect("a verdict")
    }

    pub fn tell_version(&mut self, version: &str) {
        self.wait(2000);
        assert!(self.asks(|it| matches!(it, Effect::ReadVersion(_))));
        self.step(Input::Version(pod_of("web").name, Some(version.into())));
    }

    pub fn find_app(&mut self, created_at: Time, started_at: Time) {
        self.tell_container(FirstContainer::Started(ContainerTimes {
            created_at,
            started_at,
            clock_set_at: None,
        }));
    }

    /// Returns how many milliseconds it took the node to ask.
    pub fn tell_container(&mut self, first: FirstContainer) -> u128 {
        let is_question = |it: &Effect| matches!(it, Effect::FindApp { .. });
        let waited = self.sleep_until(is_question);
        assert!(self.asks(is_question));
        self.step(Input::App(pod_of("web").name, "web".into(), Some(first)));
        waited
    }

    pub fn start(&self) -> Start {
        self.node
            .starts_of(&pod_of("web").name)
            .last()
            .unwrap()
            .clone()
    }

    pub fn reasons(&self) -> Vec<&str> {
        let reason = |it: &Effect| {
            if let Effect::Warn(warning) = it {
                Some(warning.reason)
            } else {
                None
            }
        };
        self.effects.iter().filter_map(reason).collect()
    }
}

#[test]
fn an_ip_that_is_published_between_the_pause_program_and_the_app_is_early() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.wait(100);
    story.apply();
    story.wait(100);
    assert_eq!(story.start_app(), Verdict::Early);
    assert_eq!(story.reasons(), [""; 0]);
    assert_eq!(story.node.health().starts, [1, 0, 0]);
}

#[test]
fn the_runtime_is_not_polled_for_an_app_that_the_probe_will_tell_of() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.apply();
    let mut questions = 0;
    for _ in 0..10 {
        story.wait(1000);
        if story.asks(|it| matches!(it, Effect::FindApp { .. })) {
            questions += 1;
            story.step(Input::App(
                pod_of("web").name,
                "web".into(),
                Some(FirstContainer::Absent),
            ));
        }
    }
    assert_eq!(questions, 1);
    assert_eq!(story.start_app(), Verdict::Early);
}

#[test]
fn an_erasure_that_the_reply_to_a_write_has_hidden_is_remembered_past_the_pods_deletion() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.wait(100);
    story.apply();
    story.wait(100);
    let created_at = story.now;
    story.wait(1);
    story.execute();
    story.pod_at(11, &[receipt("web", X)]);
    story.step(Input::PodDeleted(pod_of("web").name));
    let started_at = story.now;
    story.find_app(created_at, started_at);
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::Erased))
    );
}

#[test]
fn each_cause_is_named_and_only_one_that_nobody_chose_gets_an_event() {
    type Setting = fn(&mut Settings);
    type Telling = fn(&mut Story);
    let (usual, opened): (Setting, Telling) = (|_| {}, |story| story.open("web", X));
    let cases: [(Cause, Setting, Telling); 15] = [
        (
            Cause::WriteLimit,
            |it| (it.writes_per_second, it.write_burst) = (1, 1),
            |story| {
                story.open("web", X);
                story.wait(5);
                story.write();
                story.answer(Outcome::Conflict);
                story.pod(&[]);
            },
        ),
        (Cause::ApiserverSlow, usual, opened),
        (Cause::ApiserverRefused, usual, |story| {
            story.open("web", X);
            story.wait(5);
            story.answer(Outcome::Denied);
        }),
        (Cause::PodNotSeen, usual, |story| {
            story.pod(&[phase("Failed")]);
            story.step(Input::PodDeleted(pod_of("web").name));
            story.open("web", X);
        }),
        (Cause::DaemonStartedLater, usual, |story| {
            story.born.insert("web".into(), Time(-1));
        }),
        (Cause::DaemonSlow, usual, |story| {
            let at = story.now;
            story.born.insert("web".into(), at);
            story.wait(5000);
            story.events([added_at("web", at)]);
        }),
        (Cause::EventsLost, usual, |story| {
            story.open("web", "");
            story.wait(1);
            let events = vec![Event::Lost {
                stage: Loss::Ring,
                count: 1,
            }];
            story.step(Input::Kernel(Batch {
                events,
                has_gaps: true,
                ..Batch::default()
            }));
            story.wait(5000);
        }),
        (Cause::NoEarlyIdentity, usual, |story| {
            story.connect(false);
            story.born.insert("web".into(), story.now);
            story.wait(5000);
        }),
        (
            Cause::AwaitedRuntime,
            |it| it.writes_after_set_up = true,
            |story| {
                story.open("web", X);
                story.wait(5000);
            },
        ),
        (Cause::OtherFamily, usual, |story| {
            story.open("other", OTHERS);
            story.open("web", X);
            story.wait(999);
        }),
        (Cause::Erased, usual, |story| {
            story.open("web", X);
            story.wait(5);
            story.apply();
            story.pod(&[claim("web", X)]);
        }),
        (
            Cause::AnnotationsUndone,
            |it| it.targets = "calico".parse().unwrap(),
            |story| {
                story.open("web", X);
                story.wait(5);
                story.apply();
                story.pod(&[]);
            },
        ),
        (Cause::StatusTaken, usual, |story| {
            story.pod(&[status(Y)]);
            story.open("web", X);
            story.wait(1);
        }),
        (
            Cause::OptedOut,
            |it| it.excluded_namespaces = ["def*"].into_iter().collect(),
            opened,
        ),
        (
            Cause::ObserveOnly,
            |it| it.targets = Targets::default(),
            opened,
        ),
    ];
    for (cause, setting, telling) in cases {
        let mut story = Story::watching(setting);
        telling(&mut story);
        story.execute();
        story.confirm("web", X);
        if cause == Cause::StatusTaken {
            story.list();
        }
        let (created_at, started_at) = (
            story.now + Duration::from_millis(1),
            story.now + Duration::from_millis(400),
        );
        story.wait(400);
        story.execute();
        if cause == Cause::OtherFamily {
            story.wait(1);
            story.apply();
        }
        story.find_app(created_at, started_at);
        assert_eq!(story.start().verdict, Some(Verdict::Late(cause)));
        let is_chosen = matches!(cause, Cause::OptedOut | Cause::ObserveOnly);
        assert_eq!(
            story.reasons().contains(&"PodIPLate"),
            !is_chosen,
            "{cause:?}"
        );
    }
}

#[test]
fn a_late_ip_is_judged_at_once_and_its_delay_follows() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    assert_eq!(story.finish_start(), Verdict::Late(Cause::ApiserverSlow));
    assert_eq!(story.start().published_at, None);
    story.wait(2000);
    story.apply();
    let Start {
        published_at,
        app_started_at,
        ..
    } = story.start();
    assert_eq!(
        (published_at.unwrap() - app_started_at.unwrap()).as_secs(),
        3
    );
    assert_eq!(story.node.health().starts, [0, 1, 0]);
}

#[test]
fn without_the_probe_an_ip_that_came_while_the_container_was_starting_is_not_called_early() {
    let mut story = Story::watching(|_| {});
    story.confirm("web", X);
    let created_at = story.now;
    story.wait(50);
    story.apply();
    story.wait(1000);
    story.find_app(created_at, created_at + Duration::from_millis(100));
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::TooClose))
    );
}

#[test]
fn the_history_keeps_the_last_thousand_ended_sandboxes_and_a_few_steps_of_each() {
    let mut story = Story::new();
    for n in 0..1200 {
        let id = format!("pod{n}x");
        story.effects.clear();
        story.wait(1);
        story.open(&id, X);
        for _ in 0..if n == 1199 { 100 } else { 0 } {
            story.events(
                [AddressChange::Removed, AddressChange::Added]
                    .map(|change| address(&id, change, X)),
            );
        }
        story.del(&id);
    }
    assert_eq!(
        (story.node.starts().count(), story.node.forgotten_starts()),
        (1000, 200)
    );
    assert_eq!(story.node.starts_of(&pod_of("pod199x").name).count(), 0);
    assert_eq!(story.node.starts_complete_since(), story.born["pod199x"]);
    let last = story
        .node
        .starts_of(&pod_of("pod1199x").name)
        .next()
        .unwrap();
    let notes: Vec<_> = last.steps.iter().map(|(_, note)| note).collect();
    assert_eq!(
        (notes.len(), notes[0], notes[30]),
        (32, &Note::Opened, &Note::Ended(End::Del))
    );
}

#[test]
fn a_start_is_not_called_early_on_the_word_of_a_watch_that_lags() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.apply();
    story.confirm("web", X);
    let created_at = story.now;
    story.wait(10);
    story.execute();
    story.find_app(created_at, story.now);
    story.tell_version("500");
    story.wait(60_000);
    assert_eq!(story.start().verdict, None);
    story.pod_at(500, &[receipt("web", X)]);
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::Erased))
    );
}

#[test]
fn a_cure_is_given_only_for_the_root_that_it_cures() {
    type Setting = fn(&mut Settings);
    type Telling = fn(&mut Story);
    let (usual, opened): (Setting, Telling) = (|_| {}, |story| story.open("web", X));
    let cases: [(&str, Setting, Telling); 8] = [
        (
            "check the apiserver's latency and flow control; --gate on makes pods wait",
            usual,
            opened,
        ),
        (
            "check the apiserver's latency and flow control",
            |it| it.gate = Some(GateSettings::default()),
            opened,
        ),
        (
            "change --include-namespaces or --exclude-namespaces",
            |it| it.excluded_namespaces = ["default"].into_iter().collect(),
            opened,
        ),
        (
            "remove the pod's annotation podip-observer/publish",
            usual,
            |story| {
                story.pod(&[opted_out()]);
                story.open("web", X);
            },
        ),
        // The connection is fine, and the apiserver has no such pod.
        ("", usual, |story| {
            story.pod(&[phase("Failed")]);
            story.step(Input::PodDeleted(pod_of("web").name));
            story.open("web", X);
        }),
        // One CNI call was missed on a node where `check` finds nothing.
        ("--gate on makes pods wait", usual, |story| {
            story.born.insert("web".into(), story.now);
            story.wait(5000);
        }),
        (
            "podip-observer check names what is missing; --gate on makes pods wait",
            usual,
            |story| {
                story.connect(false);
                story.born.insert("web".into(), story.now);
                story.wait(5000);
            },
        ),
        // The order of the families is known, and the second IP is awaited.
        ("--gate on makes pods wait", usual, |story| {
            story.open("other", OTHERS);
            story.open("web", X);
            story.wait(999);
        }),
    ];
    for (n, (expected, setting, telling)) in cases.into_iter().enumerate() {
        let mut story = Story::watching(setting);
        telling(&mut story);
        story.execute();
        story.confirm("web", X);
        let created_at = story.now;
        story.wait(400);
        let started_at = story.now;
        story.wait(1);
        if let Some(write) = story.write() {
            story.store(&write);
        }
        story.find_app(created_at, started_at);
        let start = story.start();
        assert!(matches!(start.verdict, Some(Verdict::Late(_))), "{n}");
        let cures = Vec::from_iter(start.cures().map(|it| it.to_string()));
        assert_eq!(cures.join("; "), expected, "{n}");
    }
}

#[test]
fn a_late_pods_labels_outlive_it_unless_they_are_large_and_an_early_pods_do_not() {
    let many = serde_json::Map::from_iter((0..100).map(|n| (format!("label-{n}"), "value".into())));
    for (labels, verdict, expected) in [
        (
            json!({"app": "web", "bare": ""}),
            "late",
            Some(vec![("app", "web"), ("bare", "")]),
        ),
        (many.into(), "late", None),
        (json!({"app": "web"}), "early", None),
    ] {
        let mut story = Story::watching(|_| {});
        story.pod(&[json!({"metadata": {"labels": labels}})]);
        story.open("web", X);
        story.wait(5);
        if verdict == "early" {
            story.apply();
        } else {
            story.pod(&[phase("Succeeded")]);
        }
        assert_eq!(story.finish_start().name(), verdict);
        story.del("web");
        story.step(Input::PodDeleted(pod_of("web").name));
        let kept = story.start().labels;
        assert_eq!(kept.as_ref().map(|it| Vec::from_iter(it.iter())), expected);
    }
}
