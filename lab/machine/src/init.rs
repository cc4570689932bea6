//! The lab's PID 1: gives it mounts and a network of its own, then reaps orphans.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use rustix::mount::{MountPropagationFlags, UnmountFlags, unmount};
use rustix::process::{WaitOptions, wait};
use rustix::thread::ThreadNameSpaceType;
use tools::requirements::{self, IP};

use crate::cgroups::Cgroups;
use crate::options::{
    APISERVER_IP, FIRST_NODE, GATEWAY_IP, Identity, Layout, NODE_IPV4, POD_CIDR_IPV4,
};
use crate::state::State;
use crate::sys::{bind, mount, set_propagation, unshare};

/// Every namespace of the lab but the PID namespace, which a process cannot join itself.
pub const NAMESPACES: ThreadNameSpaceType = ThreadNameSpaceType::NETWORK
    .union(ThreadNameSpaceType::MOUNT)
    .union(ThreadNameSpaceType::CONTROL_GROUP)
    .union(ThreadNameSpaceType::HOST_NAME_AND_NIS_DOMAIN_NAME)
    .union(ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION);

/// kubelet writes these machine-wide sysctls at start. It gets stand-in files instead.
const KUBELET_SYSCTLS: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

pub fn run(state: &State) -> Result<()> {
    ensure!(std::process::id() == 1, "only a lab's supervisor runs this");
    let cgroups = Cgroups::of(state)?;
    cgroups.join()?;
    unshare(NAMESPACES)?;
    set_up_mounts(state, &cgroups)?;
    set_up_network(state.identity(), state.options()?.guest.is_some())?;
    tools::write(&state.path("ready"), "")?;
    reap_orphans()
}

fn set_up_mounts(state: &State, cgroups: &Cgroups) -> Result<()> {
    set_propagation(MountPropagationFlags::PRIVATE)?;
    mount("proc", "/proc", "proc", "")?;
    mount("tmpfs", "/run", "tmpfs", "mode=755")?;

    // A new sysfs shows the lab's own interfaces.
    unmount("/sys", UnmountFlags::DETACH)?;
    mount("sysfs", "/sys", "sysfs", "")?;
    mount("bpf", "/sys/fs/bpf", "bpf", "")?;
    cgroups.mount()?;

    use_usual_paths(&state.dir, state.options()?.layout)?;
    for (name, value) in KUBELET_SYSCTLS {
        let stand_in = state.path("sysctl").join(name);
        tools::write(&stand_in, format!("{value}\n"))?;
        bind(&stand_in, Path::new("/proc/sys").join(name))?;
    }
    // A pod with a user namespace can mount proc only where one is free of such stand-ins.
    mount("proc", "/run/proc", "proc", "")?;
    // Propagation to the machine is cut above, so this shares mounts with pods only.
    set_propagation(MountPropagationFlags::SHARED)
}

/// Lets the node write to the usual paths, with the changes going to `scratch`.
fn use_usual_paths(scratch: &Path, layout: Layout) -> Result<()> {
    let home = (layout == Layout::Gke).then_some("home");
    for name in ["etc", "opt", "var"].into_iter().chain(home) {
        let [upper, work] =
            ["upper", "work"].map(|dir| scratch.join("overlay").join(name).join(dir));
        fs::create_dir_all(&upper)?;
        fs::create_dir_all(&work)?;
        let options = format!(
            "lowerdir=/{name},upperdir={},workdir={}",
            upper.display(),
            work.display()
        );
        mount("overlay", format!("/{name}"), "overlay", &options)?;
    }
    empty_node_folders(scratch)
}

/// Snapshots cannot live on an overlay, and a machine that is a node itself has files here.
pub fn empty_node_folders(scratch: &Path) -> Result<()> {
    for path in [
        "var/lib/containerd",
        "var/lib/kubelet",
        "var/lib/cni",
        "etc/cni",
        "opt/cni",
    ] {
        fs::create_dir_all(scratch.join(path))?;
        bind(scratch.join(path), format!("/{path}"))?;
    }
    Ok(())
}

fn set_up_network(node: Identity, has_guest: bool) -> Result<()> {
    prepare_network(node.name)?;
    ip("link add node0 up type bridge")?;
    if node == FIRST_NODE {
        ip(&format!("address add {APISERVER_IP} dev node0"))?;
    }
    if has_guest {
        ip(&format!("address add {GATEWAY_IP}/24 dev node0"))?;
        ip(&format!("route add {POD_CIDR_IPV4} via {NODE_IPV4}"))?;
        ip("tuntap add guest0 mode tap")?;
        ip("link set guest0 master node0 up")
    } else {
        node.ips
            .iter()
            .try_for_each(|address| ip(&format!("address add {address} dev node0")))
    }
}

/// What a node needs before it gets addresses, in namespaces or in a guest.
pub fn prepare_network(hostname: &str) -> Result<()> {
    rustix::system::sethostname(hostname.as_bytes())?;
    // Absent where IPv6 is disabled.
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0");
    ip("link set lo up")
}

pub fn ip(arguments: &str) -> Result<()> {
    tools::run(Command::new(requirements::locate(IP)?).args(arguments.split(' '))).map(drop)
}

pub fn reap_orphans() -> ! {
    loop {
        if wait(WaitOptions::empty()).is_err() {
            thread::sleep(Duration::from_millis(100));
        }
    }
}
