//! `audit`: how many pods missed the gate or started before their IP was published, and whether a
//! NetworkPolicy covers them.

mod owners;
mod period;
mod policies;
mod tally;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::ListParams;

pub(crate) use self::owners::cron_job_by_name;
use self::{
    owners::{Owner, top_owner},
    period::{Period, parse_since},
    policies::{Labels, Policies, labels_of},
    tally::{Report, Tally},
};
use crate::{
    args::{Format, Kubectl, Print, Scope},
    cluster::{Cluster, core_path, text},
    explain::{self, Findings, Start},
    output,
};

pub const ABOUT: &str = "Count the pods that missed the gate or started before their IP was published, and those of them under a policy";
const AT_ONCE: usize = 16;

#[derive(Args)]
pub struct Audit {
    /// Count only the sandboxes that were created since then, like 24h or 2026-12-24T18:00:00Z
    #[arg(long, visible_alias = "since-time", value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    print: Print,
}

/// The part of a start that an audit needs. It is small, since a large cluster's daemons remember
/// half a million.
pub struct Entry {
    namespace: String,
    workload: String,
    uid: String,
    verdict: String,
    margin_ms: Option<f64>,
    was_only_observed: bool,
    created_at: Option<Timestamp>,
    /// The gate's outcome, if that is a miss.
    miss: Option<String>,
    /// As JSON, which takes a fraction of a map's memory.
    labels: Option<Box<str>>,
}

impl Entry {
    fn needs_policies(&self) -> bool {
        self.verdict == "late" || self.miss.is_some()
    }
}

impl From<Start> for Entry {
    fn from(start: Start) -> Self {
        Self {
            created_at: start.created_at.parse().ok(),
            miss: start.has_missed_gate().then_some(start.gate),
            labels: (start.labels).and_then(|it| Some(serde_json::to_string(&it).ok()?.into())),
            workload: match start.workload.is_empty() {
                true => format!("Pod/{}", start.name),
                false => start.workload,
            },
            namespace: start.namespace,
            uid: start.uid,
            verdict: start.verdict,
            margin_ms: start.margin_ms,
            was_only_observed: start.cause == "observe-only",
        }
    }
}

/// What the apiserver knows about the pods that were late or missed the gate.
#[derive(Default)]
struct Background {
    /// By namespace and workload.
    owners: BTreeMap<(String, String), Owner>,
    /// By UID.
    labels: BTreeMap<String, Labels>,
    policies: Option<Policies>,
}

/// Audits all nodes, through the apiserver.
pub async fn run(args: &Audit) -> Result<bool> {
    let cluster = Cluster::connect(&args.cluster).await?;
    let findings = explain::remembered(&cluster, args.scope.namespace(), Entry::from).await?;
    report(args, findings, Ok(cluster)).await
}

/// Audits the starts that this node's daemon has reported over its socket.
pub async fn run_on_node(args: &Audit, findings: Findings<Entry>) -> Result<bool> {
    report(args, findings, Cluster::connect(&args.cluster).await).await
}

/// Without a cluster, the report leaves out owners and policies.
async fn report(args: &Audit, findings: Findings<Entry>, cluster: Result<Cluster>) -> Result<bool> {
    let Findings {
        mut starts,
        complaints,
        complete_since,
    } = findings;
    starts.retain(|it| it.created_at.is_none() || it.created_at >= args.since);
    complaints.iter().for_each(output::remark);
    let mut background = Background::default();
    let read = match cluster {
        Ok(cluster) => background.read(&cluster, &starts).await,
        Err(error) => Err(error),
    };
    if let Err(error) = read {
        output::remark(format_args!("policies are left out: {error:#}"));
    }

    let (mut total, mut workloads) = (Tally::default(), BTreeMap::<_, Tally>::new());
    for start in &starts {
        let owner = (background.owners).get(&(start.namespace.clone(), start.workload.clone()));
        let kept = (start.labels.as_deref()).and_then(|it| serde_json::from_str(it).ok());
        let labels = (kept.as_ref())
            .or_else(|| background.labels.get(&start.uid))
            .or_else(|| owner?.pod_labels.as_ref());
        let policies = background
            .policies
            .as_ref()
            .filter(|_| start.needs_policies());
        let is_under_policy = policies.and_then(|it| it.concern(&start.namespace, labels));
        let name = owner.map_or(&start.workload, |it| &it.name);
        for tally in [
            &mut total,
            workloads.entry((&start.namespace, name)).or_default(),
        ] {
            tally.add(start, is_under_policy);
        }
    }
    total.finish();
    workloads.retain(|_, tally| tally.late > 0 || tally.missed_gate > 0);
    for (&(namespace, workload), tally) in &mut workloads {
        tally.namespace.clone_from(namespace);
        tally.workload.clone_from(workload);
        tally.finish();
    }
    let mut workloads = Vec::from_iter(workloads.into_values());
    workloads.sort_by_key(|it| {
        let missed = (it.missed_under_policy, it.missed_gate);
        Reverse((missed, it.late_under_policy > 0, it.lost_ms(), it.late))
    });

    // The audit can say "not needed" only if every node answered and every late pod was only
    // observed. Where the daemon publishes, the pods that need it are not late.
    let mut late = starts.iter().filter(|it| it.verdict == "late");
    let shows_need = complaints.is_empty() && late.all(|it| it.was_only_observed);
    let report = Report {
        conclusion: conclusion(&total, background.policies.as_ref(), shows_need),
        period: Period::new(args.since, complete_since),
        total,
        workloads,
    };
    match args.print.output {
        Format::Json => output::json(&report)?,
        Format::Table => report.print()?,
    }
    Ok(complaints.is_empty())
}

impl Background {
    async fn read(&mut self, cluster: &Cluster, starts: &[Entry]) -> Result<()> {
        let policies = match Policies::read(cluster).await {
            Err(error) if error.code().is_none() => return Err(error.into()),
            policies => policies,
        };
        let of_concern = starts.iter().filter(|it| it.needs_policies());
        let namespaces = BTreeSet::from_iter(of_concern.map(|it| &it.namespace));
        // Jobs are looked up even if they were early, since they count in their CronJob's row.
        let workloads = starts.iter().filter(|it| {
            it.needs_policies()
                || (it.workload.starts_with("Job/") && namespaces.contains(&it.namespace))
        });
        let workloads = workloads.map(|it| (it.namespace.clone(), it.workload.clone()));
        let with_owner = async |(namespace, workload): (String, String)| {
            let owner = top_owner(cluster, &namespace, &workload).await;
            ((namespace, workload), owner)
        };
        let owners = stream::iter(BTreeSet::from_iter(workloads)).map(with_owner);
        self.owners = owners.buffer_unordered(AT_ONCE).collect().await;

        let policies = policies?;
        for namespace in namespaces.into_iter().filter(|_| !policies.is_empty()) {
            let path = core_path(Some(namespace), "pods");
            for pod in cluster.list_metadata(&path, ListParams::default()).await? {
                let uid = text(&pod["metadata"]["uid"]).to_owned();
                self.labels.insert(uid, labels_of(&pod));
            }
        }
        self.policies = Some(policies);
        Ok(())
    }
}

fn conclusion(total: &Tally, policies: Option<&Policies>, shows_need: bool) -> String {
    let Some(policies) = policies else {
        return "Whether that matters to a network policy is not known.".into();
    };
    let needless = match &policies.unread_groups[..] {
        [] => "You do not need it for policy.".into(),
        groups => format!(
            "Policies of {} were not read, and may need it.",
            groups.join(" and ")
        ),
    };
    match (total.late, total.late_under_policy, total.late_unclear) {
        _ if policies.is_empty() => format!("This cluster has no NetworkPolicy. {needless}"),
        _ if total.missed_gate > 0 => conclusion_on_misses(total),
        (0, ..) if total.early == 0 => "There is no start to judge by yet.".into(),
        (0, ..) if total.unknown > 0 => "No pod that could be judged was late.".into(),
        (0, ..) => "No pod was late.".into(),
        (_, 0, 0) if shows_need => {
            format!("No NetworkPolicy selects or names a late pod. {needless}")
        }
        (_, 0, 0) => "No NetworkPolicy selects or names a late pod.".into(),
        (_, 0, unclear) => format!(
            "A NetworkPolicy may concern {unclear} of the late pods, which are gone with their labels."
        ),
        (_, count, _) => format!(
            "A NetworkPolicy selects or names {count} of the late pods. verify shows what their first packets meet."
        ),
    }
}

fn conclusion_on_misses(total: &Tally) -> String {
    match (total.missed_under_policy, total.missed_unclear) {
        (0, 0) => "Pods missed the gate, but no NetworkPolicy selects or names one of them.".into(),
        (0, unclear) => format!(
            "A NetworkPolicy may concern {unclear} of the pods that missed the gate, which are gone with their labels."
        ),
        (count, _) => format!(
            "A NetworkPolicy selects or names {count} of the pods that missed the gate. explain says why each did."
        ),
    }
}
