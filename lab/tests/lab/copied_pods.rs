//! Pods made from another pod's YAML, which carry its receipt and its Calico and AWS keys.

use anyhow::Result;
use lab::{Lab, Namespace, POD_IPS, Pod, PodSpec, Rules, SANDBOX_ID, wait_until};
use serde_json::{Value, json};

use crate::scene::Scene;

const CALICO_IP: &str = "cni.projectcalico.org/podIP";
const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";
const AWS: &str = "vpc.amazonaws.com/pod-ips";
const KEYS: [&str; 3] = [CALICO_IP, CALICO_IPS, AWS];

const OLD_V4: &str = "10.9.9.9";
const OLD: &str = "10.9.9.9,fd00:9::9";
/// As Calico's own plugin writes them.
const OLD_V4_AS_CIDR: &str = "10.9.9.9/32";
const OLD_AS_CIDRS: &str = "10.9.9.9/32,fd00:9::9/128";
const FOREIGN: &str = "10.8.8.8/32";

fn annotated(name: &str, annotations: &Value) -> PodSpec {
    PodSpec::new(name)
        .held()
        .merge(json!({"metadata": {"annotations": annotations}}))
}

fn copied(calico_ip: &str, calico_ips: &str) -> Value {
    json!({POD_IPS: OLD, SANDBOX_ID: "0ld", CALICO_IP: calico_ip, CALICO_IPS: calico_ips, AWS: OLD})
}

fn keys(pod: &Pod) -> [Option<&str>; 3] {
    KEYS.map(|key| pod.annotation(key))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_the_rules_the_daemon_replaces_the_keys_that_match_a_copied_receipt() -> Result<()> {
    copies_end_up_with_their_own_ips(&Scene::new("copies", &["--publish", "status,calico,aws"])?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_strip_rule_drops_a_copied_receipt_with_the_keys_that_match_it() -> Result<()> {
    let scene = Scene::new("stripped", &["--publish", "status,calico,aws"])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    copies_end_up_with_their_own_ips(&scene)?;

    // The old YAML is applied over a pod, and then Calico's plugin writes its key.
    let before = scene.get("copy")?;
    let patch = |annotations: Value| {
        let patch = json!({"metadata": {"annotations": annotations}});
        scene.lab.api().patch(&scene.path("pods/copy"), &patch)
    };
    assert_eq!(
        patch(copied(OLD_V4, OLD))?["metadata"]["annotations"],
        before["metadata"]["annotations"]
    );
    let by_calico = format!("{}/32", before.ips()[0]);
    let after = Pod(patch(json!({CALICO_IP: by_calico}))?);
    assert_eq!(after.annotation(CALICO_IP), Some(&*by_calico));
    Ok(())
}

/// Cases for both forms of the rule.
pub fn what_matches_a_copied_receipt_goes_with_it(lab: &Lab, pods: &Namespace) -> Result<()> {
    let admitted = |annotations: &Value| -> Result<Value> {
        let (path, pod) = (pods.path("pods?dryRun=All"), annotated("dry", annotations));
        Ok(lab.api().create(&path, &pod.0)?["metadata"]["annotations"].take())
    };
    wait_until("stripping to be enforced", || {
        Ok(admitted(&json!({POD_IPS: OLD}))?.is_null())
    })?;

    let unvouched = json!({CALICO_IP: OLD_V4, CALICO_IPS: OLD, AWS: OLD});
    let long = vec![OLD_V4; 9000].join(",");
    for (given, left) in [
        (copied(OLD_V4, OLD), Value::Null),
        (copied(OLD_V4_AS_CIDR, OLD_AS_CIDRS), Value::Null),
        (copied(FOREIGN, OLD), json!({CALICO_IP: FOREIGN})),
        (
            copied("10.9.9.9/24", ""),
            json!({CALICO_IP: "10.9.9.9/24", CALICO_IPS: ""}),
        ),
        (json!({POD_IPS: "", AWS: ""}), json!({AWS: ""})),
        (json!({POD_IPS: OLD_V4, AWS: OLD}), json!({AWS: OLD})),
        (json!({SANDBOX_ID: "0ld", AWS: OLD}), json!({AWS: OLD})),
        (unvouched.clone(), unvouched),
    ] {
        assert_eq!(admitted(&given)?, left, "of {given}");
    }
    // A policy that ran out of budget would be skipped.
    assert!(admitted(&json!({POD_IPS: long, AWS: long}))?[POD_IPS].is_null());
    Ok(())
}

fn copies_end_up_with_their_own_ips(scene: &Scene) -> Result<()> {
    let foreign = json!({POD_IPS: OLD, CALICO_IP: FOREIGN, CALICO_IPS: FOREIGN, AWS: OLD});
    scene.create(annotated("copy", &copied(OLD_V4, OLD)))?;
    scene.create(annotated("cidrs", &copied(OLD_V4_AS_CIDR, OLD_AS_CIDRS)))?;
    scene.create(annotated("foreign", &foreign))?;

    for name in ["copy", "cidrs", "foreign"] {
        let own = scene.own_view(name)?.ips;
        scene.wait_published(name, &own)?;
        let list = own.join(",");
        let wanted = match name {
            "foreign" => [FOREIGN, FOREIGN, &list],
            _ => [&own[0], &*list, &list],
        };
        assert_eq!(keys(&scene.get(name)?), wanted.map(Some), "{name}");
        let wrong = scene.first(name, |pod| pod.has_ip() && pod.ips() != own);
        assert!(wrong.is_none(), "{wrong:?}");
    }
    Ok(())
}
