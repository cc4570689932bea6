//! `explain`: what happened to a pod's sandboxes.

pub(crate) mod events;
mod findings;
mod pods;
mod start;
mod subject;
mod workload;

use anyhow::{Context, Result};
use clap::{Args, builder::BoolishValueParser};
use observer_core::PodName;

pub(crate) use self::pods::remembered;
use self::{findings::COMPLETE_SINCE, subject::Subject};
pub use self::{
    findings::Findings,
    start::{Start, Step},
};
use crate::{
    args::{Format, Kubectl, Print, Scope},
    cluster::Cluster,
    output,
};

pub const ABOUT: &str =
    "Tell whether a pod's IP was early, and why not; exits with 1 if the pod is unknown";

#[derive(Args)]
pub struct Explain {
    /// NAME, pod/NAME, NAMESPACE/NAME, an IP, or a workload like deploy/NAME or job/NAME
    #[arg(value_name = "POD", required_unless_present_any = ["all", "selector", "all_namespaces"])]
    pod: Vec<String>,
    /// Explain the pods that have these labels
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with_all = ["pod", "all"])]
    pub selector: Option<String>,
    /// Print a line for every sandbox that is remembered, instead of one pod's story
    #[arg(long, conflicts_with = "pod", value_parser = BoolishValueParser::new())]
    all: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pub cluster: Kubectl,
    #[command(flatten)]
    print: Print,
}

impl Explain {
    /// The one pod that is meant, unless it has to be searched for.
    fn named_pod(&self, subject: &Subject, default_namespace: &str) -> Option<PodName> {
        let Subject::Pod { namespace, name } = subject else {
            return None;
        };
        let default = (!self.scope.all_namespaces).then_some(default_namespace);
        let namespace = (namespace.as_deref())
            .or(self.scope.namespace())
            .or(default)?;
        Some(PodName::new(namespace, name))
    }
}

/// Asks the cluster's daemons, through the apiserver.
pub async fn run(args: &Explain) -> Result<bool> {
    let subject = Subject::parse(&args.pod).context("cannot tell which pod is meant")?;
    let cluster = Cluster::connect(&args.cluster).await?;
    let findings = match (&subject, &args.selector) {
        (Some(subject), _) => match args.named_pod(subject, cluster.default_namespace()) {
            Some(pod) => pods::named(&cluster, &pod).await?,
            None => {
                let found = pods::searched(&cluster, &args.scope, subject).await?;
                let ask = async |pod: &PodName| pods::named(&cluster, pod).await;
                or_namesake(found, subject, ask).await
            }
        },
        (None, Some(selector)) => pods::selected(&cluster, &args.scope, selector).await?,
        (None, None) => {
            let findings = remembered(&cluster, args.scope.namespace(), |it| it).await?;
            return print_table(findings, args.print);
        }
    };
    print_stories(findings, args.print)
}

/// Asks only this node's daemon. For an empty name, `ask` returns all starts without their steps;
/// an empty namespace means all namespaces.
pub async fn run_on_node(
    args: &Explain,
    ask: impl AsyncFn(&PodName) -> Result<Findings>,
) -> Result<bool> {
    let all_in = |namespace: Option<&str>| PodName::new(namespace.unwrap_or_default(), "");
    let Some(subject) = Subject::parse(&args.pod).context("cannot tell which pod is meant")? else {
        return print_table(ask(&all_in(args.scope.namespace())).await?, args.print);
    };
    if let Some(pod) = args.named_pod(&subject, "default") {
        return print_stories(ask(&pod).await?, args.print);
    }
    let mut findings = ask(&all_in(subject.namespace(&args.scope, "default"))).await?;
    for pod in findings.pods_with(|it| subject.fits(it), subject.absence()) {
        findings.add(ask(&pod).await?);
    }
    print_stories(or_namesake(findings, &subject, ask).await, args.print)
}

/// If there is no Job `x`, `jobs/x` may mean the pod `x` in the namespace `jobs`.
async fn or_namesake(
    findings: Findings,
    subject: &Subject,
    ask: impl AsyncFn(&PodName) -> Result<Findings>,
) -> Findings {
    match subject {
        Subject::Workload { namesake, .. } if findings.starts.is_empty() => {
            let found = ask(namesake).await.ok();
            found.filter(|it| !it.starts.is_empty()).unwrap_or(findings)
        }
        _ => findings,
    }
}

fn print_table(mut findings: Findings, print: Print) -> Result<bool> {
    (findings.starts).sort_by(|a, b| a.created_at.cmp(&b.created_at));
    findings.complaints.iter().for_each(output::remark);
    if let Some(time) = findings.complete_since {
        output::remark(format_args!("{COMPLETE_SINCE}{time:.6}"));
    }
    match print.output {
        Format::Json => output::json(&findings.starts)?,
        Format::Table => output::table(&Start::HEADING, findings.starts.iter().map(Start::row))?,
    }
    Ok(findings.complaints.is_empty())
}

fn print_stories(mut findings: Findings, print: Print) -> Result<bool> {
    (findings.starts).sort_by(|a, b| a.created_at.cmp(&b.created_at));
    findings.complaints.iter().for_each(output::remark);
    let Findings { starts, .. } = findings;
    if print.output == Format::Json {
        output::json(&starts)?;
    } else if !starts.is_empty() {
        output::line(Vec::from_iter(starts.iter().map(Start::story)).join("\n\n"))?;
    }
    Ok(!starts.is_empty())
}
