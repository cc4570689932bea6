//! A lab's own cgroups, on v1, hybrid and v2 machines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::state::State;
use crate::sys::mount;
use crate::wait::wait_until;

const ROOT: &str = "/sys/fs/cgroup";
/// What kubelet and runc use under cgroup v2.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// A v2 cgroup holds either processes or controlled children, so the lab's processes live here.
const LEAF: &str = "init";

#[derive(Serialize, Deserialize)]
pub struct Cgroups(Vec<Cgroup>);

#[derive(Serialize, Deserialize)]
struct Cgroup {
    mountpoint: PathBuf,
    /// Empty for the v2 hierarchy.
    controllers: String,
    path: PathBuf,
}

impl Cgroup {
    fn is_whole_v2(&self) -> bool {
        self.mountpoint == Path::new(ROOT)
    }
}

impl Cgroups {
    /// Creates them below the caller's own cgroups where possible, so that its limits still apply.
    pub fn create(state: &State) -> Result<Self> {
        let name = state.dir.file_name().context("the lab has no folder")?;
        let v2 = is_v2();
        let mut cgroups = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let mountpoint = match controllers {
                "" if v2 => PathBuf::from(ROOT),
                "" => Path::new(ROOT).join("unified"),
                named => Path::new(ROOT).join(named.trim_start_matches("name=")),
            };
            if mountpoint.is_dir() {
                let own = mountpoint.join(own.trim_start_matches('/'));
                let parent = if v2 { v2_parent(&own)? } else { own };
                let (path, controllers) = (parent.join(name), controllers.to_owned());
                cgroups.push(Cgroup {
                    mountpoint,
                    controllers,
                    path,
                });
            }
        }
        tools::write(&state.path("cgroups.json"), serde_json::to_vec(&cgroups)?)?;
        let cgroups = Self(cgroups);
        cgroups.make()?;
        Ok(cgroups)
    }

    pub fn make(&self) -> Result<()> {
        for Cgroup { path, .. } in &self.0 {
            fs::create_dir(path).with_context(|| format!("cannot create {}", path.display()))?;
            // A new v1 cpuset is empty and admits no process.
            for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| !is_v2()) {
                if let Ok(inherited) = fs::read(path.with_file_name(file)) {
                    fs::write(path.join(file), inherited)?;
                }
            }
        }
        Ok(())
    }

    pub fn of(state: &State) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(
            state.path("cgroups.json"),
        )?)?)
    }

    /// Moves the calling process to the lab's topmost cgroups, or to its leaf once there is one.
    pub fn join(&self) -> Result<()> {
        for Cgroup { path, .. } in &self.0 {
            let leaf = Some(path.join(LEAF)).filter(|leaf| leaf.exists());
            tools::write(&leaf.as_ref().unwrap_or(path).join("cgroup.procs"), "0")?;
        }
        Ok(())
    }

    /// Mounts the hierarchies afresh. In a new cgroup namespace they show the lab's part only.
    pub fn mount(&self) -> Result<()> {
        if self.0.iter().any(Cgroup::is_whole_v2) {
            mount("cgroup2", ROOT, "cgroup2", "")?;
            return make_room_for_children(Path::new(ROOT));
        }
        mount("tmpfs", ROOT, "tmpfs", "")?;
        for Cgroup {
            mountpoint,
            controllers,
            ..
        } in &self.0
        {
            let kind = if controllers.is_empty() {
                "cgroup2"
            } else {
                "cgroup"
            };
            mount(kind, mountpoint, kind, controllers)?;
            // runc looks for `cpu` where the machine mounts `cpu,cpuacct`.
            for controller in controllers.split(',').filter(|_| controllers.contains(',')) {
                std::os::unix::fs::symlink(mountpoint, Path::new(ROOT).join(controller))?;
            }
        }
        Ok(())
    }

    /// Waits until no process is left in them.
    pub fn remove(&self) -> Result<()> {
        wait_until("the lab's cgroups to empty", || {
            (self.0.iter()).try_for_each(|cgroup| remove_tree(&cgroup.path))?;
            Ok(true)
        })
    }
}

/// On the node: shares the CPU as services do under systemd, as one group beside the pods'.
/// Otherwise each of their hundreds of threads would weigh half as much as all pods together.
pub fn join_system_slice() -> Result<()> {
    let root = Path::new(ROOT);
    // Under v1, kubelet wants these two to agree.
    let hierarchies: &[_] = if is_v2() { &[""] } else { &["cpu", "memory"] };
    hierarchies.iter().try_for_each(|hierarchy| {
        tools::write(&root.join(hierarchy).join("system.slice/cgroup.procs"), "0")
    })
}

/// On the node: kills the calling process, and what it starts, beyond this much memory.
pub fn limit_memory(bytes: u64) -> Result<()> {
    let (hierarchy, limit, swap) = if is_v2() {
        ("", "memory.max", ("memory.swap.max", 0))
    } else {
        (
            "memory",
            "memory.limit_in_bytes",
            ("memory.memsw.limit_in_bytes", bytes),
        )
    };
    let cgroup = (Path::new(ROOT).join(hierarchy)).join(format!("limited-{}", std::process::id()));
    tools::write(&cgroup.join(limit), bytes.to_string())?;
    // Absent where the kernel does not account for swap.
    let _ = fs::write(cgroup.join(swap.0), swap.1.to_string());
    tools::write(&cgroup.join("cgroup.procs"), "0")
}

/// Where systemd runs the v2 hierarchy, only a scope that it has delegated is ours to change.
pub fn belong_to_systemd() -> bool {
    is_v2() && Path::new("/run/systemd/system").is_dir()
}

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Moves the calling process to a leaf below `cgroup`, and passes all controllers down.
fn make_room_for_children(cgroup: &Path) -> Result<()> {
    tools::write(&cgroup.join(LEAF).join("cgroup.procs"), "0")?;
    let available = fs::read_to_string(cgroup.join("cgroup.controllers"))?;
    delegate(cgroup, available.split_whitespace())
}

/// Under systemd, the supervisor's own scope. Elsewhere the nearest cgroup whose children get the
/// controllers, else the root after enabling them.
fn v2_parent(own: &Path) -> Result<PathBuf> {
    if belong_to_systemd() {
        make_room_for_children(own)?;
        return Ok(own.to_owned());
    }
    let delegates = |cgroup: &&Path| {
        let enabled = fs::read_to_string(cgroup.join("cgroup.subtree_control")).unwrap_or_default();
        CONTROLLERS
            .iter()
            .all(|needed| enabled.split_whitespace().any(|name| name == *needed))
    };
    if let Some(cgroup) = own.ancestors().find(delegates) {
        return Ok(cgroup.to_owned());
    }
    delegate(Path::new(ROOT), CONTROLLERS)
        .context("the lab needs the cpu, memory and pids cgroup controllers")?;
    Ok(ROOT.into())
}

fn delegate<'a>(cgroup: &Path, controllers: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let list: Vec<_> = controllers
        .into_iter()
        .map(|name| format!("+{name}"))
        .collect();
    tools::write(&cgroup.join("cgroup.subtree_control"), list.join(" "))
}

fn remove_tree(cgroup: &Path) -> Result<()> {
    let Ok(entries) = fs::read_dir(cgroup) else {
        return Ok(());
    };
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            remove_tree(&path)?;
        }
    }
    fs::remove_dir(cgroup).with_context(|| format!("cannot remove {}", cgroup.display()))
}
