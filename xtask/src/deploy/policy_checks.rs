//! Which permissions and policies the chart gives, by its values and by what the cluster serves.

use anyhow::Result;
use serde_json::{Value, json};
use tools::chart::{Objects, items, render, template};
use tools::run;

use super::expect::expect;

const GROUP: &str = "admissionregistration.k8s.io";
const KEEP: &str = "podip-observer-keep-early-ip";
const STRIP: &str = "podip-observer-strip-annotations";

pub fn check() -> Result<()> {
    permissions_follow_the_modes()?;
    mutating_policies_take_the_newest_version_that_is_served()?;
    mutating_policies_follow_the_values()?;
    the_webhook_runs_the_rules_where_no_policy_does()?;
    mutating_policies_have_no_variables()
}

fn permissions_follow_the_modes() -> Result<()> {
    let follow = json!({"followHostIP": true, "policies": {"mutatingAPIVersion": "v1"}});
    let read = |resource| json!([[resource], null, ["get", "list", "watch"]]);
    let write = json!([["pods/status"], null, ["patch"]]);
    let events = json!([["events"], null, ["create"]]);
    let untaint = json!([["nodes"], null, ["get", "list", "watch", "patch"]]);
    for (values, wanted) in [
        (json!({"publish": ["none"]}), json!([read("pods")])),
        (
            json!({"publish": ["aws"], "events": false}),
            json!([read("pods"), write]),
        ),
        (json!({}), json!([read("pods"), write, events])),
        (follow, json!([read("pods"), write, events, read("nodes")])),
        (
            json!({"startupTaint": "a/b"}),
            json!([read("pods"), write, events, untaint]),
        ),
    ] {
        let objects = render(&values)?;
        let rules = items(&objects.get("ClusterRole")?["rules"]);
        let rules =
            rules.map(|rule| json!([rule["resources"], rule["resourceNames"], rule["verbs"]]));
        expect(&format!("the role for {values}"), &rules.collect(), wanted)?;
    }
    Ok(())
}

fn mutating_policies_take_the_newest_version_that_is_served() -> Result<()> {
    for (served, named, wanted) in [
        (&["v1alpha1"][..], "auto", "v1alpha1"),
        (&["v1beta1", "v1alpha1"], "auto", "v1beta1"),
        (&["v1beta1", "v1"], "auto", "v1"),
        (&["v1beta1", "v1"], "v1beta1", "v1beta1"),
        (&[], "v1", "v1"),
    ] {
        let values = json!({"policies": {"mutatingAPIVersion": named}});
        expect_policies(&values, served, wanted, &[KEEP, STRIP])?;
    }
    expect_policies(&json!({}), &[], "", &[])
}

fn mutating_policies_follow_the_values() -> Result<()> {
    let policies =
        |keep, strip| json!({"policies": {"keepEarlyIP": keep, "stripAnnotations": strip}});
    for (values, wanted) in [
        (policies(false, false), &[][..]),
        (policies(true, false), &[KEEP]),
        (policies(false, true), &[STRIP]),
        (json!({"publish": ["status", "annotation"]}), &[KEEP, STRIP]),
        (json!({"publish": ["calico"]}), &[STRIP]),
        (json!({"publish": ["none"]}), &[]),
    ] {
        expect_policies(&values, &["v1"], "v1", wanted)?;
    }
    Ok(())
}

fn the_webhook_runs_the_rules_where_no_policy_does() -> Result<()> {
    // The keep rule has a second entry, for large pods.
    let (keep, strip) = ("/keep-early-ip", "/strip-annotations");
    let version = |version| json!({"policies": {"mutatingAPIVersion": version}});
    for (values, paths) in [
        (json!({}), &[keep, keep, strip][..]),
        (
            json!({"followHostIP": true}),
            &["/follow-host-ip", keep, keep, strip],
        ),
        (json!({"publish": ["calico"]}), &[strip]),
        (json!({"publish": ["none"]}), &[]),
        (version("none"), &[keep, keep, strip]),
        (version("v1"), &[]),
    ] {
        let objects = render(&values)?;
        let registration = objects.get("MutatingWebhookConfiguration");
        let webhooks = items(registration.map_or(&Value::Null, |it| &it["webhooks"]));
        let found = webhooks.map(|it| it["clientConfig"]["service"]["path"].clone());
        expect(
            &format!("the webhooks for {values}"),
            &found.collect(),
            paths,
        )?;
        let has_pods = objects.get("Deployment").is_ok();
        expect(
            &format!("a Deployment for {values}"),
            &has_pods.into(),
            !paths.is_empty(),
        )?;
    }
    expect_policies(&version("none"), &["v1"], "", &[])
}

/// A freshly started 1.33 apiserver refuses the first one that has both these and match conditions.
fn mutating_policies_have_no_variables() -> Result<()> {
    let all = json!({"followHostIP": true, "policies": {"mutatingAPIVersion": "v1alpha1"}});
    let objects = render(&all)?.0;
    let mut policies = objects
        .iter()
        .filter(|it| it["kind"] == "MutatingAdmissionPolicy");
    policies.try_for_each(|policy| {
        let what = format!("the variables of {}", policy["metadata"]["name"]);
        expect(&what, &policy["spec"]["variables"], Value::Null)
    })
}

fn expect_policies(values: &Value, served: &[&str], version: &str, names: &[&str]) -> Result<()> {
    let flag = |version| format!("--api-versions={GROUP}/{version}/MutatingAdmissionPolicy");
    let objects = Objects::parse(&run(template(values)?.args(served.iter().map(flag)))?)?;
    for kind in ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"] {
        let found = objects.0.iter().filter(|object| object["kind"] == kind);
        let found = found.map(|object| json!([object["apiVersion"], object["metadata"]["name"]]));
        let wanted = names
            .iter()
            .map(|name| json!([format!("{GROUP}/{version}"), name]));
        expect(
            &format!("each {kind} for {values} where {served:?} is served"),
            &found.collect(),
            wanted.collect::<Value>(),
        )?;
    }
    Ok(())
}
