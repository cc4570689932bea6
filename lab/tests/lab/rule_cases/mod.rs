//! One table of cases for both forms of the admission rules, on a real apiserver and with kubelet's
//! credentials. No write may fail.

mod bench;
mod follow;
mod keep;
mod pinned;
mod strip;

use std::cell::Cell;

use anyhow::Result;
use lab::{Kubernetes, Lab, Options, PodSpec, Rules, Setting};
use serde_json::json;
use tools::chart::NAME;

use crate::copied_pods::what_matches_a_copied_receipt_goes_with_it;
use crate::installs::tests;
use crate::kubelet_writes::with_kubelet_frozen;
use bench::Bench;

tests! {
    the_webhook_gets_every_case_right: judge(Lab::shared()?, "none", Rules::in_webhook_for),
    the_policies_get_every_case_right: {
        let lab = Lab::start(Setting::Current.of(Options::default()))?;
        judge(&lab, "v1", |lab, account| Rules::as_policies(lab, "v1", account))
    },
    full_matrix_the_beta_policies_get_every_case_right: judge_policies(Kubernetes::V1_34, "v1beta1"),
    full_matrix_the_alpha_policies_get_every_case_right: judge_policies(Kubernetes::V1_33, "v1alpha1"),
}

fn judge_policies(kubernetes: Kubernetes, version: &str) -> Result<()> {
    let mut lab = Lab::start(Options {
        kubernetes,
        ..Options::default()
    })?;
    lab.serve_mutating_policies(&[version])?;
    judge(&lab, version, |lab, account| {
        Rules::as_policies(lab, version, account)
    })
}

fn judge<'a>(
    lab: &'a Lab,
    version: &str,
    apply: impl Fn(&'a Lab, &str) -> Result<Rules<'a>>,
) -> Result<()> {
    let pods = lab.namespace("cases")?;
    pods.create(PodSpec::new(strip::UNSCHEDULED).spec(json!({"schedulerName": "nobody"})))?;
    let rules = apply(lab, "agent")?;
    strip::only_the_named_account_may_set_a_receipt(lab, &pods)?;
    drop(rules);

    let rules = apply(lab, NAME)?;
    strip::our_own_name_may_set_a_receipt_from_any_namespace(lab, &pods)?;
    what_matches_a_copied_receipt_goes_with_it(lab, &pods)?;
    with_kubelet_frozen(lab, || {
        // It drops first, so kubelet never starts these pods.
        let bench = Bench {
            lab,
            pods,
            count: Cell::default(),
        };
        follow::host_network_pods_follow_their_node(&bench)?;
        keep::a_status_that_undoes_the_claim_loses(&bench)?;
        keep::any_other_status_wins(&bench)?;
        keep::a_claim_lapses_unless_kubelet_only_repeats_itself(&bench)?;
        keep::the_first_status_and_an_announcement_spend_no_keep(&bench)?;
        keep::annotations_go_with_the_last_keep(&bench)?;
        strip::a_receipt_from_kubelet_is_stripped(&bench)?;
        pinned::a_pinned_claim_lapses(&bench)?;

        drop(rules);
        let _rules = Rules::of_strict_gate(lab, version)?;
        pinned::a_pinned_ip_outlasts_any_number_of_writes(&bench, version != "none")?;
        pinned::the_backstop_denies_nothing_else(&bench)
    })?
}
