//! The gRPC server on the unix socket.
//!
//! The [`Hub`] holds the records and never waits for a subscriber: changes go into one bounded
//! ring that each subscriber reads at its own pace, and one that is overtaken is told so.

mod authority;
mod codec;
mod hub;
mod meter;
mod server;
mod service;
mod socket;
mod turns;

pub use self::{
    hub::{Hub, Instruments},
    server::{Options, Server},
    socket::{DEFAULT_SOCKET, parse_group},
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
