//! Puts a lab's node in a guest. Only the lab's folder is writable from both sides.

use std::fs;

use anyhow::{Result, ensure};
use machine::guest::remote;

use super::{Lab, NODE_IPV4, Place, patience, wait_within};
use crate::guest::Hardware;

const NETWORK: [&str; 4] = [
    "-netdev",
    "tap,id=net,ifname=guest0,script=no,downscript=no",
    "-device",
    "virtio-net-pci,netdev=net,romfile=",
];

impl Lab {
    pub(super) fn launch_guest(&self, hardware: &Hardware) -> Result<()> {
        let (folder, console) = (&self.state.dir, self.state.log("guest"));
        let job = format!("guest-init {}", self.state.name);
        let qemu = hardware.prepare(folder, &console, Some(folder), &job, Vec::new())?;
        let mut spawn = self.helper(Place::ControlPlane, "spawn");
        let pid = tools::run(
            spawn
                .arg(console)
                .args(["--nice=0", "--"])
                .args(qemu)
                .args(NETWORK),
        )?;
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
        let booted = wait_within(patience() * 2, "the guest to boot", || {
            let exited = self.signal(Place::ControlPlane, pid, 0).is_err();
            Ok((exited || answers()).then_some(!exited))
        })?;
        ensure!(booted, "the guest stopped:\n{}", self.log_tail("guest", 60));
        Ok(())
    }
}
