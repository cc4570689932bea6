//! `audit`: how many pods started before their IP was published, and whether a NetworkPolicy covers
//! them.

mod owners;
mod policies;
mod tally;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, stream};
use kube::api::ListParams;

use self::{
    owners::{Owner, top_owner},
    policies::{Labels, Policies, labels_of},
    tally::{Report, Tally},
};
use crate::{
    args::{Format, Kubectl, Print, Scope},
    cluster::{Cluster, core_path, text},
    explain::{self, Findings, Start},
    output,
};

pub const ABOUT: &str =
    "Count the pods that started before their IP was published, and those of them under a policy";
const AT_ONCE: usize = 16;

#[derive(Args)]
pub struct Audit {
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
}

impl From<Start> for Entry {
    fn from(start: Start) -> Self {
        Self {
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

/// What the apiserver knows about the late pods.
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
    let Findings { starts, complaints } = findings;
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
        let labels = background.labels.get(&start.uid);
        let labels = labels.or_else(|| owner?.pod_labels.as_ref());
        let policies = background
            .policies
            .as_ref()
            .filter(|_| start.verdict == "late");
        let is_under_policy = policies.and_then(|it| it.concern(&start.namespace, labels));
        let name = owner.map_or(&start.workload, |it| &it.name);
        for tally in [
            &mut total,
            workloads.entry((&start.namespace, name)).or_default(),
        ] {
            tally.add(&start.verdict, start.margin_ms, is_under_policy);
        }
    }
    total.finish();
    workloads.retain(|_, tally| tally.late > 0);
    for (&(namespace, workload), tally) in &mut workloads {
        tally.namespace.clone_from(namespace);
        tally.workload.clone_from(workload);
        tally.finish();
    }
    let mut workloads = Vec::from_iter(workloads.into_values());
    workloads.sort_by_key(|it| Reverse((it.late_under_policy > 0, it.lost_ms(), it.late)));

    // The audit can say "not needed" only if every node answered and every late pod was only
    // observed. Where the daemon publishes, the pods that need it are not late.
    let mut late = starts.iter().filter(|it| it.verdict == "late");
    let shows_need = complaints.is_empty() && late.all(|it| it.was_only_observed);
    let report = Report {
        conclusion: conclusion(&total, background.policies.as_ref(), shows_need),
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
        let late = || starts.iter().filter(|it| it.verdict == "late");
        let namespaces = BTreeSet::from_iter(late().map(|it| &it.namespace));
        // Jobs are looked up even if they were early, since they count in their CronJob's row.
        let workloads = starts.iter().filter(|it| {
            it.verdict == "late"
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
