//! What keeps a start from being called early although its IP was published in time.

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
    let started_at = Some(story.now);
    meanwhile(&mut story);
    story.find_app(App {
        created_at,
        started_at,
    });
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

#[test]
fn after_a_gap_the_program_that_the_probe_tells_of_may_not_be_the_first() {
    let mut story = Story::watching(|_| {});
    story.open("web", X);
    story.step(Input::Kernel(Batch {
        has_gaps: true,
        ..Batch::default()
    }));
    story.execute();
    story.confirm("web", X);
    let created_at = story.now;
    story.wait(10);
    story.apply();
    story.wait(10);
    story.execute();
    let started_at = Some(story.now);
    story.find_app(App {
        created_at,
        started_at,
    });
    assert_eq!(
        story.start().verdict,
        Some(Verdict::Unknown(UnknownReason::TooClose))
    );
}
