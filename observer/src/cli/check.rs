//! `check`: tries what `run` would do, and says what stands in its way. It binds nothing, so it
//! can run beside a daemon.

use std::{fmt::Display, io::ErrorKind, path::Path, sync::Arc};

use anyhow::{Context, Result};
use observer_core::{
    Detail, Engine, Inspected, Ips, Named, Pod, Protection, Trial, UNSEEN_NETNS_CURE,
    admission::Rule, chain::ChainEntry,
};
use serde::Serialize;

use super::{
    args::{Check, Format, HostNetwork, Run, Switch, WriteAfter},
    output,
};
use crate::{
    chain::write_after,
    cluster::{Api, Collection, Permission},
    gate::{
        self,
        engines::{EngineSearch, Monitor},
    },
    host::{Host, Subject},
    kernel::{self, Btf, Source, Unattached, capabilities},
    runtime::Runtime,
};

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Ok,
    /// The daemon runs, with less.
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    status: &'static str,
    detail: String,
    cure: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// An error's text has the form "what is wrong; what to do", and is split into detail and cure.
    fn add(&mut self, name: impl Display, grade: Grade, text: impl Display) {
        let text = text.to_string();
        let (detail, cure) = text
            .split_once("; ")
            .filter(|_| grade != Grade::Ok)
            .unwrap_or((&text, ""));
        let status = match grade {
            Grade::Ok => "ok",
            Grade::Warn => "warn",
            Grade::Fail => "fail",
        };
        self.0.push(Finding {
            name: name.to_string(),
            status,
            detail: detail.to_owned(),
            cure: cure.to_owned(),
        });
    }

    fn judge(
        &mut self,
        name: impl Display,
        otherwise: Grade,
        result: Result<impl Display, impl Display>,
    ) {
        match result {
            Ok(detail) => self.add(name, Grade::Ok, detail),
            Err(error) => self.add(name, otherwise, error),
        }
    }
}

pub async fn run(Check { print, run, .. }: Check) -> Result<bool> {
    let mut findings = Findings::default();
    findings.judge("node name", Grade::Fail, run.cluster.node_name());
    if let Err(error) = check_node(&run, &mut findings).await {
        findings.add("host root", Grade::Fail, format!("{error:#}"));
    }
    if let Err(error) = check_cluster(&run, &mut findings).await {
        findings.add("apiserver", Grade::Fail, error);
    }

    let Findings(findings) = findings;
    if print.output == Format::Json {
        output::json(&findings)?;
    } else {
        let rows = findings.iter().flat_map(|finding| {
            let cure = (!finding.cure.is_empty())
                .then(|| output::cells(&[" ", " ", &format!("-> {}", finding.cure)]));
            [output::cells(&[
                &finding.name,
                finding.status,
                &finding.detail,
            ])]
            .into_iter()
            .chain(cure)
        });
        output::table(&["CHECK", "RESULT", "DETAIL"], rows)?;
    }
    Ok(findings.iter().all(|finding| finding.status != "fail"))
}

async fn check_node(run: &Run, findings: &mut Findings) -> Result<()> {
    let host = &run.host()?;
    let root = (host.denial.as_ref()).map_or(Ok(host.findings.describe(Subject::HostRoot)), Err);
    findings.judge("host root", Grade::Warn, root);
    check_kernel(run, &run.kernel.options(host.clone()), findings);
    let runtime = check_runtime(run, host, findings).await;
    if let Err(error) = &runtime {
        findings.add("CRI socket", Grade::Fail, error);
    }
    let runtime = runtime.ok();
    if let Some(runtime) = &runtime
        && let Err(error) = check_chain(run, host, runtime, findings).await
    {
        findings.add("CNI configuration", Grade::Warn, error);
    }
    check_engine(run, host, findings);
    if let Err(error) = check_gate(run, runtime, findings).await {
        findings.add("gate", Grade::Fail, format!("{error:#}"));
    }
    Ok(())
}

fn check_kernel(run: &Run, options: &kernel::Options, findings: &mut Findings) {
    for (need, otherwise) in [
        (capabilities::NET_ADMIN, Grade::Fail),
        (capabilities::NET_BROADCAST, Grade::Warn),
        (capabilities::BPF, Grade::Warn),
        (capabilities::PERFMON, Grade::Warn),
        (capabilities::SYS_ADMIN, Grade::Warn),
    ] {
        findings.judge(
            format!("CAP_{}", need.name),
            otherwise,
            need.require().map(|()| format!("to {}", need.purpose)),
        );
    }
    let source = Source::attach(options);
    match Btf::find(&options.host, options.btf.as_deref()) {
        Err(error) => findings.add("BTF", Grade::Warn, error),
        Ok(btf) => {
            findings.add(
                "BTF",
                Grade::Ok,
                run.kernel
                    .btf
                    .as_deref()
                    .unwrap_or(Path::new(kernel::KERNEL_BTF))
                    .display(),
            );
            let none = Unattached::default();
            let unattached = source.as_ref().map_or(&none, |source| &source.unattached);
            for hook in kernel::describe_hooks(&btf, unattached) {
                let outcome = hook
                    .outcome
                    .map_err(|reason| format!("{reason}; nothing to do: {}", hook.fallback));
                findings.judge(format!("hook {}", hook.function), Grade::Warn, outcome);
            }
        }
    }
    match source {
        Err(error) => findings.add("tier", Grade::Fail, error),
        Ok(source) => {
            for (tier, reason) in &source.passed_over {
                findings.add(
                    tier.name(),
                    Grade::Warn,
                    format!("{reason}; nothing to do: the next tier is tried"),
                );
            }
            findings.judge(
                "CNI calls",
                Grade::Warn,
                source
                    .without_bpf
                    .as_ref()
                    .map_or(Ok("the exec probe attaches"), Err),
            );
            findings.add("tier", Grade::Ok, source.tier.name());
        }
    }
}

async fn check_runtime(run: &Run, host: &Arc<Host>, findings: &mut Findings) -> Result<Runtime> {
    let runtime = run.kernel.node.search(host)?.connect().await?;
    let listed = runtime
        .list(None)
        .await
        .map_err(|status| anyhow::anyhow!("{}; see the runtime's log", status.message()))?;
    findings.add(
        "CRI socket",
        Grade::Ok,
        format!(
            "{} at {}",
            runtime.description,
            host.findings.describe(Subject::CriSocket)
        ),
    );
    findings.judge(
        "CRI peer",
        Grade::Warn,
        runtime.pid.map(|pid| format!("PID {pid}")),
    );

    // The newest sandbox shows best whether this process can see netns mounts made after it
    // started.
    for line in listed.iter().rev().filter(|line| line.ready) {
        if let Ok(Inspected::Report(report)) = runtime
            .inspect(&line.sandbox, Detail::IpsAndNetnsPath)
            .await
            && let Some(path) = report.netns_path.filter(|_| !report.host_network)
        {
            let seen = match kernel::is_netns(host, &path) {
                Ok(true) => Ok(format!("{path} opens")),
                Err(error) if error.kind() != ErrorKind::PermissionDenied => {
                    Err(format!("cannot open {path}: {error}"))
                }
                _ => Err(format!("{path} is no netns here; {UNSEEN_NETNS_CURE}")),
            };
            findings.judge("netns directory", Grade::Fail, seen);
            return Ok(runtime);
        }
    }
    findings.add(
        "netns directory",
        Grade::Ok,
        "not tried: no sandbox has a netns path yet",
    );
    Ok(runtime)
}

async fn check_chain(
    run: &Run,
    host: &Host,
    runtime: &Runtime,
    findings: &mut Findings,
) -> Result<()> {
    let dirs = runtime.cni_dirs().await?;
    if run.write_after == WriteAfter::Auto {
        write_after::judge(host, &dirs, Some(runtime)).await;
    }
    for (name, subject) in [
        ("CNI configuration", Subject::CniConfDirectory),
        ("CNI plugins", Subject::CniBinDirectory),
        ("write after", Subject::WriteAfter),
    ] {
        findings.add(name, Grade::Ok, host.findings.describe(subject));
    }
    Ok(())
}

fn check_engine(run: &Run, host: &Arc<Host>, findings: &mut Findings) {
    let gate = run.gate_settings().ok().flatten();
    let search = EngineSearch::new(host.clone(), gate.as_ref());
    let found = || host.findings.describe(Subject::Engine);
    if let Some(engine) = gate.as_ref().and_then(|it| it.engine) {
        let at_work = Monitor::new(search, engine).check(Ips::default());
        findings.judge("gate engine", Grade::Fail, at_work.map(|()| found()));
    } else if search.run().is_some() {
        findings.add("engine", Grade::Ok, found());
    }
}

async fn check_gate(run: &Run, runtime: Option<Runtime>, findings: &mut Findings) -> Result<()> {
    let Some(settings) = run.gate_settings()? else {
        return Ok(());
    };
    let runtime = runtime.context("not tried, as the runtime does not answer")?;
    let entry = ChainEntry::new(&settings, run.gate.paths.gate_socket.clone());
    let joined = gate::plan(&entry, &runtime).await?;
    findings.add("gate", Grade::Ok, "it can join the chain");
    if let Some(problem) = joined.persistence_problem {
        let grade = if settings.requires_persistence {
            Grade::Fail
        } else {
            Grade::Warn
        };
        findings.add("gate persistence", grade, problem);
    }
    if let Some(problem) = joined.bypass_problem {
        findings.add("gate bypass", Grade::Warn, problem);
    }
    Ok(())
}

async fn check_cluster(run: &Run, findings: &mut Findings) -> Result<()> {
    if let Err(error) = run.ensure_may_follow() {
        findings.add("host network", Grade::Fail, error);
    }
    let Some(config) = run.cluster_config().await? else {
        findings.add("apiserver", Grade::Ok, "not used");
        return Ok(());
    };
    let url = config.cluster_url.clone();
    let api = Api::new(config)?;
    let follows = run.host_network == HostNetwork::Follow;
    let mut needed = Permission::to_follow("pods").to_vec();
    needed.extend(run.publish.writes().then_some(Permission::PATCH_STATUS));
    needed.extend(
        Permission::to_follow("nodes")
            .into_iter()
            .filter(|_| follows || run.startup_taint.is_some()),
    );
    needed.extend(run.startup_taint.as_ref().map(|_| Permission::PATCH_NODES));
    let gate = run.gate_settings().ok().flatten().unwrap_or_default();
    if gate.engine.is_some_and(Engine::needs_policies) {
        needed.push(Permission::LIST_POLICIES);
    }
    if gate.awaits_peers {
        needed.extend(Permission::TO_FIND_PEERS);
    }
    let mut answers = Vec::new();
    for permission in needed {
        answers.push((permission, api.allows(permission).await?));
    }
    findings.add("apiserver", Grade::Ok, url);
    if let Ok(name) = run.cluster.node_name()
        && let Some(mismatch) = api.node_name_mismatch(&name).await?
    {
        findings.add(
            "node",
            Grade::Fail,
            format!("the name {name} is wrong: {mismatch}; correct --node-name or NODE_NAME"),
        );
    }
    for (permission, is_allowed) in answers {
        let denied = "not allowed; add it to the daemon's ClusterRole, as the chart does for the values that need it";
        findings.judge(
            format!("RBAC {permission}"),
            Grade::Fail,
            is_allowed.then_some("allowed").ok_or(denied),
        );
    }

    if run.sends_events() {
        let permission = Permission::CREATE_EVENTS;
        let denied = "not allowed; upgrade the ClusterRole, or pass --events off";
        let allowed = api.allows(permission).await?.then_some("allowed");
        findings.judge(
            format!("RBAC {permission}"),
            Grade::Warn,
            allowed.ok_or(denied),
        );
    }

    if let Ok(node) = run.cluster.node_name() {
        try_protections(run, &api, &node, findings).await;
    }
    for (rule, is_wanted) in [
        (Rule::FollowHostIp, follows),
        (Rule::StripAnnotations, false),
    ] {
        let found = match api.has_rule(rule).await {
            Ok(true) => Ok("installed"),
            Ok(false) if is_wanted => Err("not installed; turn it on in the chart".to_owned()),
            Ok(false) => Ok("not installed (optional)"),
            Err(error) if error.code() == Some(403) => {
                Ok("not looked for: these credentials may not read policies")
            }
            Err(error) => Err(error.to_string()),
        };
        findings.judge(format!("policy {}", rule.name()), Grade::Warn, found);
    }
    Ok(())
}

/// Tests the admission policies with the same dry runs as the daemon.
async fn try_protections(run: &Run, api: &Api, node: &str, findings: &mut Findings) {
    let pods = Collection::pods(Some(node)).list::<Arc<Pod>>(api).await;
    let pod = (pods.as_ref().map_err(ToString::to_string)).and_then(|pods| {
        let none = "not tried, as this node has no pod; check again once it has";
        Pod::best_for_trial(pods.iter()).ok_or(none.to_owned())
    });
    let attempt = async |trial, passed: &'static str, failed: String| {
        let has_passed = api.try_protection(trial, &pod.clone()?.name).await;
        let has_passed = has_passed.map_err(|error| error.to_string())?;
        has_passed.then_some(passed).ok_or(failed)
    };
    if run.publish.writes() {
        let passed = "a dry run that relabels a pod is denied";
        let result = attempt(Trial::Confinement, passed, Trial::UNCONFINED.into()).await;
        let otherwise = match run.expect_confinement {
            Switch::On => Grade::Fail,
            Switch::Off => Grade::Warn,
        };
        findings.judge("policy confine", otherwise, result);
    }
    if run.publish.status {
        let passed = "the keep rule answers a dry run";
        let result = attempt(Trial::Keeping, passed, Protection::NoRule.to_string()).await;
        findings.judge("policy keep-early-ip", Grade::Warn, result);
    }
    let gate = run.gate_settings().ok().flatten();
    if run.publish.status && gate.is_some_and(|it| it.awaits_backstop) {
        let passed = "the backstop denies a dry run";
        let result = attempt(Trial::Backstop, passed, Trial::NO_BACKSTOP.into()).await;
        findings.judge("policy backstop", Grade::Fail, result);
    }
}
