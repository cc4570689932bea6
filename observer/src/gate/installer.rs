//! Keeps the gate in the CNI chain, and takes it out only when told to.
//!
//! It writes the files before it asks the runtime what it has loaded, since the runtime's answer
//! waits for every pod that the gate is holding.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use observer_core::{
    Input, Part,
    chain::{ChainEntry, Files, Joined, Network, Rejoins},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    Server,
    binary::Binary,
    membership::{history, join, leave_chain, remove_entries},
    owner::Owner,
};
use crate::{
    chain::{Changes, ConfDir},
    clock,
    host::CniDirs,
    runtime::{CniStatus, Runtime},
};

/// The pause after a change, so that a CNI installer that writes in place can finish.
const QUIET: Duration = Duration::from_millis(5);
/// How long a runtime gets to reload. For one that does not report what it has loaded, the whole
/// time is waited.
const RELOAD_TIME: Duration = Duration::from_secs(1);
const RELOAD_POLL: Duration = Duration::from_millis(10);

pub struct Installer {
    pub entry: ChainEntry,
    pub server: Server,
    pub runtime: watch::Receiver<Option<Runtime>>,
    /// True while the install's ConfigMap says that the gate is off, or no longer strict.
    pub is_turned_off: watch::Receiver<bool>,
    pub own_pod_uid: Option<String>,
    /// `None` means never.
    pub orphan_timeout: Option<Duration>,
    pub deliver: Arc<dyn Fn(Input) + Send + Sync>,
}

struct Progress {
    /// The last known directories, kept so that the gate can be removed while the runtime is down.
    dirs: Option<CniDirs>,
    binary: Binary,
    /// `None` until the runtime has answered. `Some(None)` if the daemon runs in no pod.
    owner: Option<Option<Owner>>,
    rejoins: Rejoins,
    last_drop_in: Option<String>,
    /// The off marker has appeared since this daemon installed its binary. An older marker is
    /// stale.
    is_cleaned_up: bool,
    /// The files from which the runtime has loaded the gate.
    loaded: Option<Files>,
}

impl Installer {
    pub async fn run(mut self) {
        let changes = Changes::new();
        let mut progress = Progress::new(&self.entry);
        let mut last_problem = String::new();
        loop {
            match self.reconcile(&mut progress, &changes).await {
                Ok(()) => last_problem.clear(),
                Err(error) => {
                    progress.loaded = None;
                    let problem = format!("{error:#}");
                    if problem != last_problem {
                        self.report(Err(&problem));
                        last_problem = problem;
                    }
                }
            }
            tokio::select! {
                () = changes.next() => sleep(QUIET).await,
                Ok(()) = self.runtime.changed() => (progress.loaded, progress.owner) = (None, None),
                Ok(()) = self.is_turned_off.changed() => {}
            }
        }
    }

    async fn reconcile(&mut self, progress: &mut Progress, changes: &Changes) -> Result<()> {
        const NO_RUNTIME: &str = "the gate joins the CNI chain once the runtime answers";
        let is_turned_off = *self.is_turned_off.borrow_and_update();
        // Serve the socket before asking the runtime anything, since its answer can wait for pods
        // that the gate is holding.
        if !is_turned_off && progress.dirs.is_none() {
            self.server.open().await?;
        }
        let runtime = self.runtime.borrow_and_update().clone();
        if let Some(runtime) = &runtime {
            let dirs = runtime.cni_dirs().await?;
            if progress.dirs.is_none() {
                (self.deliver)(Input::GateHistory(history(&dirs)));
            }
            progress.move_to(dirs);
        }
        let dirs = &progress.dirs.clone().context(NO_RUNTIME)?;
        changes.watch(dirs);

        if is_turned_off {
            (progress.binary, progress.is_cleaned_up) = Default::default();
            return self.leave(
                dirs,
                "its ConfigMap has turned it off or down, or was deleted",
            );
        }
        progress.is_cleaned_up |= progress.binary.is_in_place(dirs) && Binary::is_marked_off(dirs);
        if progress.is_cleaned_up {
            let reason = "cleanup has turned it off; restart the daemon to turn it on again";
            return self.leave(dirs, reason);
        }
        self.server.open().await?;
        progress.binary.install(dirs)?;
        let runtime = &runtime.context(NO_RUNTIME)?;
        self.record_owner(progress, dirs, runtime).await?;
        self.join(progress, dirs, runtime, changes).await
    }

    /// This must come before the entry is written: without the owner's file, a strict gate whose
    /// daemon is down cannot be turned off from the cluster.
    async fn record_owner(
        &self,
        progress: &mut Progress,
        dirs: &CniDirs,
        runtime: &Runtime,
    ) -> Result<()> {
        if progress.owner.is_none() {
            let owner = Owner::find(runtime, self.own_pod_uid.as_deref(), self.orphan_timeout);
            progress.owner = Some(owner.await?);
        }
        Owner::record(progress.owner.iter().flatten().next(), dirs)
    }

    async fn join(
        &self,
        progress: &mut Progress,
        dirs: &CniDirs,
        runtime: &Runtime,
        changes: &Changes,
    ) -> Result<()> {
        while progress.loaded != Some(ConfDir::open(dirs)?.read()?) {
            if *self.is_turned_off.borrow() || Binary::is_marked_off(dirs) {
                break;
            }
            let (files, joined) = self.write_entry(progress, dirs, runtime)?;
            tokio::select! {
                () = await_other_files(&files, dirs, changes) => progress.loaded = None,
                loaded = self.await_reload(runtime, dirs, &joined) => {
                    // The answer counts only if the files have not changed meanwhile.
                    if ConfDir::open(dirs)?.read()? == files {
                        loaded?;
                        progress.loaded = Some(files);
                        self.report(Ok(joined));
                    }
                }
            }
        }
        Ok(())
    }

    fn write_entry(
        &self,
        progress: &mut Progress,
        dirs: &CniDirs,
        runtime: &Runtime,
    ) -> Result<(Files, Joined)> {
        let conf_dir = ConfDir::open(dirs)?;
        let found = conf_dir.read()?;
        let last_drop_in = progress.last_drop_in.as_ref();
        let (wanted, outcome) = join(&found, dirs, &self.entry, runtime, last_drop_in)?;
        if wanted != found {
            ensure!(
                progress.rejoins.request_write(&found, clock::now()),
                Rejoins::GIVEN_UP
            );
            let files = conf_dir.change(&found, &wanted)?;
            info!(?files, "changed the CNI configuration");
        }
        let joined = outcome?;
        progress.last_drop_in.clone_from(&joined.drop_in);
        Ok((wanted, joined))
    }

    fn leave(&mut self, dirs: &CniDirs, reason: &str) -> Result<()> {
        self.server.close();
        let files = leave_chain(dirs)?;
        if !files.is_empty() {
            info!(?files, "the gate has left the CNI chain");
        }
        bail!("the gate has left the CNI chain, as {reason}")
    }

    async fn await_reload(&self, runtime: &Runtime, dirs: &CniDirs, joined: &Joined) -> Result<()> {
        let deadline = Instant::now() + RELOAD_TIME;
        loop {
            let is_last_look = Instant::now() >= deadline;
            match runtime.cni_status().await? {
                Some(status) if self.is_loaded(&status, joined) => return Ok(()),
                Some(status) if is_last_look && status.dirs.conf != dirs.conf => bail!(
                    "the runtime has not loaded the gate's entry from {}, as it reads {}; unset --cni-conf-dir",
                    dirs.conf.display(),
                    status.dirs.conf.display(),
                ),
                Some(_) if is_last_look => bail!(
                    "the runtime has not loaded the gate's entry from {}; see its log, and restart it if that directory has been replaced",
                    dirs.conf.display(),
                ),
                None if is_last_look => return Ok(()),
                _ => sleep(RELOAD_POLL).await,
            }
        }
    }

    /// Under Multus it is enough that Multus delegates to the gate's list, since it reads that list
    /// for each pod.
    fn is_loaded(&self, status: &CniStatus, joined: &Joined) -> bool {
        status.plugins.iter().any(|plugin| match &joined.delegate {
            Some(list) => Network::parse(plugin).is_ok_and(|it| it.delegate() == Some(list)),
            None => ChainEntry::parse(plugin).is_some_and(|it| it.is_in_effect_for(&self.entry)),
        })
    }

    /// Problems are reported before success, so that a gate with a problem is never called ready,
    /// even for a moment.
    fn report(&self, state: Result<Joined, &str>) {
        let tell_flaws = |joined: Joined| {
            for (part, problem) in [
                (Part::Persistence, joined.persistence_problem),
                (Part::Bypass, joined.bypass_problem),
            ] {
                (self.deliver)(Input::Problem(part, problem.map(Into::into)));
            }
        };
        match state {
            Ok(joined) => {
                tell_flaws(joined);
                (self.deliver)(Input::Chain(Ok(())));
            }
            Err(problem) => {
                (self.deliver)(Input::Chain(Err(problem.into())));
                tell_flaws(Joined::default());
            }
        }
    }
}

async fn await_other_files(files: &Files, dirs: &CniDirs, changes: &Changes) {
    loop {
        changes.next().await;
        sleep(QUIET).await;
        changes.watch(dirs);
        if !(ConfDir::open(dirs).and_then(|it| it.read())).is_ok_and(|found| found == *files) {
            return;
        }
    }
}

impl Progress {
    fn new(entry: &ChainEntry) -> Self {
        Self {
            dirs: None,
            binary: Binary::default(),
            owner: None,
            rejoins: Rejoins::new(entry),
            last_drop_in: None,
            is_cleaned_up: false,
            loaded: None,
        }
    }

    /// Removes the gate from a directory that the runtime no longer uses, where an uninstall would
    /// not find it.
    fn move_to(&mut self, dirs: CniDirs) {
        if let Some(old) = &self.dirs
            && old.conf != dirs.conf
            && !dirs.is_same_directory(&old.conf, &dirs.conf)
            && let Err(error) = remove_entries(old)
        {
            warn!("the gate stays in a directory that the runtime no longer reads: {error:#}");
        }
        self.dirs = Some(dirs);
    }
}
