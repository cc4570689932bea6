//! `verify`: what the first packets of new pods meet on this cluster, without and with the daemon.

mod args;
mod gaps;
mod install;
mod objects;
pub mod plan;
mod report;
mod routes;
mod rows;
mod trial;
mod verdict;
mod workspace;

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::{signal, sync::mpsc};

pub use self::args::Verify;
use self::{install::Install, workspace::Workspace};
use crate::{args::Format, cluster::Cluster, output};

pub const ABOUT: &str =
    "Try the first packets of new pods on this cluster; exits with 1 if they meet the wrong policy";

pub async fn run(args: &Verify) -> Result<bool> {
    ensure!(
        [args.singles, args.burst, args.hooks] != [0; 3],
        "with no --singles, --burst or --hooks there is nothing to try"
    );
    let cluster = Cluster::connect(&args.cluster).await?;
    let install = Install::find(&cluster, &args.nodes).await?;
    if install.nodes.len() == 1 {
        output::remark("With one node, nothing is tried across nodes");
    }

    let mut interrupts = interrupts()?;
    let namespace = args.namespace.as_deref().filter(|it| !it.is_empty());
    let mut workspace = Workspace::open(&cluster, namespace, &install.image).await?;
    let report = tokio::select! {
        report = trial::run(args, &install, &mut workspace) => report,
        _ = interrupts.recv() => Err(anyhow!("interrupted")),
    };
    output::remark("Cleaning up");
    let removed = tokio::select! {
        removed = workspace.remove() => removed,
        _ = interrupts.recv() => Err(anyhow!("interrupted")),
    };
    match (&report, args.print.output) {
        (Ok(report), Format::Json) => output::json(report)?,
        (Ok(report), Format::Table) => report.print()?,
        (Err(error), _) if removed.is_err() => output::remark(format_args!("error: {error:#}")),
        (Err(_), _) => {}
    }
    removed.with_context(|| {
        format!(
            "the trial may not be gone; run {}",
            workspace.removal_command()
        )
    })?;
    Ok(report?.verdict.has_passed())
}

/// Ctrl-C, and the other ways of asking a program to end. From now on they no longer end it.
fn interrupts() -> io::Result<mpsc::UnboundedReceiver<()>> {
    #[cfg(unix)]
    let signals = {
        use signal::unix::{SignalKind, signal};
        [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ]
        .map(signal)
    };
    #[cfg(windows)]
    let signals = [signal::windows::ctrl_c()];

    let (sender, receiver) = mpsc::unbounded_channel();
    for signal in signals {
        let (mut signal, sender) = (signal?, sender.clone());
        tokio::spawn(
            async move { while signal.recv().await.is_some() && sender.send(()).is_ok() {} },
        );
    }
    Ok(receiver)
}
