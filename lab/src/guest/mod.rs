//! QEMU guests, for kernels, probes and processors that this machine does not have.

mod initramfs;
mod kernel;
mod qemu;
mod systemd;

pub use kernel::busybox;
pub(crate) use qemu::Hardware;
pub use systemd::run_under_systemd;
