//! Lets the plugin find out whether a strict gate is still wanted when the daemon does not answer.
//! The daemon leaves a file that names its pod, and the plugin asks the runtime about the daemon
//! pods in that namespace.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use jiff::SignedDuration;
use observer_core::{
    Time,
    chain::{Standing, emergency_step},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::binary;
use crate::{
    clock,
    host::{CniDirs, Host, Overrides},
    runtime::{Runtime, Search},
};

const FILE: &str = "podip-observer.json";
/// A symlink whose target is the time at which a plugin first found no daemon pod. Unlike a file, a
/// symlink is created atomically with its contents.
const FIRST_MISS: &str = "/run/podip-observer-gate/first-miss";
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    namespace: String,
    pod: String,
    cri_socket: PathBuf,
    /// `None` means never.
    orphan_timeout: Option<Duration>,
}

/// What a plugin is to do without the daemon.
pub enum Verdict {
    /// Refuse the pod. The text tells the operator what to do.
    Refuse(String),
    Pass,
    /// Let all later pods pass too, also once the daemon's pod is gone.
    TurnOff,
}

impl Owner {
    /// `None` if the runtime does not list a pod for this daemon.
    pub async fn find(
        runtime: &Runtime,
        pod_uid: Option<&str>,
        orphan_timeout: Option<Duration>,
    ) -> Result<Option<Self>> {
        let own = runtime.own_sandbox(pod_uid).await?;
        Ok(own.map(|own| Self {
            namespace: own.pod.namespace.to_string(),
            pod: own.pod.name.to_string(),
            cri_socket: runtime.socket.clone(),
            orphan_timeout,
        }))
    }

    /// Writes the owner's file, or removes it if there is no owner. Also resets the orphan timeout,
    /// since a daemon is running.
    pub fn record(owner: Option<&Self>, dirs: &CniDirs) -> Result<()> {
        if let Ok(first_miss) = dirs.root.place(Path::new(FIRST_MISS)) {
            let _ = fs::remove_file(&*first_miss);
        }
        let path = dirs.bin.join(FILE);
        let wanted = owner.map(serde_json::to_string).transpose()?;
        if dirs.root.open(&path).and_then(io::read_to_string).ok() == wanted {
            return Ok(());
        }
        binary::change(dirs, FILE, |place| match wanted {
            // This need not be atomic: a plugin that reads half of the file keeps holding its pod,
            // and reads it again.
            Some(text) => fs::write(place, text).and_then(|()| fs::File::open(place)?.sync_all()),
            None => fs::remove_file(place),
        })
    }

    /// Decides for a plugin that gets no answer from the daemon. `bin_dir` is the plugin's
    /// directory.
    pub fn consult(bin_dir: &Path) -> Result<Verdict> {
        let owner: Self = serde_json::from_slice(&fs::read(bin_dir.join(FILE))?)?;
        let tasks = (tokio::runtime::Builder::new_current_thread().enable_all()).build()?;
        let standing =
            tasks.block_on(async { timeout(RUNTIME_TIMEOUT, owner.standing()).await })??;
        let Some(standing) = standing else {
            return Ok(owner.orphaned_for(time_since_first_miss()?));
        };
        let _ = fs::remove_file(FIRST_MISS);
        Ok(match standing {
            Standing::TurnedOff => Verdict::TurnOff,
            Standing::TurnedDown => Verdict::Pass,
            Standing::Strict => Verdict::Refuse(format!(
                "To let pods start without the gate, run: {}",
                emergency_step(&owner.namespace, &owner.pod)
            )),
        })
    }

    /// `None` if the node has no daemon's pod.
    async fn standing(&self) -> Result<Option<Standing>> {
        let host = Host::open(Overrides {
            root: Some("/".into()),
            ..Overrides::default()
        })?;
        let mut search = Search::new(host.into(), Some(self.cri_socket.clone()), None)?;
        let sandboxes = search
            .connect()
            .await?
            .daemon_sandboxes(&self.namespace)
            .await?;
        Ok(sandboxes.iter().map(|it| it.standing()).max())
    }

    fn orphaned_for(&self, time: Duration) -> Verdict {
        let wait = match self.orphan_timeout {
            Some(timeout) if timeout <= time => return Verdict::Pass,
            Some(timeout) => {
                let timeout = SignedDuration::try_from(timeout).unwrap_or(SignedDuration::MAX);
                format!(", or wait until it has had none for {timeout:#}")
            }
            None => String::new(),
        };
        Verdict::Refuse(format!(
            "This node has no such pod. To let pods start without the gate, install podip-observer \
             in the namespace {} with the gate off, so that it selects this node{wait}",
            self.namespace
        ))
    }
}

fn time_since_first_miss() -> Result<Duration> {
    let (path, now) = (Path::new(FIRST_MISS), clock::now());
    fs::create_dir_all(path.with_file_name(""))?;
    // This fails if the link exists, which keeps the time of the first miss.
    let _ = symlink(now.0.to_string(), path);
    Ok(now - Time(fs::read_link(path)?.to_string_lossy().parse()?))
}
