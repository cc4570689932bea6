//! The daemon's use of the apiserver: one lasting connection, a watch on this node's pods, and the
//! writes.

mod access;
mod client;
mod events;
mod installed;
mod json_stream;
mod node;
mod patch;
mod placement;
mod policies;
mod registration;
mod services;
mod trials;
mod watch;

pub use observer_client::apiserver::ApiError;

pub use self::{
    access::Permission,
    client::Api,
    json_stream::JsonStream,
    node::OwnNode,
    registration::Registration,
    watch::{Collection, Update},
};
