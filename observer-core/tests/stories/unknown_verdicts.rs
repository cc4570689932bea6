//! What keeps a start from being called early although its IP seems to have been published in time.

use std::time::Duration;

use observer_core::*;

use crate::story::*;

/// The pod `web` is published, and its container has been created and has started.
fn published_in_time(meanwhile: fn(&mut Story)) -> Story {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    story.apply();
    story.wait(10);
    let created_at = story.now;
    story.wait(10);
    story.execute();
    let started_at = story.now;
    meanwhile(&mut story);
    story.find_app(created_at, started_at);
    story
}

#[test]
fn a_new_list_may_hide_an_erasure() {
    let story = published_in_time(|story| {
        let pod = parsed(&[status(X), receipt("web", X), claim("web", X)]);
        story.step(Input::Pods(PodList::from_iter([pod])));
    });
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::Unwatched))
    );
}

#[test]
fn a_watch_that_only_lags_behind_the_write_hides_none() {
    let mut story = published_in_time(|story| story.pod_at(11, &[]));
    assert_eq!(
        story.sleep_until(|it| matches!(it, Effect::ReadVersion(_))),
        1500
    );
    story.tell_version("11");
    assert_eq!(story.start().verdict, Some(Verdict::Early));
}

#[test]
fn kubelets_own_report_spares_the_question_to_the_apiserver() {
    let story = published_in_time(|story| {
        story.pod(&[
            status(X),
            receipt("web", X),
            claim("web", X),
            kubelet_has_sandbox(true),
            started(),
        ]);
    });
    assert_eq!(story.start().verdict, Some(Verdict::Early));
}

/// The IP is published after the container's creation, and before the probe reports its program.
fn publish_while_the_container_starts(story: &mut Story) {
    story.confirm("web", X);
    let created_at = story.now;
    story.wait(10);
    story.apply();
    story.wait(10);
    story.execute();
    story.find_app(created_at, story.now);
}

#[test]
fn after_a_gap_the_program_that_the_probe_tells_of_may_not_be_the_first() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.step(Input::Kernel(Batch {
        has_gaps: true,
        ..Batch::default()
    }));
    story.execute();
    publish_while_the_container_starts(&mut story);
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::TooClose))
    );
}

/// The sandbox is confirmed at `t`. Its container is created at `t + 100 ms` and started at `t + 200 ms`.
/// The IP is published and the probe reports a program so many milliseconds after `t`.
fn race(published: u64, program: Option<u64>) -> Story {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.execute();
    story.confirm("web", X);
    let (created_at, started_at) = (story.now + ms(100), story.now + ms(200));
    for passed in 1..=400 {
        story.wait(1);
        if passed == published {
            story.apply();
        }
        if Some(passed) == program {
            story.execute();
        }
    }
    story.find_app(created_at, started_at);
    story
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn a_program_counts_as_the_app_only_between_the_runtimes_times() {
    let too_close = Verdict::Unknown(UnknownReason::TooClose);
    let late = Verdict::Late(Cause::ApiserverSlow);
    for (case, published, program, verdict) in [
        ("both witnesses agree", 120, Some(150), Verdict::Early),
        ("the program may be a helper", 170, Some(150), too_close),
        ("a second container", 250, Some(300), late),
        ("a second container, close", 170, Some(300), too_close),
        (
            "a helper before the container",
            70,
            Some(50),
            Verdict::Early,
        ),
        ("gVisor, early", 70, None, Verdict::Early),
        ("gVisor, close", 120, None, too_close),
        ("gVisor, late", 250, None, late),
    ] {
        assert_eq!(race(published, program).catch_up(), verdict, "{case}");
    }
}

#[test]
fn the_start_that_is_shown_is_the_programs_if_that_counts_and_else_the_runtimes() {
    let started_at = |program| race(10, program).start().app_started_at.unwrap();
    assert_eq!((started_at(None) - started_at(Some(150))).as_millis(), 50);
    assert_eq!(started_at(Some(300)), started_at(None));
}

#[test]
fn a_program_after_the_probes_fourth_may_not_be_the_apps_first() {
    for (helpers, verdict) in [
        (2, Verdict::Early),
        (3, Verdict::Unknown(UnknownReason::TooClose)),
    ] {
        let mut story = Story::watching(|_| {});
        story.open("web", X);
        (0..=helpers).for_each(|_| story.execute());
        publish_while_the_container_starts(&mut story);
        assert_eq!(story.catch_up(), verdict);
    }
}

#[test]
fn an_app_that_may_be_older_than_the_daemon_is_never_called_early() {
    for ahead in [ms(500), ms(600_000)] {
        let mut story = Story::unlisted(|_| {});
        story.step(Input::Apiserver(Ok(())));
        story.pod(&[]);
        story.born.insert("web".into(), story.now);
        story.confirm("web", X);
        story.apply();
        let created_at = story.now + ahead;
        story.find_app(created_at, created_at + ms(100));
        assert_eq!(story.catch_up(), Verdict::Unknown(UnknownReason::Clock));
    }
}

#[test]
fn a_clock_that_is_set_spoils_the_verdict_unless_the_sandbox_was_found_empty_afterwards() {
    for (is_found_empty, verdict) in [
        (false, Verdict::Unknown(UnknownReason::Clock)),
        (true, Verdict::Early),
    ] {
        let mut story = Story::watching(|_| {});
        story.open("web", X);
        story.confirm("web", X);
        story.apply();
        story.wait(1);
        let clock_set_at = Some(story.now);
        story.tell_container(match is_found_empty {
            true => FirstContainer::Absent,
            false => FirstContainer::Created,
        });
        story.tell_container(FirstContainer::Started(ContainerTimes {
            created_at: story.now + ms(100),
            started_at: story.now + ms(200),
            clock_set_at,
        }));
        assert_eq!(story.catch_up(), verdict);
    }
}

#[test]
fn a_pod_that_is_deleted_before_its_ip_is_published_is_not_called_late() {
    let mut story = Story::watching(|_| {});
    story.step(Input::PodDeleted(pod_of("web").name));
    story.open("web", X);
    story.confirm("web", X);
    story.find_app(story.now, story.now + ms(10));
    assert_eq!(
        story.catch_up(),
        Verdict::Unknown(UnknownReason::PodDeleted)
    );
}

#[test]
fn a_pod_that_is_force_deleted_during_its_set_up_gets_no_cure_and_no_event() {
    let moments: [fn(&mut Story); 2] = [|_| {}, |story| story.answer(Outcome::Gone)];
    for before_the_watch_shows_it in moments {
        let mut story = Story::watching(|_| {});
        story.open("web", X);
        before_the_watch_shows_it(&mut story);
        story.pod(&[deleting()]);
        story.step(Input::PodDeleted(pod_of("web").name));
        assert_eq!(
            story.finish_start(),
            Verdict::Unknown(UnknownReason::PodDeleted)
        );
        assert_eq!(
            (story.start().cures().count(), story.reasons()),
            (0, vec![])
        );
    }
}
