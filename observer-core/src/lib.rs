//! Every decision of podip-observer, with no I/O and no clock of its own.
//!
//! [`Node::step`] takes one [`Input`] and the time, and returns the [`Effect`]s to carry out. The
//! daemon and the simulation run the same `Node`. docs/architecture.md explains the design.
//!
//! `sandboxes` knows which sandbox has which IP, `feed` what the socket has been told, `pods` what
//! the apiserver shows, and `publish` what to write there. Each says why in the journal.

mod feed;
mod model;
mod node;
mod pods;
mod protection;
mod publish;
mod sandboxes;
mod step;

pub use self::{model::*, node::Node, publish::cleanup};
