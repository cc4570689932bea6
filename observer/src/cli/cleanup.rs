//! `cleanup` on a node, which also takes the gate out of this machine's CNI chain.

use std::{os::unix::net::UnixStream, sync::Arc};

use anyhow::Result;
use observer_client::cleanup::{self, LocalDaemon, describe_gate_files};

use super::{
    args::{Cleanup, Format, NodePaths},
    output,
};
use crate::{
    feed::DEFAULT_SOCKET,
    gate,
    host::{CniDirs, Host},
};

pub async fn run(Cleanup { args, node, gate }: Cleanup) -> Result<bool> {
    if args.only_gate && args.all_nodes {
        return cleanup::gate_of_all_nodes(&args).await;
    }
    if !args.only_gate {
        // Fail now if no node is named, before anything has been changed.
        args.node()?;
    }
    let host = node.host(Some(&gate))?;
    let found = runtimes_cni_dirs(&node, &host).await;
    let dirs = found
        .as_ref()
        .map_or_else(|_| host.cni_dirs(None), Clone::clone);
    let leave_chain = || match args.dry_run {
        true => gate::files_with_entries(&dirs),
        false => gate::leave_chain(&dirs),
    };
    if args.only_gate {
        if let Err(error) = found {
            let conf = dirs.conf.display();
            output::remark(format_args!(
                "warning: looked only in {conf}, as the runtime cannot be asked: {error:#}"
            ));
        }
        let files = leave_chain()?;
        match args.print.output {
            Format::Json => output::json(&files)?,
            Format::Table => output::line(describe_gate_files(&files, args.dry_run))?,
        }
        return Ok(true);
    }
    // The gate stays if a running daemon still serves it.
    if gate::was_installed(&dirs) && !gate::is_served(&host, &gate.gate_socket) {
        let files = leave_chain()?;
        output::remark(describe_gate_files(&files, args.dry_run));
    }
    let local_daemon = match UnixStream::connect(DEFAULT_SOCKET) {
        Ok(_) => LocalDaemon::Running,
        Err(_) => LocalDaemon::Absent,
    };
    cleanup::pods(&args, local_daemon).await
}

async fn runtimes_cni_dirs(node: &NodePaths, host: &Arc<Host>) -> Result<CniDirs> {
    node.search(host)?.connect().await?.cni_dirs().await
}
