//! The apiserver: one warm connection, a watch on this node's pods, and the writes.

mod access;
mod client;
mod config;
mod installed;
mod node;
mod patch;
mod watch;

pub use self::{
    access::Permission,
    client::{Api, ApiError},
    config::{ConfigError, load_config},
    node::NodeIps,
    watch::{Collection, Update},
};
