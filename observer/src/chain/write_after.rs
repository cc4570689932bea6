//! `--write-after auto`. Istio's agent enrols a pod as soon as it shows an IP, so on a node with
//! its plugin the write waits for the end of set-up.
//!
//! The files show a new plugin before the runtime has loaded it, and so before its first pod. A
//! removed plugin counts as gone only once the runtime has unloaded it.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result};
use observer_core::chain::{self, ISTIO_PLUGIN, Network};
use tokio::sync::watch;

use super::{Changes, conf_dir::read_file};
use crate::{
    host::{CniDirs, Host, Subject},
    runtime::Runtime,
};

/// Calls `tell` whenever it changes whether writes must wait for the end of set-up. Until the first
/// call, they wait.
pub async fn follow(
    host: Arc<Host>,
    mut runtime: watch::Receiver<Option<Runtime>>,
    tell: impl Fn(bool),
) {
    let changes = Changes::new();
    let mut waits = true;
    loop {
        let current = runtime.borrow_and_update().clone();
        if let Some(current) = current
            && let Ok(dirs) = current.cni_dirs().await
        {
            changes.watch(&dirs);
            let before = waits;
            waits = judge(&host, &dirs, before.then_some(&current)).await;
            if waits != before {
                tell(waits);
            }
        }
        tokio::select! {
            () = changes.next() => {}
            Ok(()) = runtime.changed() => {}
        }
    }
}

/// Decides whether writes must wait, and records why for `status`. If `runtime` is given, they also
/// wait while it still has Istio's plugin loaded.
pub async fn judge(host: &Host, dirs: &CniDirs, runtime: Option<&Runtime>) -> bool {
    let mut has_istio = files_have_istio(dirs);
    if let (Ok(false), Some(runtime)) = (&has_istio, runtime) {
        let loaded = runtime.cni_status().await;
        has_istio = loaded.and_then(|status| {
            let mut plugins = status.into_iter().flat_map(|it| it.plugins);
            // The answer can take long, and the files may have changed meanwhile.
            Ok(
                plugins.any(|it| Network::parse(&it).is_ok_and(|it| it.has_istio()))
                    || files_have_istio(dirs)?,
            )
        });
    }
    let (waits, reason) = match has_istio {
        Ok(true) => (true, format!("the CNI chain has {ISTIO_PLUGIN}")),
        Ok(false) => (false, format!("the CNI chain has no {ISTIO_PLUGIN}")),
        Err(error) => (true, format!("the CNI chain is not known: {error:#}")),
    };
    note(host, waits, &reason);
    waits
}

pub fn note(host: &Host, waits: bool, reason: &str) {
    let value = if waits { "set-up" } else { "address" };
    host.findings.note(Subject::WriteAfter, value, reason);
}

/// Looks in the network that is in use, in the one that it delegates to, and in their drop-ins.
fn files_have_istio(dirs: &CniDirs) -> Result<bool> {
    let names_in = |directory: &Path| {
        let entries = (dirs.root.resolve(directory)).and_then(|it| fs::read_dir(&*it));
        let files = entries.into_iter().flatten().flatten();
        let files = files.filter(|it| !it.file_type().is_ok_and(|it| it.is_dir()));
        Vec::from_iter(files.filter_map(|it| it.file_name().into_string().ok()))
    };
    let read = |path: &Path| {
        let file = read_file(&dirs.root, path).map_err(anyhow::Error::from);
        (file.and_then(|file| Ok(Network::parse(&file.text)?)))
            .with_context(|| format!("cannot read {}", path.display()))
    };
    let names = names_in(&dirs.conf);
    let in_use = names.iter().filter(|it| chain::is_network(it)).min();
    let in_use = in_use.with_context(|| format!("{} holds none", dirs.conf.display()))?;
    let network = read(&dirs.conf.join(in_use))?;
    let delegate = network
        .delegate()
        .filter(|file| names.iter().any(|it| it == file));
    let delegate = (delegate.map(|file| read(&dirs.conf.join(file)))).transpose()?;

    for network in [Some(network), delegate].into_iter().flatten() {
        if network.has_istio() {
            return Ok(true);
        }
        let Some(directory) = network.name().map(|name| dirs.conf.join(name)) else {
            continue;
        };
        for name in names_in(&directory)
            .iter()
            .filter(|it| it.ends_with(".conf"))
        {
            if read(&directory.join(name))?.has_istio() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
