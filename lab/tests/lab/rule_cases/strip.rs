//! The rule that lets only the daemon set its annotations.

use anyhow::Result;
use lab::{Lab, Namespace, POD_IPS, Pod};
use serde_json::json;

use super::bench::{Bench, EARLY, NONE, OTHER, Status, claim};
use crate::kubelet_writes::{ip_fields, patch_as_kubelet};

pub const UNSCHEDULED: &str = "unscheduled";

/// Kubelet's writes carry no annotations, but its credentials allow them.
pub fn a_receipt_from_kubelet_is_stripped(bench: &Bench) -> Result<()> {
    let pod = bench.claimed(&Status::new().ips(EARLY), &claim("Claimed", EARLY, 0, 3))?;
    let patch = json!({
        "metadata": {"annotations": {POD_IPS: OTHER.join(",")}},
        "status": ip_fields(NONE),
    });
    let after = patch_as_kubelet(bench.lab, &pod, &patch)?;
    assert_eq!(after.annotated_ips(), NONE);
    assert_eq!(after.ips(), EARLY);
    Ok(())
}

pub fn only_the_named_account_may_set_a_receipt(lab: &Lab, pods: &Namespace) -> Result<()> {
    for (account, is_daemon) in [
        ("kube-system:agent", true),
        ("kube-system:podip-observer", false),
        ("kube-system:team-podip-observer", false),
        ("kube-system:team-agent", false),
        ("net:agent", false),
    ] {
        let stays = receipt_stays(lab, pods, account, "status")?;
        assert_eq!(stays, is_daemon, "{account}");
    }
    assert!(!receipt_stays(lab, pods, "kube-system:agent", "")?);
    Ok(())
}

pub fn our_own_name_may_set_a_receipt_from_any_namespace(
    lab: &Lab,
    pods: &Namespace,
) -> Result<()> {
    assert!(receipt_stays(lab, pods, "net:podip-observer", "status")?);
    assert!(!receipt_stays(lab, pods, "net:podip-observer", "")?);
    assert!(!receipt_stays(lab, pods, "kube-system:agent", "status")?);
    Ok(())
}

/// In a dry run as the service account `NAMESPACE:NAME`.
fn receipt_stays(lab: &Lab, pods: &Namespace, account: &str, subresource: &str) -> Result<bool> {
    let patch = json!({"metadata": {"annotations": {POD_IPS: OTHER[0]}}});
    let answer = lab.kubectl(&[
        "patch",
        &format!("pod/{UNSCHEDULED}"),
        &format!("--namespace={}", pods.name),
        &format!("--subresource={subresource}"),
        &format!("--patch={patch}"),
        &format!("--as=system:serviceaccount:{account}"),
        "--as-group=system:masters",
        "--dry-run=server",
        "--output=json",
    ])?;
    Ok(!Pod(serde_json::from_str(&answer)?).receipt().is_empty())
}
