//! The first steps of a guest's PID 1.
//!
//! The guest's root is this machine's, shared read-only below an overlay in memory, so every
//! program is at its usual path.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chroot, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountPropagationFlags, mount_move};
use serde::{Deserialize, Serialize};

use crate::sys::{bind, mount, set_propagation};

pub const MODPROBE: &str = "/sbin/modprobe";
pub const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];
const NINE_P: &str = "trans=virtio,version=9p2000.L,msize=262144";

/// What the initramfs tells its init.
#[derive(Serialize, Deserialize)]
pub struct Boot {
    /// The folder on the machine that `/lib/modules` would hold under the kernel's release.
    pub modules: PathBuf,
    /// Whether QEMU shares a `layer`, whose files go over the machine's.
    pub has_layer: bool,
    /// The machine's folder that QEMU shares as `shared`, which is writable from both sides.
    pub shared: Option<PathBuf>,
}

impl Boot {
    pub const FILE: &str = "/boot.json";
    pub const HELPER: &str = "/lab-helper";
}

/// Leaves the initramfs for the machine's files.
pub fn switch_root() -> Result<()> {
    ensure!(std::process::id() == 1, "only a guest's kernel runs this");
    let boot: Boot = serde_json::from_slice(&fs::read(Boot::FILE)?)?;
    mount("proc", "/proc", "proc", "")?;
    mount("devtmpfs", "/dev", "devtmpfs", "")?;
    for module in BOOT_MODULES {
        // Fails for a module that is built in, so only the mounts below can tell.
        let _ = modprobe(module).inspect_err(|error| eprintln!("{error:#}"));
    }
    mount_new_root(&boot)?;
    let busybox = fs::read(MODPROBE)?;
    env::set_current_dir("/new")?;
    mount_move(".", "/")?;
    chroot(".")?;
    env::set_current_dir("/")?;

    // With these the kernel loads modules on demand.
    let _ = fs::remove_file(MODPROBE);
    fs::write(MODPROBE, busybox)?;
    fs::set_permissions(MODPROBE, Permissions::from_mode(0o755))?;
    bind(boot.modules.parent().context("no modules")?, "/lib/modules")?;
    mount_kernel_file_systems()?;
    set_propagation(MountPropagationFlags::SHARED)
}

pub fn modprobe(module: &str) -> Result<()> {
    tools::run(Command::new(MODPROBE).arg(module)).map(drop)
}

fn mount_new_root(boot: &Boot) -> Result<()> {
    let mut lower = Vec::new();
    for share in ["layer", "root"]
        .into_iter()
        .skip(usize::from(!boot.has_layer))
    {
        let folder = format!("/shares/{share}");
        mount(share, &folder, "9p", &format!("{NINE_P},cache=loose"))?;
        lower.push(folder);
    }
    mount("tmpfs", "/changes", "tmpfs", "mode=755")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let layers = format!(
        "lowerdir={},upperdir=/changes/upper,workdir=/changes/work",
        lower.join(":")
    );
    mount("overlay", "/new", "overlay", &layers)?;

    if let Some(shared) = &boot.shared {
        let shared = Path::new("/new").join(shared.strip_prefix("/")?);
        mount("shared", &shared, "9p", NINE_P)?;
        // That folder is not cached, and its helper may be for another architecture.
        bind(Boot::HELPER, shared.join("lab-helper"))?;
    }
    Ok(())
}

fn mount_kernel_file_systems() -> Result<()> {
    for (kind, target, options) in [
        ("proc", "/proc", ""),
        ("sysfs", "/sys", ""),
        ("cgroup2", "/sys/fs/cgroup", ""),
        ("bpf", "/sys/fs/bpf", ""),
        ("devtmpfs", "/dev", ""),
        ("devpts", "/dev/pts", ""),
        ("tmpfs", "/dev/shm", ""),
        ("tmpfs", "/run", "mode=755,size=75%"),
    ] {
        mount(kind, target, kind, options)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    Ok(())
}
