//! Keeps the gate in the CNI chain, and takes it out on an explicit word. It has a thread of its
//! own, since it waits for the disk.

use std::{
    fs,
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use observer_core::{
    Input,
    chain::{self, ChainEntry, Files, Host, Obstacle, Rejoins},
};
use rustix::fs::{
    inotify::{self, CreateFlags, WatchFlags},
    statfs,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::watch,
    time::{Instant, sleep},
};
use tracing::info;

use super::{Paths, Server, binary::Binary, conf_dir::ConfDir};
use crate::{
    clock,
    runtime::{CniStatus, Runtime},
};

/// For what inotify does not show: a deleted socket, binary or drop-in, and the target of a link.
const CHECK_PAUSE: Duration = Duration::from_secs(1);
/// An installer that writes in place has finished by then.
const QUIET: Duration = Duration::from_millis(5);
/// For a runtime to reload. One that does not say what it has loaded is given all of it.
const RELOAD_TIME: Duration = Duration::from_secs(1);
const RELOAD_POLL: Duration = Duration::from_millis(10);
const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub struct Installer {
    pub paths: Paths,
    pub entry: ChainEntry,
    pub server: Server,
    pub runtime: watch::Receiver<Option<Runtime>>,
    /// True while the install's ConfigMap says that the gate is off.
    pub is_turned_off: watch::Receiver<bool>,
    pub deliver: Arc<dyn Fn(Input) + Send + Sync>,
}

struct Progress {
    binary: Binary,
    rejoins: Rejoins,
    /// The marker of an earlier install has been removed, so one that appears now is a new word.
    has_cleared_marker: bool,
    /// The files from which the runtime has loaded the gate.
    loaded: Option<Files>,
}

impl Installer {
    pub fn spawn(self) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let changes = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        let changes = {
            let _context = runtime.enter();
            // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
            unsafe { AsyncFd::register(changes) }?
        };
        let thread = thread::Builder::new().name("cni-chain".into());
        thread
            .spawn(move || runtime.block_on(self.run(changes)))
            .map(drop)
    }

    async fn run(mut self, changes: AsyncFd<OwnedFd>) {
        let mut progress = Progress {
            binary: Binary::new(&self.paths.bin_dir),
            rejoins: Rejoins::default(),
            has_cleared_marker: false,
            loaded: None,
        };
        let mut last_problem = String::new();
        loop {
            let events = WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE;
            // If the directory is missing, `reconcile` says so.
            let _ = inotify::add_watch(&changes, &self.paths.conf_dir, events);
            match self.reconcile(&mut progress).await {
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
            let read = |fd: &_| Ok(rustix::io::read(fd, &mut [0; 4096])?);
            tokio::select! {
                _ = changes.async_io(Interest::READABLE, read) => sleep(QUIET).await,
                Ok(()) = self.runtime.changed() => progress.loaded = None,
                Ok(()) = self.is_turned_off.changed() => {}
                () = sleep(CHECK_PAUSE) => {}
            }
        }
    }

    async fn reconcile(&mut self, progress: &mut Progress) -> Result<()> {
        if *self.is_turned_off.borrow_and_update() {
            progress.has_cleared_marker = false;
            return self.leave("its ConfigMap says off, or was deleted");
        }
        let marker = progress.binary.off_marker();
        if marker.exists() && progress.has_cleared_marker {
            return self.leave("cleanup has turned it off; restart the daemon to turn it on again");
        }
        self.server.open().await?;
        let binary = &mut progress.binary;
        binary.install().with_context(|| {
            format!(
                "cannot write {}; correct --cni-bin-dir",
                binary.path().display()
            )
        })?;
        if !progress.has_cleared_marker && marker.exists() {
            fs::remove_file(&marker).context(format!("cannot remove {}", marker.display()))?;
        }
        progress.has_cleared_marker = true;

        let runtime = self.runtime.borrow_and_update().clone();
        let runtime = runtime.context("the gate joins the CNI chain once the runtime answers")?;
        if progress.loaded == Some(open(&self.paths)?.read()?) {
            return Ok(());
        }
        let status = runtime.cni_status().await?;
        let conf_dir = open(&self.paths)?;
        let found = conf_dir.read()?;
        let (wanted, outcome) = join(&found, &self.paths, &self.entry, &runtime, status.as_ref());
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
        if self.await_reload(&runtime, &wanted).await? {
            progress.loaded = Some(wanted);
            (self.deliver)(Input::Chain(Ok(())));
        }
        Ok(())
    }

    fn leave(&mut self, reason: &str) -> Result<()> {
        self.server.close();
        let files = leave_chain(&self.paths, false)?;
        if !files.is_empty() {
            info!(?files, "the gate has left the CNI chain");
        }
        bail!("the gate has left the CNI chain, as {reason}")
    }

    /// False if the files have changed again meanwhile.
    async fn await_reload(&self, runtime: &Runtime, files: &Files) -> Result<bool> {
        let deadline = Instant::now() + RELOAD_TIME;
        loop {
            let is_last_look = Instant::now() >= deadline;
            let status = runtime.cni_status().await?;
            if open(&self.paths)?.read()? != *files {
                return Ok(false);
            }
            match status {
                Some(status) if self.is_loaded(&status) => return Ok(true),
                Some(status) if is_last_look => bail!(
                    "the runtime has not loaded the gate's entry from {}; check that --cni-conf-dir is its {}, and see its log",
                    self.paths.conf_dir.display(),
                    status.conf_dir.display(),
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

fn open(paths: &Paths) -> Result<ConfDir> {
    let path = &paths.conf_dir;
    ConfDir::open(path).with_context(|| format!("cannot open --cni-conf-dir {}", path.display()))
}

/// Whether the gate can join, without changing anything.
pub async fn plan(paths: &Paths, entry: &ChainEntry, runtime: &Runtime) -> Result<()> {
    let status = runtime.cni_status().await?;
    let found = open(paths)?.read()?;
    Ok(join(&found, paths, entry, runtime, status.as_ref()).1?)
}

fn join(
    found: &Files,
    paths: &Paths,
    entry: &ChainEntry,
    runtime: &Runtime,
    status: Option<&CniStatus>,
) -> (Files, Result<(), Obstacle>) {
    let inode = |path: &Path| path.metadata().map(|it| (it.dev(), it.ino())).ok();
    let is_bin_dir = |directory: &PathBuf| {
        let on_node = |pid| {
            inode(Path::new(&format!(
                "/proc/{pid}/root/{}",
                directory.display()
            )))
        };
        let on_node = runtime.pid.ok().and_then(on_node);
        *directory == paths.bin_dir || (on_node.is_some() && on_node == inode(&paths.bin_dir))
    };
    let finds_plugin_beside = |first: &str| match status {
        Some(status) => status.bin_dirs.iter().any(is_bin_dir),
        None => paths.bin_dir.join(first).symlink_metadata().is_ok(),
    };
    let host = Host {
        conf_dir: &paths.conf_dir.to_string_lossy(),
        loads_drop_ins: chain::loads_drop_ins(&runtime.description),
        conf_dir_outlives_reboot: outlives_reboot(&paths.conf_dir),
        bin_dir_outlives_reboot: outlives_reboot(&paths.bin_dir),
        finds_plugin_beside: &finds_plugin_beside,
    };
    chain::join(found, entry, &host)
}

fn outlives_reboot(directory: &Path) -> bool {
    let in_memory = [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC];
    statfs(directory).is_ok_and(|it| !in_memory.contains(&(it.f_type as u32)))
}

pub fn was_installed(paths: &Paths) -> bool {
    Binary::new(&paths.bin_dir).path().exists()
}

/// Returns the files that change. On a node that never had the gate, it touches nothing.
pub fn leave_chain(paths: &Paths, dry_run: bool) -> Result<Vec<PathBuf>> {
    // First the marker: it also disarms an entry that the CNI writes again from its template.
    let marker = Binary::new(&paths.bin_dir).off_marker();
    if was_installed(paths) && !marker.exists() && !dry_run {
        fs::write(&marker, "").context(format!("cannot write {}", marker.display()))?;
    }
    let conf_dir = match ConfDir::open(&paths.conf_dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        conf_dir => conf_dir.context(format!("cannot open {}", paths.conf_dir.display()))?,
    };
    let found = conf_dir.read()?;
    let wanted = chain::leave(&found);
    if !dry_run {
        return conf_dir.change(&found, &wanted);
    }
    let changing = found
        .iter()
        .filter(|(name, file)| wanted.get(*name) != Some(file));
    Ok(changing
        .map(|(name, _)| paths.conf_dir.join(name))
        .collect())
}
