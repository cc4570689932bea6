//! Finds and opens the node's files as the runtime sees them.
//!
//! A volume mount would keep showing a directory that has since been replaced. So every path is
//! resolved at each use: the node's below the root of PID 1, and the runtime's below that process's
//! root.

pub mod findings;
mod persistence;
mod root;

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use observer_core::chain::PLUGIN;

use self::findings::Findings;
pub use self::{
    findings::Subject,
    root::{Resolved, Root},
};

const NODE_ROOT: &str = "/proc/1/root";
/// k3s and k0s come first: their nodes often have Docker's containerd too.
pub const USUAL_CRI_SOCKETS: [&str; 6] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/var/run/crio/crio.sock",
    "/var/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
];
const USUAL_CNI_CONF_DIR: &str = "/etc/cni/net.d";
const USUAL_CNI_BIN_DIR: &str = "/opt/cni/bin";
const USUAL_CALICO_DIRS: [&str; 2] = [
    "/var/run/calico/endpoint-status",
    "/var/snap/microk8s/current/var/run/calico/endpoint-status",
];

/// Paths that the operator has set, which the daemon then does not search for.
#[derive(Debug, Default)]
pub struct Overrides {
    pub root: Option<PathBuf>,
    pub cni_conf_dir: Option<PathBuf>,
    pub cni_bin_dir: Option<PathBuf>,
}

/// The CNI's directories as containerd names them.
#[derive(Clone, Debug)]
pub struct NamedCniDirs {
    pub conf: PathBuf,
    pub bins: Vec<PathBuf>,
}

/// The CNI's directories, by their paths in `root`.
#[derive(Clone)]
pub struct CniDirs {
    pub root: Root,
    pub conf: PathBuf,
    pub bin: PathBuf,
    /// The directories in which the runtime looks for plugins, if it reports them.
    pub searched: Option<Vec<PathBuf>>,
}

impl CniDirs {
    pub fn is_same_directory(&self, one: &Path, other: &Path) -> bool {
        let inode = |path| {
            let metadata = self.root.resolve(path).and_then(|it| it.metadata());
            metadata.map(|it| (it.dev(), it.ino())).ok()
        };
        inode(one).is_some_and(|it| Some(it) == inode(other))
    }
}

#[derive(Debug)]
pub struct Host {
    pub findings: Findings,
    /// Why this process cannot open the node's root. It then sees only its own mounts.
    pub denial: Option<String>,
    overrides: Overrides,
    own: Root,
    node: Root,
    /// The runtime's root. It is kept while the runtime restarts, since its pods keep running.
    runtime: Mutex<Root>,
}

impl Host {
    pub fn open(overrides: Overrides) -> Result<Self> {
        let own = Root::at("/").context("cannot open /")?;
        let (findings, mut denial) = (Findings::default(), None);
        let node = match (&overrides.root, Root::at(NODE_ROOT)) {
            (Some(path), _) => {
                findings.note(Subject::HostRoot, path.display(), "--host-root names it");
                Root::at(path).context(format!("cannot open --host-root {}", path.display()))?
            }
            (None, Ok(node)) => {
                findings.note(Subject::HostRoot, NODE_ROOT, "the root of PID 1");
                node
            }
            (None, Err(error)) => {
                findings.note(Subject::HostRoot, "/", format!("{NODE_ROOT} is closed"));
                denial = Some(format!(
                    "cannot open {NODE_ROOT}, so only this process's own mounts are seen: {error}; \
                     run as root with CAP_SYS_PTRACE, or if a security module denies that, \
                     mount the node's folders below one of your own and pass it as --host-root"
                ));
                own.clone()
            }
        };
        Ok(Self {
            findings,
            denial,
            overrides,
            own,
            runtime: node.clone().into(),
            node,
        })
    }

    /// Looks for a file on the node, and then in the daemon's own container, where the operator may
    /// have mounted it.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Resolved> {
        let path = std::path::absolute(path)?;
        (self.node.resolve(&path)).or_else(|error| self.own.resolve(&path).or(Err(error)))
    }

    /// Resolves the runtime's paths below this process's root from now on. The runtime may have its
    /// own mount namespace, which then holds the pods' netns mounts.
    pub fn follow_runtime(&self, pid: Option<u32>) {
        let pid = pid.filter(|_| self.overrides.root.is_none());
        let root = pid.and_then(|pid| Root::at(format!("/proc/{pid}/root")).ok());
        *self.runtime_root() = root.unwrap_or_else(|| self.node.clone());
    }

    /// Opens a netns by the path that the runtime reports.
    pub fn open_netns(&self, path: &Path) -> io::Result<File> {
        // Magic links such as /proc/7/ns/net cannot be followed inside another root. The daemon's
        // own /proc has the same links.
        if path.starts_with("/proc") {
            return File::open(path);
        }
        let root = self.runtime_root().clone();
        let netns = root.open(path)?;
        let directory = path.parent().unwrap_or(path).display();
        (self.findings).note(Subject::NetnsDirectory, directory, "a pod's netns is there");
        Ok(netns)
    }

    /// `named` is `None` for a runtime that does not report its CNI directories.
    pub fn cni_dirs(&self, named: Option<&NamedCniDirs>) -> CniDirs {
        let root = self.runtime_root().clone();
        let choose = |subject, given: &Option<PathBuf>, named: Option<&PathBuf>, usual: &str| {
            let (path, how) = match (given, named) {
                (Some(given), _) => (given.clone(), "a setting names it"),
                (None, Some(named)) => (named.clone(), "the runtime names it"),
                (None, None) => (usual.into(), "the usual one, as the runtime names none"),
            };
            self.findings.note(subject, path.display(), how);
            path
        };
        CniDirs {
            conf: choose(
                Subject::CniConfDirectory,
                &self.overrides.cni_conf_dir,
                named.map(|it| &it.conf),
                USUAL_CNI_CONF_DIR,
            ),
            bin: choose(
                Subject::CniBinDirectory,
                &self.overrides.cni_bin_dir,
                named.and_then(|it| place_for_plugin(&it.bins, &root)),
                USUAL_CNI_BIN_DIR,
            ),
            searched: named.map(|it| it.bins.clone()),
            root,
        }
    }

    /// The root that holds Felix's files, and their directory in it.
    pub fn calico_dir(&self) -> Option<(&Root, &'static Path)> {
        let directory = USUAL_CALICO_DIRS.into_iter().find(|it| self.node.has(it))?;
        (self.findings).note(
            Subject::EngineDirectory,
            directory,
            "a usual one, which exists",
        );
        Some((&self.node, Path::new(directory)))
    }

    fn runtime_root(&self) -> MutexGuard<'_, Root> {
        self.runtime.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The runtime runs the first copy of a plugin that it finds, so that is the one to keep up to date.
fn place_for_plugin<'a>(searched: &'a [PathBuf], root: &Root) -> Option<&'a PathBuf> {
    (searched.iter().find(|it| root.has(it.join(PLUGIN))))
        .or_else(|| searched.iter().find(|it| root.may_write(it).is_ok()))
        .or(searched.first())
}
