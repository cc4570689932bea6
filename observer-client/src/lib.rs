//! The commands that work through the apiserver. They need nothing of Linux, so they make a kubectl
//! plugin for any system. The daemon's binary has them too, and shares [`apiserver`] with them.

pub mod apiserver;
pub mod args;
pub mod audit;
pub mod cleanup;
mod cluster;
pub mod command_line;
pub mod explain;
pub mod fleet;
pub mod kubeconfig;
pub mod lookup;
pub mod on_node;
pub mod output;
pub mod values;
pub mod verify;
pub mod version;
