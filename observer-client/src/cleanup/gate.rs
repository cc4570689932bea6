//! `cleanup --only-gate`: the explicit word that takes the gate out of the CNI chain.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Cleanup;
use crate::{args::Format, output};

#[derive(Serialize)]
struct Line {
    node: String,
    files: Vec<PathBuf>,
    error: Option<String>,
}

pub async fn gate_of_all_nodes(args: &Cleanup) -> Result<bool> {
    ensure!(
        args.all_nodes,
        "this machine is no node; pass --all-nodes, or run podip-observer on the node"
    );
    let lines = match ask_daemons(args).await {
        Err(error) if args.best_effort => {
            output::remark(format_args!("warning: {error:#}"));
            Vec::new()
        }
        lines => lines?,
    };
    if args.print.output == Format::Json {
        output::json(&lines)?;
    } else {
        let row = |line: &Line| {
            let outcome = match &line.error {
                Some(error) => format!("not reached, so the gate stays: {error}"),
                None => describe_gate_files(&line.files, args.dry_run),
            };
            output::cells(&[&line.node, &outcome])
        };
        output::table(&["NODE", "GATE"], lines.iter().map(row))?;
    }
    Ok(args.best_effort || lines.iter().all(|line| line.error.is_none()))
}

async fn ask_daemons(args: &Cleanup) -> Result<Vec<Line>> {
    let cluster = args.connect().await?;
    let mut command = vec!["cleanup", "--only-gate"];
    command.extend(args.dry_run.then_some("--dry-run"));
    let daemons = cluster.daemons(None).await?;
    let answers = cluster
        .ask_all(daemons, &command, |files: Vec<PathBuf>| files)
        .await;
    let mut lines = Vec::from_iter(answers.into_iter().map(|(node, answer)| Line {
        node,
        error: answer.as_ref().err().cloned(),
        files: answer.map(|(files, _)| files).unwrap_or_default(),
    }));
    lines.sort_by(|one, other| one.node.cmp(&other.node));
    Ok(lines)
}

pub fn describe_gate_files(files: &[PathBuf], dry_run: bool) -> String {
    let files = Vec::from_iter(files.iter().map(|it| it.to_string_lossy())).join(", ");
    match (files.is_empty(), dry_run) {
        (true, _) => "the gate is not in the CNI chain".into(),
        (false, true) => format!("would take the gate out of {files}"),
        (false, false) => format!("took the gate out of {files}"),
    }
}
