//! The gate's adapters. The runtime runs this binary as the last CNI [`plugin`], which calls the
//! daemon's [`Server`] and waits. The [`Installer`] keeps the plugin in the CNI chain, and
//! [`engines`] reads what a policy engine has done. [`dial`] connects to a held pod's peers. The core
//! decides all the rest.

mod binary;
mod dial;
pub mod engines;
mod installer;
mod membership;
mod owner;
pub mod plugin;
mod protocol;
mod server;

pub use self::{
    dial::dial,
    installer::Installer,
    membership::{files_with_entries, leave_chain, plan, was_installed},
    server::{Calls, Server, is_served},
};

pub const DEFAULT_SOCKET: &str = "/run/podip-observer-gate/gate.sock";
