//! When the record gets a line, and what that tells.

use observer_core::*;

use crate::{
    gate::{gated, strict},
    story::*,
};

impl Story {
    /// The lines since this was last asked, like `end web 10.0.0.7 timed-out late`.
    fn recorded(&mut self) -> Vec<String> {
        let describe = |effect: &Effect| {
            let Effect::Journal(Entry {
                note: Note::Recorded { event, .. },
                ..
            }) = effect
            else {
                return None;
            };
            let (start, lifetime) = match event {
                RecordEvent::Watching { .. } => return Some("watching".into()),
                RecordEvent::Stopping => return Some("stopping".into()),
                RecordEvent::Sandbox(line) => &**line,
            };
            let event = lifetime.end.map_or("start", |_| "end");
            let gate = start.gate_outcome.as_ref().map_or("-", |it| it.name());
            let verdict = start.verdict.map_or("-", |it| it.name());
            let (sandbox, ips) = (&start.sandbox, lifetime.ips);
            Some(format!("{event} {sandbox} {ips} {gate} {verdict}"))
        };
        std::iter::from_fn(|| self.take(describe)).collect()
    }

    fn without_earlier_lines(mut self) -> Self {
        assert_eq!(self.recorded(), ["watching"]);
        self
    }
}

fn is_line(effect: &Effect) -> bool {
    matches!(effect, Effect::Journal(it) if matches!(it.note, Note::Recorded { .. }))
}

#[test]
fn the_usual_sandbox_gets_a_line_at_its_verdict_and_one_at_its_end() {
    let mut story = Story::watching(|_| {}).without_earlier_lines();
    story.open("web", X);
    story.wait(5);
    story.apply();
    assert_eq!(story.finish_start(), Verdict::Early);
    assert_eq!(story.recorded(), ["start web 10.0.0.7 - early"]);
    story.wait(60_000);
    story.pod(&[status(X), phase("Running")]);
    story.del("web");
    story.step(Input::PodDeleted(pod_of("web").name));
    assert_eq!(story.recorded(), ["end web 10.0.0.7 - early"]);
}

#[test]
fn a_start_that_drags_on_gets_a_line_without_a_verdict_and_another_at_each_change_of_its_ips() {
    let mut story = Story::watching(|_| {}).without_earlier_lines();
    story.open("web", X);
    assert_eq!(story.sleep_until(is_line), 10_000);
    assert_eq!(story.recorded(), ["start web 10.0.0.7 - -"]);
    story.confirm("web", Y);
    assert_eq!(story.recorded(), ["start web 10.0.0.8 - -"]);
    story.wait(60_000);
    assert_eq!(story.recorded(), [""; 0]);
}

#[test]
fn a_missed_gate_is_recorded_in_the_step_that_lets_the_pod_go() {
    let mut story = gated(|_| {}).without_earlier_lines();
    story.open("web", X);
    story.call("web", X);
    story.sleep_until(|it| matches!(it, Effect::Answer(..)));
    assert_eq!(story.recorded(), ["start web 10.0.0.7 timed-out -"]);
}

#[test]
fn a_refused_sandbox_gets_one_line_which_names_the_address_that_was_taken_back() {
    let mut story = gated(strict).without_earlier_lines();
    story.open("web", X);
    story.call("web", X);
    story.wait(1001);
    story.events([address("web", AddressChange::Removed, X)]);
    story.del("web");
    assert_eq!(story.recorded(), ["end web 10.0.0.7 refused unknown"]);
}

#[test]
fn a_refusal_that_comes_after_the_sandboxs_end_is_recorded_too() {
    let mut story = gated(strict).without_earlier_lines();
    story.open("web", X);
    story.call("web", X);
    story.del("web");
    story.wait(1001);
    assert_eq!(
        story.recorded(),
        [
            "end web 10.0.0.7 - unknown",
            "end web 10.0.0.7 refused unknown"
        ]
    );
}

#[test]
fn a_sandbox_that_never_had_an_ip_gets_no_line() {
    let mut story = Story::new().without_earlier_lines();
    story.open("web", "");
    story.wait(60_000);
    story.del("web");
    assert_eq!(story.recorded(), [""; 0]);
}

#[test]
fn an_end_does_not_wait_for_the_verdict() {
    let mut story = Story::watching(|_| {}).without_earlier_lines();
    story.open("web", X);
    story.confirm("web", X);
    story.del("web");
    assert_eq!(story.recorded(), ["end web 10.0.0.7 - -"]);
    story.tell_container(FirstContainer::Absent);
    assert_eq!(story.recorded(), ["end web 10.0.0.7 - unknown"]);
}

#[test]
fn a_sandbox_that_was_given_up_for_lost_and_then_runs_is_recorded_as_running() {
    let mut story = Story::new().without_earlier_lines();
    story.open("web", X);
    story.wait(601_000);
    story.list();
    story.list();
    assert_eq!(
        story.recorded().last().unwrap(),
        "end web 10.0.0.7 - unknown"
    );
    story.confirm("web", X);
    assert_eq!(story.recorded(), ["start web 10.0.0.7 - unknown"]);
}

#[test]
fn a_new_daemon_says_that_it_watches_only_after_a_line_for_each_sandbox_that_it_found() {
    let mut story = Story::unlisted(|_| {});
    story.born.insert("web".into(), Time(-1));
    story.confirm("web", X);
    assert!(story.node.health().ready);
    assert_eq!(story.recorded(), [""; 0]);
    story.sleep_until(is_line);
    assert_eq!(story.recorded(), ["start web 10.0.0.7 - -", "watching"]);
}

#[test]
fn a_quiet_daemon_says_every_ten_minutes_that_it_still_watches() {
    let mut story = Story::new().without_earlier_lines();
    (0..61).for_each(|_| story.wait(30_000));
    assert_eq!(story.recorded(), ["watching"; 3]);
}

#[test]
fn a_daemon_that_stops_first_writes_what_was_waiting_for_a_verdict() {
    let mut story = gated(|_| {}).without_earlier_lines();
    story.arrive();
    story.step(Input::Stopping);
    assert_eq!(
        story.recorded(),
        ["start web 10.0.0.7 in-force -", "stopping"]
    );
}
