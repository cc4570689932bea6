use super::*;
use crate::verify::{plan::WrongFor, rows::Pace};

/// One client, which the allowed peer dropped for so long.
fn tally(dropped_for: WrongFor) -> Tally {
    let mut tally = Tally::default();
    tally.add(dropped_for, Some(0));
    tally
}

/// One client with kubelet alone, and one with the daemon that dialled a near and a far peer.
fn rows(alone: WrongFor, near: WrongFor, far: WrongFor) -> Vec<Row> {
    let row = |peers, with| Row {
        clients: Pace::Single,
        peers,
        without: Some(tally(alone)),
        with: tally(with),
        with_peers: None,
    };
    vec![row(Place::SameNode, near), row(Place::OtherNode, far)]
}

/// The other node dropped a plain client for 2 s, and then an annotated one for so long.
fn repeated(annotated: WrongFor) -> Vec<Row> {
    let mut rows = rows(None, Some(0), Some(2000));
    rows[0].with_peers = Some(tally(Some(0)));
    rows[1].with_peers = Some(tally(annotated));
    rows
}

fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings {
        timeout: Duration::from_secs(5),
        ..Settings::default()
    };
    change(&mut settings);
    settings
}

fn heeding(settings: &mut Settings) {
    (settings.is_gate_on, settings.awaits_peers) = (true, true);
}

fn under_calico(settings: &mut Settings) {
    settings.found_engine = Some("calico".into());
}

/// `event` is a reason, or a reason and a message with a colon between them.
fn verdict(rows: &[Row], event: &str, change: impl FnOnce(&mut Settings)) -> Verdict {
    let (reason, message) = event.split_once(':').unwrap_or((event, ""));
    let mut event = Event::default();
    (event.reason, event.message) = (reason.into(), message.into());
    let findings = Findings {
        rows: rows.to_vec(),
        events: Some(vec![event]),
        service_error: None,
    };
    on_first_packets(&findings, &settings(change))
}

/// The verdict's kind, and its advice: the values, and then the word `annotation` if it has one.
fn judge(rows: &[Row], event: &str, change: impl FnOnce(&mut Settings)) -> (Kind, String) {
    let mut verdict = verdict(rows, event, change);
    verdict
        .set
        .extend(verdict.annotation.map(|_| "annotation".into()));
    (verdict.kind, verdict.set.join(" "))
}

#[test]
fn it_is_needed_only_if_kubelet_alone_fails() {
    assert_eq!(
        judge(&rows(Some(0), Some(0), Some(0)), "", |_| {}).0,
        Kind::NotNeeded
    );
    assert_eq!(
        judge(&rows(None, Some(0), Some(0)), "", |_| {}).0,
        Kind::Working
    );
}

#[test]
fn a_slow_engine_gets_a_settle_time_on_top_of_the_one_that_was_too_short() {
    let slow = rows(None, Some(300), Some(1000));
    let advice = "gate.enabled=true gate.settle=2000ms gate.timeout=6s";
    assert_eq!(judge(&slow, "", |_| {}), (Kind::EngineSlow, advice.into()));
    let gated = judge(&slow, "", |it| {
        it.is_gate_on = true;
        it.settle = Duration::from_secs(1);
        it.timeout = Duration::from_secs(10);
    });
    assert_eq!(gated.1, "gate.settle=3000ms");
    for hopeless in [None, Some(11_000)] {
        let verdict = judge(&rows(None, hopeless, Some(0)), "", |_| {});
        assert_eq!(verdict, (Kind::EngineTooSlow, String::new()));
    }
}

#[test]
fn a_known_engine_covers_the_clients_node_and_the_annotation_the_other() {
    let both = "gate.enabled=true gate.awaitPeers=true gate.engine=calico";
    for (near, far, advice) in [
        (200, 0, "gate.enabled=true gate.engine=calico".into()),
        (200, 100, format!("{both} annotation")),
        (0, 4000, format!("{both} annotation")),
        (2000, 4000, format!("{both} gate.timeout=8s annotation")),
    ] {
        let verdict = judge(&rows(None, Some(near), Some(far)), "", under_calico);
        assert_eq!(verdict, (Kind::EngineSlow, advice));
    }
}

#[test]
fn a_late_other_node_gets_the_annotation_for_as_long_as_that_waits() {
    let late = |ms| rows(None, Some(0), Some(ms));
    let advice = "gate.enabled=true gate.awaitPeers=true annotation";
    assert_eq!(
        judge(&late(5000), "", |_| {}),
        (Kind::EngineSlow, advice.into())
    );
    let message = verdict(&late(5000), "", |_| {}).message;
    assert!(message.contains("await-peers: SERVICE:PORT") && message.contains("run verify again"));
    assert_eq!(
        judge(&late(5001), "", under_calico).1,
        "gate.enabled=true gate.engine=calico gate.settle=8100ms gate.timeout=13s"
    );
}

#[test]
fn the_annotation_is_tried_only_if_it_is_heeded_and_would_be_advised() {
    for (near, far, is_tried) in [
        (0, Some(2000), true),
        (0, Some(0), false),
        (0, Some(5001), false),
        (0, None, false),
        (100, Some(2000), false),
    ] {
        let rows = rows(None, Some(near), far);
        assert_eq!(should_try_annotation(&rows, &settings(heeding)), is_tried);
        assert!(!should_try_annotation(
            &rows,
            &settings(|it| it.is_gate_on = true)
        ));
    }
}

#[test]
fn annotated_clients_that_pass_prove_the_annotation_and_no_more() {
    let proven = verdict(&repeated(Some(0)), "", heeding);
    assert_eq!(proven.kind, Kind::WorkingWithPeers);
    assert!(proven.has_passed() && proven.set.is_empty());
    assert!(proven.message.contains("only for annotated pods"));
    assert!(
        proven
            .message
            .contains("podip-observer/await-peers: SERVICE:PORT")
    );
    let missed = judge(&repeated(Some(0)), "GateTimedOut", heeding);
    assert_eq!(missed.0, Kind::GateMissed);
}

#[test]
fn the_annotation_excuses_no_leak() {
    let (mut plain, mut annotated) = (repeated(Some(0)), repeated(Some(0)));
    let mut leak = Tally::default();
    leak.add(Some(0), Some(100));
    plain[0].with = leak;
    annotated[1].with_peers = Some(leak);
    for rows in [plain, annotated] {
        let settle = "gate.settle=3500ms gate.timeout=8s";
        assert_eq!(judge(&rows, "", heeding), (Kind::EngineSlow, settle.into()));
        let known = judge(&rows, "", |it| {
            heeding(it);
            under_calico(it);
        });
        assert_eq!(
            known,
            (Kind::EngineSlow, "gate.engine=calico annotation".into())
        );
    }
}

#[test]
fn an_annotation_that_fails_is_explained_and_a_settle_time_takes_its_place() {
    for (annotated, event, why) in [
        (
            300,
            "PeersNotReached:a mesh redirects it",
            "a mesh redirects it",
        ),
        (
            0,
            "PeersNotReached:the Service is unread",
            "the Service is unread",
        ),
        (300, "", "no Event says why"),
    ] {
        let verdict = verdict(&repeated(Some(annotated)), event, heeding);
        assert_eq!((verdict.kind, verdict.annotation), (Kind::EngineSlow, None));
        assert_eq!(verdict.set, ["gate.settle=3500ms", "gate.timeout=8s"]);
        assert!(verdict.message.contains(why), "{}", verdict.message);
    }
    let hopeless = verdict(&repeated(None), "PeersNotReached:it timed out", heeding);
    assert_eq!(hopeless.kind, Kind::EngineTooSlow);
    assert!(hopeless.message.contains("it timed out"));
}

#[test]
fn without_a_service_the_annotation_is_advised_but_not_proven() {
    let findings = Findings {
        rows: rows(None, Some(0), Some(2000)),
        events: Some(Vec::new()),
        service_error: Some("services is forbidden".into()),
    };
    let verdict = on_first_packets(&findings, &settings(heeding));
    assert_eq!(
        (verdict.kind, verdict.annotation),
        (Kind::EngineSlow, Some(AWAIT_PEERS))
    );
    assert!(verdict.message.ends_with("services is forbidden."));
    assert!(verdict.set.is_empty() && !verdict.message.contains("--set"));
}

#[test]
fn the_engine_is_not_blamed_for_what_the_daemon_did() {
    let failed = rows(None, Some(100), Some(100));
    assert_eq!(judge(&failed, "PodIPLate", |_| {}).0, Kind::DaemonLate);
    assert_eq!(judge(&failed, "GateTimedOut", |_| {}).0, Kind::GateMissed);
    for (publish, advice) in [("none", "publish={auto}"), ("aws", "publish={status,aws}")] {
        let verdict = judge(&failed, "", |it| it.publish = vec![publish.into()]);
        assert_eq!(verdict, (Kind::NotPublished, advice.into()));
    }
}

#[test]
fn the_gate_is_advised_for_a_late_daemon_only_if_waiting_helps() {
    let failed = rows(None, Some(100), Some(100));
    for (cause, advice) in [
        ("own write limit", "gate.enabled=true gate.settle=700ms"),
        ("the apiserver refused the write", ""),
        ("somebody else had written another IP to the status", ""),
    ] {
        let verdict = judge(&failed, &format!("PodIPLate: {cause}"), |_| {});
        assert_eq!(verdict, (Kind::DaemonLate, advice.into()));
    }
}

#[test]
fn a_gate_that_timed_out_on_the_wrong_engine_is_told_the_right_one() {
    let failed = rows(None, Some(100), Some(100));
    for (event, awaited, advice) in [
        ("GateTimedOut", "calico", "gate.engine=kube-router"),
        ("GateTimedOut", "kube-router", ""),
        ("PodNotGated", "calico", ""),
    ] {
        let verdict = judge(&failed, event, |it| {
            it.found_engine = Some("kube-router".into());
            it.awaited_engine = Some(awaited.into());
        });
        assert_eq!(verdict, (Kind::GateMissed, advice.into()));
    }
}

#[test]
fn calicos_annotation_stands_in_for_the_status_only_under_calico() {
    for (engine, kind) in [
        ("calico", Kind::EngineSlow),
        ("kube-router", Kind::NotPublished),
    ] {
        let verdict = judge(&rows(None, Some(100), Some(0)), "", |it| {
            it.publish = vec!["calico".into()];
            it.found_engine = Some(engine.into());
        });
        assert_eq!(verdict.0, kind);
    }
}

#[test]
fn without_events_the_daemon_is_not_cleared() {
    let doubts = |lag, events| {
        let findings = Findings {
            rows: rows(None, lag, lag),
            events,
            service_error: None,
        };
        let verdict = on_first_packets(&findings, &Settings::default());
        verdict.message.contains("unknown whether the daemon")
    };
    for lag in [Some(100), None] {
        assert!(doubts(lag, None) && !doubts(lag, Some(Vec::new())));
    }
}
