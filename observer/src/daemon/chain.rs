//! Starts the tasks that follow the CNI configuration: the gate or its removal, and `--write-after
//! auto`.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use observer_core::{Input, PodName};
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::{Daemon, Settings};
use crate::{
    chain::{self, write_after},
    gate,
    host::{CniDirs, Host},
    runtime::Runtime,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub fn start(
    daemon: &Arc<Daemon>,
    settings: &Settings,
    engine_questions: mpsc::Receiver<Vec<PodName>>,
) -> Result<()> {
    let (host, runtime) = (&settings.kernel.host, &daemon.runtime);
    let installer = (settings.core.gate.as_ref())
        .map(|gate| super::gate::start(daemon, settings, gate, engine_questions))
        .transpose()?;
    let leaving = (installer.is_none())
        .then(|| leave(host.clone(), runtime.clone(), settings.gate_socket.clone()));
    let stepper = daemon.clone();
    let tell = move |waits| stepper.step(Input::WritesAfterSetUp(waits));
    let judging = (settings.finds_write_after)
        .then(|| write_after::follow(host.clone(), runtime.clone(), tell));
    chain::spawn(async {
        tokio::join!(
            OptionFuture::from(judging),
            OptionFuture::from(installer.map(gate::Installer::run)),
            OptionFuture::from(leaving),
        );
    })
    .context("cannot follow the CNI configuration")
}

/// With the gate off, removes one that is left in the CNI chain, unless another daemon serves it.
async fn leave(host: Arc<Host>, runtime: watch::Receiver<Option<Runtime>>, socket: PathBuf) {
    let dirs = cni_dirs(runtime).await;
    if !gate::was_installed(&dirs) || gate::is_served(&host, &socket) {
        return;
    }
    match gate::leave_chain(&dirs) {
        Ok(files) if files.is_empty() => {}
        Ok(files) => info!(?files, "the gate is off, and has left the CNI chain"),
        Err(error) => warn!("the gate is off, but cannot leave the CNI chain: {error:#}"),
    }
}

async fn cni_dirs(mut runtime: watch::Receiver<Option<Runtime>>) -> CniDirs {
    loop {
        let connected = runtime.wait_for(Option::is_some).await.ok();
        if let Some(runtime) = connected.and_then(|it| it.clone())
            && let Ok(dirs) = runtime.cni_dirs().await
        {
            return dirs;
        }
        sleep(RETRY_PAUSE).await;
    }
}
