//! What `cleanup` takes from a pod.

use observer_core::*;

use crate::story::*;

#[test]
fn only_ips_that_kubelet_does_not_stand_behind_leave_the_status() {
    for (news, is_cleared) in [
        (status(X), true),
        (status(Y), false),
        (pod_json(&[status(X), kubelet_has_sandbox(true)]), false),
        (pod_json(&[status(X), phase("Failed")]), false),
        (pod_json(&[status(X), host_network()]), false),
    ] {
        let write = cleanup(&parsed(&[claim("web", X), news])).unwrap();
        assert_eq!(write.status.is_some(), is_cleared);
        assert_eq!(write.claim, Some(ClaimChange::Remove));
    }
    assert_eq!(cleanup(&parsed(&[status(X)])), None);
}

#[test]
fn a_key_with_a_prefix_length_is_calicos_own() {
    let pod = parsed(&[
        receipt("a/b", "10.0.0.7/32"),
        annotation("cni.projectcalico.org/podIP", "10.0.0.7/32"),
    ]);
    assert!(
        cleanup(&pod)
            .unwrap()
            .annotations
            .keys()
            .eq(&[Key::PodIps, Key::SandboxId])
    );

    let pod = parsed(&[
        receipt("web", X),
        annotation("cni.projectcalico.org/podIP", "10.0.0.7/32"),
        annotation("vpc.amazonaws.com/pod-ips", X),
    ]);
    let removed = [Key::PodIps, Key::SandboxId, Key::AwsPodIps];
    assert!(cleanup(&pod).unwrap().annotations.keys().eq(&removed));
}
