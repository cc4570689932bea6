//! What runs inside a QEMU guest, and the way to reach it.

mod boot;
pub mod node;
pub mod remote;
pub mod systemd;

pub use boot::{BOOT_MODULES, Boot, MODPROBE};
