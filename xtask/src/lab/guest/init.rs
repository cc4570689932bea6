//! The guest's PID 1.

use std::os::unix::fs::{chroot, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libc::{MS_BIND, MS_MOVE, MS_RDONLY, MS_REC, MS_SHARED};

use super::initramfs::BOOT_MODULES;
use crate::lab::machine::State;
use crate::lab::machine::init::{empty_node_folders, ip, prepare_network, reap_orphans};
use crate::lab::machine::sys::mount;
use crate::lab::{APISERVER_IP, GATEWAY_IP, NODE_IPV4, NODE_IPV6, NODE_NAME};
use crate::tools;

const MODPROBE: &str = "/sbin/modprobe";
const NINE_P: &str = "trans=virtio,version=9p2000.L,msize=262144";

pub fn run(state: &State) -> Result<()> {
    ensure!(std::process::id() == 1, "only a guest's kernel runs this");
    mount("proc", "/proc", "proc", 0, "")?;
    mount("devtmpfs", "/dev", "devtmpfs", 0, "")?;
    for module in BOOT_MODULES {
        // Fails for a module that is built in, so only the mounts below can tell.
        let _ = modprobe(module).inspect_err(|error| eprintln!("{error:#}"));
    }
    switch_root(state)?;
    mount_kernel_file_systems()?;
    empty_node_folders(Path::new("/run/node"))?;
    mount("none", "/", "", MS_REC | MS_SHARED, "")?;

    let guest = state.options()?.guest.context("the lab has no guest")?;
    let mut modules = ["virtio_net"]
        .into_iter()
        .chain(guest.modules.iter().map(String::as_str));
    modules.try_for_each(modprobe)?;
    set_up_network()?;
    // A process of its own, because it waits for its children itself.
    state.helper("guest-agent").spawn()?;
    reap_orphans()
}

fn modprobe(module: &str) -> Result<()> {
    tools::run(Command::new(MODPROBE).arg(module)).map(drop)
}

fn switch_root(state: &State) -> Result<()> {
    mount(
        "root",
        "/machine",
        "9p",
        MS_RDONLY,
        &format!("{NINE_P},cache=loose"),
    )?;
    mount("tmpfs", "/changes", "tmpfs", 0, "mode=755")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let layers = "lowerdir=/machine,upperdir=/changes/upper,workdir=/changes/work";
    mount("overlay", "/new", "overlay", 0, layers)?;

    let shared = Path::new("/new").join(state.dir.strip_prefix("/")?);
    mount("state", &shared, "9p", 0, NINE_P)?;
    // That folder is not cached, which would make every start of a helper slow.
    mount("/xtask", shared.join("xtask"), "", MS_BIND, "")?;
    let busybox = fs::read(MODPROBE)?;

    env::set_current_dir("/new")?;
    mount(".", "/", "", MS_MOVE, "")?;
    chroot(".")?;
    env::set_current_dir("/")?;

    // With these the kernel loads modules on demand.
    let _ = fs::remove_file(MODPROBE);
    fs::write(MODPROBE, busybox)?;
    fs::set_permissions(
        MODPROBE,
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )?;
    let modules = PathBuf::from(fs::read_to_string(state.path("modules-folder"))?);
    mount(
        modules.parent().context("no modules")?,
        "/lib/modules",
        "",
        MS_BIND,
        "",
    )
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
        mount(kind, target, kind, 0, options)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

fn set_up_network() -> Result<()> {
    prepare_network(NODE_NAME)?;
    ip("link set eth0 name node0 up")?;
    ip(&format!("address add {NODE_IPV4}/24 dev node0"))?;
    if Path::new("/proc/sys/net/ipv6").exists() {
        ip(&format!("address add {NODE_IPV6} dev node0 nodad"))?;
    }
    ip(&format!("route add {APISERVER_IP} via {GATEWAY_IP}"))
}
