//! What the journal says, which the metrics count and `explain` shows.

use std::time::Duration;

use observer_core::{AddressChange::*, *};
use serde_json::json;

use crate::{gate::gated, story::*};

impl Story {
    /// The messages that begin with one of these words.
    fn journal(&self, words: &[&str]) -> Vec<String> {
        let messages = self.effects.iter().filter_map(|it| match it {
            Effect::Journal(entry) => Some(entry.note.to_string()),
            _ => None,
        });
        let is_wanted = |message: &String| words.iter().any(|word| message.starts_with(word));
        messages.filter(is_wanted).collect()
    }
}

#[test]
fn a_publication_is_told_once_and_a_renewal_and_a_retraction_as_what_they_are() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    story.apply();
    story.pod(&[status(BOTH), claim_with_keeps("web", BOTH, 0)]);
    story.apply();
    story.del("web");
    story.list();
    story.apply();
    assert_eq!(
        story.journal(&["on the socket", "published", "renewed", "withdrew", "took"]),
        [
            "on the socket",
            "published [10.0.0.7,fd00::7]",
            "renewed the claim, as kubelet has yet to report the IPs",
            "took back the IPs of an ended sandbox",
        ]
    );
}

#[test]
fn kubelet_gets_the_credit_for_ips_that_it_wrote_first_unless_the_sandbox_predates_the_daemon() {
    for (was_opened, born_at, is_credited) in
        [(true, -1, true), (false, 1, true), (false, -1, false)]
    {
        let mut story = Story::with(|it| it.targets = Targets::default());
        story.pod(&[]);
        if was_opened {
            story.open("web", X);
        }
        story.born.insert("web".into(), Time(born_at));
        story.confirm("web", X);
        story.pod(&[]);
        assert_eq!(story.journal(&["kubelet"]), [""; 0]);
        story.pod(&[status(X)]);
        story.pod(&[status(X)]);
        assert_eq!(story.journal(&["kubelet"]).len(), usize::from(is_credited));
    }
}

#[test]
fn an_erasure_is_told_once_and_neither_a_strangers_ip_nor_a_pods_end_is_one() {
    for (news, erasures) in [(json!({}), 1), (status(Y), 0), (phase("Failed"), 0)] {
        let mut story = Story::new();
        story.pod(&[]);
        story.open("web", BOTH);
        story.apply();
        for _ in 0..2 {
            story.pod(&[receipt("web", BOTH), news.clone()]);
        }
        assert_eq!(story.journal(&["the IP was erased"]).len(), erasures);
    }
}

#[test]
fn a_calico_key_that_names_another_ip_is_told_of() {
    for (key, disagreements) in [(Y, 1), ("", 0)] {
        let mut story = Story::with(|it| it.targets = "status,calico".parse().unwrap());
        story.pod(&[annotation("cni.projectcalico.org/podIP", key)]);
        story.open("web", BOTH);
        story.apply();
        assert_eq!(story.journal(&["a Calico"]).len(), disagreements);
    }
}

#[test]
fn a_pod_cannot_fill_the_journal_with_addresses() {
    let mut story = Story::new();
    story.open("a", BOTH);
    story.confirm("a", BOTH);
    story.events([address("a", Added, X), address("a", Removed, Y)]);
    for _ in 0..3 {
        story.events([address("a", Added, "10.0.0.9")]);
        story.events([address("a", DadFailed, X6)]);
    }
    assert_eq!(
        story.journal(&["10.", "fd00"]),
        [
            "10.0.0.9 was seen only after the seal, so it counts only if the runtime reports it",
            "fd00::7 failed duplicate address detection",
        ]
    );
}

#[test]
fn a_hold_tells_its_conditions_and_each_one_that_it_comes_to() {
    let mut story = gated(|it| it.settle = Duration::from_millis(200));
    story.arrive();
    story.wait(1);
    let conditions = [Awaited::Write, Awaited::SoleOwner, Awaited::Settle].map(|it| it.to_string());
    assert_eq!(
        story.journal(&["the CNI chain asks", "the gate waits"]),
        [
            Note::Called(conditions.join(", ").into()),
            Note::Waiting(Awaited::Write),
            Note::Waiting(Awaited::Settle),
        ]
        .map(|it| it.to_string())
    );
}
