//! What the apiserver makes of a write of kubelet's. The oracle judges what comes of it.

use observer_core::admission::Rule;
use serde_json::json;

use super::{
    World,
    pod_object::{CLAIM, PodObject},
};
use crate::history::{Feature, Source};

impl World<'_> {
    /// `None` if the backstop denies it.
    pub(super) fn admit(&mut self, old: &PodObject, new: PodObject) -> Option<PodObject> {
        let has_keep_rule = self.history.has(Feature::KeepRule);
        let is_pinned = self.has_strict_gate() && old.condition(CLAIM)["reason"] == "Pinned";
        if !has_keep_rule && !is_pinned {
            return Some(new);
        }
        let kept = keep_early_ip(old, &new);
        if !is_pinned || kept == new {
            return Some(kept);
        }
        // A webhook is never called for it, and a policy can fail.
        let is_missed = !has_keep_rule || self.dice(Source::Kubelet).bool();
        (!is_missed).then(|| without_spending(kept))
    }
}

/// The product's own rule, as the webhook runs it.
fn keep_early_ip(old: &PodObject, new: &PodObject) -> PodObject {
    let request = json!({
        "userInfo": {"groups": ["system:nodes"]},
        "oldObject": *old.0,
        "object": *new.0,
    });
    let request = serde_json::from_value(request).expect("it is an admission request");
    let patch = Rule::KeepEarlyIp.patch(&request);
    new.patched(&patch.into()).expect("the rule tests nothing")
}

/// As the policy keeps a pinned claim, which kubelet has put first.
fn without_spending(mut kept: PodObject) -> PodObject {
    let claim = &mut kept.edit()["status"]["conditions"][0];
    let message = claim["message"].as_str().expect("it is a claim");
    claim["message"] = message.replace("keeps=2", "keeps=3").into();
    claim["reason"] = "Pinned".into();
    kept
}
