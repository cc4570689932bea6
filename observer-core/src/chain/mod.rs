//! How the gate joins and leaves the CNI chain. Given the files in the runtime's configuration
//! directory, this computes the files that should be there. The adapter writes those that differ.

mod entry;
mod files;
mod host;
mod joining;
mod leaving;
mod list;
mod network;
mod obstacle;
mod rejoins;
mod set_aside;
mod standing;

pub use self::{
    entry::{CNI_VERSIONS, ChainEntry, PLUGIN},
    files::{DROP_IN, File, Files, is_network},
    host::{Host, RuntimeTraits},
    joining::{Joined, join},
    leaving::leave,
    network::{ISTIO_PLUGIN, Network},
    obstacle::Obstacle,
    rejoins::Rejoins,
    standing::{GATE_LABEL, Standing, emergency_step},
};
pub use crate::DAEMON_LABEL;

/// Whether the adapter must read this file from the top level of the directory.
pub fn is_relevant(name: &str) -> bool {
    is_network(name) || name.ends_with(set_aside::SUFFIX)
}
