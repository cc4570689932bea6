//! The gate's adapters. The runtime runs this binary as the last CNI [`plugin`], which calls the
//! daemon's [`Server`] and waits. The [`Installer`] keeps the plugin in the CNI chain, and
//! [`engines`] reads what a policy engine has done. The core decides all the rest.

mod binary;
mod conf_dir;
pub mod engines;
mod installer;
pub mod plugin;
mod protocol;
mod server;

use std::path::PathBuf;

pub use self::{
    installer::{Installer, leave_chain, plan, was_installed},
    server::{Calls, Server, is_served},
};

pub const DEFAULT_SOCKET: &str = "/run/podip-observer-gate/gate.sock";

/// The daemon must see each of these at the path that it has on the node.
#[derive(Clone)]
pub struct Paths {
    pub socket: PathBuf,
    pub conf_dir: PathBuf,
    pub bin_dir: PathBuf,
}
