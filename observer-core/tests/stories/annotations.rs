//! Which pods are annotated, and what serves as the receipt of the others.

use observer_core::*;
use serde_json::{Value, json};

use crate::{gate::gated, story::*};

fn reported_by_kubelet(ips: &str) -> Value {
    let has_sandbox = kubelet_has_sandbox(true);
    pod_json(&[status(ips), phase("Running"), started(), has_sandbox])
}

fn closed_claim(sandbox: &str, ips: &str) -> String {
    format!("Claimed: sandbox={sandbox} ips={ips} replaced= progress=0 keeps=0")
}

#[test]
fn only_the_targets_that_need_annotations_get_them() {
    let own = format!(" PodIps={BOTH} SandboxId=web");
    let calico = format!("{own} CalicoPodIp={X} CalicoPodIps={BOTH}");
    for (targets, has_calico, annotations) in [
        ("auto", false, ""),
        ("status", true, ""),
        ("auto,annotation", false, &own),
        ("auto", true, &calico),
        ("status,calico", false, &calico),
        ("auto,aws", false, &format!("{own} AwsPodIps={BOTH}")),
    ] {
        let mut story = Story::publishing(targets);
        story.step(Input::Installed(Installed { calico: has_calico }));
        story.pod(&[]);
        story.open("web", BOTH);
        assert_eq!(story.apply(), published("web", BOTH) + annotations);
        assert_eq!(story.write(), None);
    }
}

#[test]
fn true_annotations_stay_until_their_sandbox_ends() {
    for claim in [json!({}), claim("web1", X)] {
        for is_replaced in [false, true] {
            let mut story = Story::new();
            story.confirm("web1", X);
            story.pod(&[reported_by_kubelet(X), receipt("web1", X), claim.clone()]);
            story.list();
            assert_eq!(story.write(), None);

            story.del("web1");
            match is_replaced {
                true => story.confirm("web2", Y),
                false => story.wait(31_000),
            }
            story.list();
            assert!(story.apply().ends_with("PodIps=- SandboxId=-"));
            assert_eq!(story.write(), None);
        }
    }
}

#[test]
fn a_copys_annotations_go_with_the_write_that_publishes_it() {
    let mut story = Story::new();
    story.pod(&[receipt("original", OTHERS)]);
    story.open("web", BOTH);
    let removal = " PodIps=- SandboxId=-";
    assert_eq!(story.apply(), published("web", BOTH) + removal);
}

#[test]
fn where_kubelet_was_first_a_closed_claim_replaces_an_earlier_sandboxs() {
    let mut story = Story::new();
    story.confirm("web2", Y);
    story.pod(&[reported_by_kubelet(Y), claim("web1", X)]);
    assert_eq!(story.apply_claim(), closed_claim("web2", Y));
    story.list();
    assert_eq!(story.write(), None);
    assert_eq!(story.count(|it| *it == Note::Withdrawn), 0);
}

#[test]
fn an_ungated_pod_gets_a_closed_claim_which_no_later_daemon_renews() {
    let mut story = gated(|_| {});
    story.pod(&[reported_by_kubelet(X)]);
    story.confirm("web", X);
    assert_eq!(story.apply_claim(), closed_claim("web", X));

    let mut story = gated(|_| {});
    story.pod(&[reported_by_kubelet(X), claim_with_keeps("web", X, 0)]);
    story.confirm("web", X);
    story.list();
    assert_eq!(story.write(), None);
}

#[test]
fn a_claim_that_somebody_removes_is_put_back_until_kubelet_has_reported_the_ips() {
    let mut story = Story::new();
    story.pod(&[]);
    story.open("web", BOTH);
    let claim = story.apply_claim();
    story.pod(&[status(BOTH)]);
    assert_eq!(story.apply_claim(), claim);
    story.confirm("web", BOTH);
    story.pod(&[reported_by_kubelet(BOTH)]);
    assert_eq!(story.write(), None);
}

#[test]
fn removing_the_claim_of_an_erased_ip_counts_as_taking_it_back() {
    let mut story = Story::new();
    story.open("web", X);
    story.del("web");
    story.pod(&[claim("web", X)]);
    story.list();
    story.list();
    assert_eq!(story.apply(), "");
    assert_eq!(story.count(|it| *it == Note::Retracted), 1);
}
