//! `cleanup --only-gate --all-nodes`: asks every daemon to take the gate out of its CNI chain.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use observer_core::chain::emergency_step;
use serde::Serialize;

use super::args::Cleanup;
use crate::{args::Format, output};

#[derive(Serialize)]
struct Line {
    node: String,
    files: Vec<PathBuf>,
    error: Option<String>,
    /// What to do about a strict gate that stays, and so would go on refusing pods.
    #[serde(skip)]
    cure: Option<String>,
}

pub async fn gate_of_all_nodes(args: &Cleanup) -> Result<bool> {
    ensure!(
        args.all_nodes,
        "the plugin changes no file on this machine; pass --all-nodes, or run podip-observer on the node"
    );
    let lines = ask_daemons(args).await?;
    if args.print.output == Format::Json {
        output::json(&lines)?;
    } else {
        let row = |line: &Line| {
            let outcome = match &line.error {
                Some(error) => format!("failed, so any gate stays: {error}"),
                None => describe_gate_files(&line.files, args.dry_run),
            };
            output::cells(&[&line.node, &outcome])
        };
        output::table(&["NODE", "GATE"], lines.iter().map(row))?;
    }
    let mut refusing = (lines.iter()).filter_map(|it| Some((&it.node, it.cure.as_ref()?)));
    if let Some((node, cure)) = refusing.next() {
        let others = match refusing.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        output::remark(format_args!(
            "error: node {node}{others} would go on refusing pods. {cure}"
        ));
        return Ok(false);
    }
    Ok(args.best_effort || lines.iter().all(|line| line.error.is_none()))
}

async fn ask_daemons(args: &Cleanup) -> Result<Vec<Line>> {
    let cluster = args.connect().await?;
    let mut command = vec!["cleanup", "--only-gate"];
    command.extend(args.dry_run.then_some("--dry-run"));
    let daemons = match args.best_effort {
        true => cluster.daemons_if_any(None).await?,
        false => cluster.daemons(None).await?,
    };
    let strict = daemons.iter().filter(|it| it.has_strict_gate);
    let steps = BTreeMap::from_iter(
        strict.map(|it| (it.node.clone(), emergency_step(&it.namespace, &it.name))),
    );
    let answers = cluster
        .ask_all(daemons, &command, |files: Vec<PathBuf>| files)
        .await;
    let mut lines =
        Vec::from_iter(
            answers.into_iter().map(|(node, answer)| Line {
                cure: (answer.as_ref().err().zip(steps.get(&node)))
                    .map(|(error, step)| cure(error, step)),
                node,
                error: answer.as_ref().err().cloned(),
                files: answer.map(|(files, _)| files).unwrap_or_default(),
            }),
        );
    lines.sort_by(|one, other| one.node.cmp(&other.node));
    Ok(lines)
}

fn cure(error: &str, emergency_step: &str) -> String {
    // RBAC's denial names the resource, and says nothing about the daemon.
    match error.contains(r#"resource "pods/exec""#) {
        true => "Try again with the right to exec in the daemons' pods".into(),
        false => format!(
            "Turn the gate off without the daemons, and try again once pods start: {emergency_step}"
        ),
    }
}

pub fn describe_gate_files(files: &[PathBuf], dry_run: bool) -> String {
    let files = Vec::from_iter(files.iter().map(|it| it.to_string_lossy())).join(", ");
    match (files.is_empty(), dry_run) {
        (true, _) => "the gate is not in the CNI chain".into(),
        (false, true) => format!("would take the gate out of {files}"),
        (false, false) => format!("took the gate out of {files}"),
    }
}
