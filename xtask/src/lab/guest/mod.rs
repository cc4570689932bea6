//! Puts a lab's node in a QEMU guest, for kernels and probes that this machine does not have.
//!
//! The guest's root is this machine's, shared read-only below an overlay in memory, so every
//! program is at its usual path. Only the lab's folder is writable from both sides.

pub mod init;
mod initramfs;
mod kernel;
pub mod remote;

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Guest, Lab, NODE_IPV4, Place, wait_within};
use crate::tools::{self, Unpacked};
pub use kernel::KernelFiles;

/// What a guest boots from.
pub(super) struct Hardware {
    kernel: KernelFiles,
    qemu: Unpacked,
}

impl Hardware {
    pub fn fetch(guest: &Guest) -> Result<Self> {
        ensure!(
            cfg!(target_arch = "x86_64"),
            "guests need an x86-64 machine"
        );
        Ok(Self {
            // Before 8.1, QEMU's emulation races with a kernel that patches its own code.
            qemu: tools::debian_self_contained("qemu-trixie", "trixie", &["qemu-system-x86"])?,
            kernel: KernelFiles::fetch(guest.kernel)?,
        })
    }
}

impl Lab {
    pub(super) fn launch_guest(&self, guest: &Guest, hardware: &Hardware) -> Result<()> {
        let initramfs = self.path("initramfs");
        tools::write(
            &initramfs,
            initramfs::build(&self.path("xtask"), &hardware.kernel)?,
        )?;

        let mut qemu = self.helper(Place::ControlPlane, "spawn");
        qemu.arg(self.state.log("guest")).args(["--nice=0", "--"]);
        let files = &hardware.qemu;
        qemu.arg(
            files
                .root
                .join("usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"),
        )
        .args(["--library-path", &files.library_path()])
        .arg(files.program("qemu-system-x86_64")?);
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(files.root.join(firmware));
        }
        if can_accelerate() {
            qemu.args(["-accel", "kvm"]);
        }
        let share = "local,security_model=passthrough,multidevs=remap";
        let machine = format!(
            "-accel tcg -cpu Nehalem,+rdrand -smp 2 -m 4G -nodefaults -display none -no-reboot
             -chardev file,id=console,path={console},append=on -serial chardev:console
             -netdev tap,id=net,ifname=guest0,script=no,downscript=no
             -device virtio-net-pci,netdev=net,romfile=
             -virtfs {share},mount_tag=root,path=/,readonly=on
             -virtfs {share},mount_tag=state,path={state}",
            console = self.state.log("guest").display(),
            state = self.state.dir.display(),
        );
        let command_line = format!(
            "console=ttyS0 quiet panic=-1 mitigations=off apparmor=0 no_timer_check tsc=reliable \
             random.trust_cpu=on cryptomgr.notests {} rdinit=/xtask -- helper guest-init {}",
            guest.boot_args.join(" "),
            self.state.name,
        );
        tools::write(
            &self.path("modules-folder"),
            hardware.kernel.modules.as_os_str().as_encoded_bytes(),
        )?;
        qemu.args(machine.split_whitespace());
        qemu.arg("-kernel")
            .arg(&hardware.kernel.image)
            .arg("-initrd")
            .arg(initramfs);
        let pid = tools::run(qemu.args(["-append", &command_line]))?;
        tools::write(&self.path("services/guest.pid"), pid)
    }

    pub(super) fn await_guest(&self) -> Result<()> {
        let pid = fs::read_to_string(self.path("services/guest.pid"))?
            .trim()
            .parse()?;
        let answers = || {
            self.netns()
                .connect(&format!("{NODE_IPV4}:{}", remote::PORT))
                .is_ok()
        };
        let booted = wait_within(super::PATIENCE * 2, "the guest to boot", || {
            let exited = self.signal(Place::ControlPlane, pid, 0).is_err();
            Ok((exited || answers()).then_some(!exited))
        })?;
        ensure!(booted, "the guest stopped:\n{}", self.log_tail("guest", 60));
        Ok(())
    }
}

fn can_accelerate() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    Path::new("/dev/kvm").exists()
        && cpu
            .split_whitespace()
            .any(|flag| flag == "vmx" || flag == "svm")
}
