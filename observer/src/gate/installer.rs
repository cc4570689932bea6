//! Keeps the gate in the CNI chain, and takes it out on an explicit word.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use observer_core::{
    Input,
    chain::{ChainEntry, Files, Rejoins},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    Server,
    binary::Binary,
    membership::{join, leave_chain, remove_entries},
};
use crate::{
    chain::{Changes, ConfDir},
    clock,
    host::CniDirs,
    runtime::{CniStatus, Runtime},
};

/// An installer that writes in place has finished by then.
const QUIET: Duration = Duration::from_millis(5);
/// For a runtime to reload. One that does not say what it has loaded is given all of it.
const RELOAD_TIME: Duration = Duration::from_secs(1);
const RELOAD_POLL: Duration = Duration::from_millis(10);

pub struct Installer {
    pub entry: ChainEntry,
    pub server: Server,
    pub runtime: watch::Receiver<Option<Runtime>>,
    /// True while the install's ConfigMap says that the gate is off.
    pub is_turned_off: watch::Receiver<bool>,
    pub deliver: Arc<dyn Fn(Input) + Send + Sync>,
}

#[derive(Default)]
struct Progress {
    /// Where the last runtime had them, so that the gate can leave while that is down.
    dirs: Option<CniDirs>,
    binary: Binary,
    rejoins: Rejoins,
    /// The marker has appeared beside the binary of this daemon. One that was there before is stale.
    is_cleaned_up: bool,
    /// The files from which the runtime has loaded the gate.
    loaded: Option<Files>,
}

impl Installer {
    pub async fn run(mut self) {
        let (changes, mut progress) = (Changes::new(), Progress::default());
        let mut last_problem = String::new();
        loop {
            match self.reconcile(&mut progress, &changes).await {
                Ok(()) => last_problem.clear(),
                Err(error) => {
                    progress.loaded = None;
                    let problem = format!("{error:#}");
                    if problem != last_problem {
                        (self.deliver)(Input::Chain(Err(problem.as_str().into())));
                        last_problem = problem;
                    }
                }
            }
            tokio::select! {
                () = changes.next() => sleep(QUIET).await,
                Ok(()) = self.runtime.changed() => progress.loaded = None,
                Ok(()) = self.is_turned_off.changed() => {}
            }
        }
    }

    async fn reconcile(&mut self, progress: &mut Progress, changes: &Changes) -> Result<()> {
        const NO_RUNTIME: &str = "the gate joins the CNI chain once the runtime answers";
        let is_turned_off = *self.is_turned_off.borrow_and_update();
        // The runtime's first answer can wait behind pods that are held, so those must get through.
        if !is_turned_off && progress.dirs.is_none() {
            self.server.open().await?;
        }
        let runtime = self.runtime.borrow_and_update().clone();
        if let Some(runtime) = &runtime {
            progress.move_to(runtime.cni_dirs().await?);
        }
        let dirs = &progress.dirs.clone().context(NO_RUNTIME)?;
        changes.watch(dirs);

        if is_turned_off {
            (progress.binary, progress.is_cleaned_up) = Default::default();
            return self.leave(dirs, "its ConfigMap says off, or was deleted");
        }
        progress.is_cleaned_up |= progress.binary.is_in_place(dirs) && Binary::is_marked_off(dirs);
        if progress.is_cleaned_up {
            let reason = "cleanup has turned it off; restart the daemon to turn it on again";
            return self.leave(dirs, reason);
        }
        self.server.open().await?;
        progress.binary.install(dirs)?;
        self.join(progress, dirs, &runtime.context(NO_RUNTIME)?)
            .await
    }

    async fn join(&self, progress: &mut Progress, dirs: &CniDirs, runtime: &Runtime) -> Result<()> {
        if progress.loaded == Some(ConfDir::open(dirs)?.read()?) {
            return Ok(());
        }
        let status = runtime.cni_status().await?;
        let conf_dir = ConfDir::open(dirs)?;
        let found = conf_dir.read()?;
        let (wanted, outcome) = join(&found, dirs, &self.entry, runtime, status.as_ref());
        if wanted != found {
            ensure!(
                progress.rejoins.allow(&found, clock::now()),
                Rejoins::GIVEN_UP
            );
            let files = conf_dir.change(&found, &wanted)?;
            info!(?files, "changed the CNI configuration");
        }
        drop(conf_dir);
        outcome?;
        if self.await_reload(runtime, dirs, &wanted).await? {
            progress.loaded = Some(wanted);
            (self.deliver)(Input::Chain(Ok(())));
        }
        Ok(())
    }

    fn leave(&mut self, dirs: &CniDirs, reason: &str) -> Result<()> {
        self.server.close();
        let files = leave_chain(dirs, false)?;
        if !files.is_empty() {
            info!(?files, "the gate has left the CNI chain");
        }
        bail!("the gate has left the CNI chain, as {reason}")
    }

    /// False if the files have changed again meanwhile.
    async fn await_reload(&self, runtime: &Runtime, dirs: &CniDirs, files: &Files) -> Result<bool> {
        let deadline = Instant::now() + RELOAD_TIME;
        loop {
            let is_last_look = Instant::now() >= deadline;
            let status = runtime.cni_status().await?;
            if ConfDir::open(dirs)?.read()? != *files {
                return Ok(false);
            }
            match status {
                Some(status) if self.is_loaded(&status) => return Ok(true),
                Some(status) if is_last_look && status.dirs.conf != dirs.conf => bail!(
                    "the runtime has not loaded the gate's entry from {}, as it reads {}; unset --cni-conf-dir",
                    dirs.conf.display(),
                    status.dirs.conf.display(),
                ),
                Some(_) if is_last_look => bail!(
                    "the runtime has not loaded the gate's entry from {}; see its log, and restart it if that directory has been replaced",
                    dirs.conf.display(),
                ),
                None if is_last_look => return Ok(true),
                _ => sleep(RELOAD_POLL).await,
            }
        }
    }

    fn is_loaded(&self, status: &CniStatus) -> bool {
        let mut entries = status.plugins.iter().filter_map(|it| ChainEntry::parse(it));
        entries.any(|it| it.is_in_effect_for(&self.entry))
    }
}

impl Progress {
    /// An entry in a directory that the runtime has left would be out of reach of an uninstall.
    fn move_to(&mut self, dirs: CniDirs) {
        if let Some(old) = &self.dirs
            && old.conf != dirs.conf
            && !dirs.is_same_directory(&old.conf, &dirs.conf)
            && let Err(error) = remove_entries(old, false)
        {
            warn!("the gate stays in a directory that the runtime no longer reads: {error:#}");
        }
        self.dirs = Some(dirs);
    }
}
