//! `cleanup`: undoes what the daemons have left, with no need for the node.

mod args;
mod gate;
mod pods;

pub use self::{
    args::Cleanup,
    gate::{describe_gate_files, gate_of_all_nodes},
    pods::{LocalDaemon, pods},
};

pub const ABOUT: &str = "Remove the daemon's annotations and condition, IPs that kubelet has not confirmed, and the gate";
