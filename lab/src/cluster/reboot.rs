//! A power cut on one node of a lab.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{FIRST_NODE, Lab, Service};

impl Lab {
    /// Every process of this node dies at once, and its `/run`, namespaces and firewall go. Its disk
    /// stays. Then its services start again, and on the first node those are the control plane too.
    /// `before_the_runtime` runs when only containerd and kubelet are left to start.
    ///
    /// The kernel goes on, so the boot ID stays, and no write is lost for want of a sync.
    pub fn reboot(&self, before_the_runtime: impl FnOnce() -> Result<()>) -> Result<()> {
        ensure!(self.options.guest.is_none(), "a guest cannot be rebooted");
        let supervisor = self.supervisor.as_ref();
        let supervisor = supervisor.context("only a lab that this process started can reboot")?;
        supervisor.cut_power(&self.state)?;
        fs::remove_dir_all(self.path("services"))?;

        if self.options.nodes == 2 {
            self.plug_in_cable()?;
        }
        if self.identity() == FIRST_NODE {
            self.start_control_plane()?;
        }
        before_the_runtime()?;
        self.start_service(Service::Containerd)?;
        self.start_service(Service::Kubelet)
    }
}
