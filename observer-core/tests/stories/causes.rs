//! What is blamed for a late IP, and which cure goes with that.

use std::time::Duration;

use observer_core::*;

use crate::story::*;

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
