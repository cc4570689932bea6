//! The gRPC server on the unix socket.
//!
//! The [`Hub`] holds the records and never waits for a subscriber: changes go into one bounded
//! ring that each subscriber reads at its own pace, and one that is overtaken is told so.

mod acknowledgements;
mod authority;
mod codec;
mod core_handle;
mod explain;
mod fair_queues;
mod hub;
mod meter;
mod server;
mod service;
mod socket;

pub use self::{
    core_handle::Core,
    hub::{Hub, Instruments},
    server::{Options, Server},
    socket::{DEFAULT_SOCKET, Socket, parse_group},
};

#[allow(
    clippy::all,
    clippy::allow_attributes_without_reason,
    reason = "generated code"
)]
pub mod api {
    tonic::include_proto!("podipobserver.v1");

    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}
