//! `cleanup` on a node, which also takes the gate out of this machine's CNI chain.

use std::os::unix::net::UnixStream;

use anyhow::Result;
use observer_client::cleanup::{self, describe_gate_files};

use super::{
    args::{Cleanup, Format},
    output,
};
use crate::{feed::DEFAULT_SOCKET, gate};

pub async fn run(Cleanup { args, gate }: Cleanup) -> Result<bool> {
    let paths = (&gate).into();
    if args.only_gate && args.all_nodes {
        return cleanup::gate_of_all_nodes(&args).await;
    }
    if args.only_gate {
        let files = gate::leave_chain(&paths, args.dry_run)?;
        match args.print.output {
            Format::Json => output::json(&files)?,
            Format::Table => output::line(describe_gate_files(&files, args.dry_run))?,
        }
        return Ok(true);
    }
    // A command line that names no node changes nothing.
    args.node()?;
    // A running daemon keeps its gate.
    if gate::was_installed(&paths) && !gate::is_served(&paths.socket) {
        let files = gate::leave_chain(&paths, args.dry_run)?;
        output::remark(describe_gate_files(&files, args.dry_run));
    }
    cleanup::pods(&args, UnixStream::connect(DEFAULT_SOCKET).is_ok()).await
}
