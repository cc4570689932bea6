//! Every decision of podip-observer, with no I/O and no clock of its own.
//!
//! [`Node::step`] takes one [`Input`] and the time, and returns the [`Effect`]s to carry out. The
//! daemon and the simulation run the same `Node`. docs/architecture.md explains the design.
//!
//! `sandboxes` knows which sandbox has which IP, `feed` what the socket has been told, `pods` what
//! the apiserver shows, `publish` what to write there, and `gate` when a sandbox may go on. Each
//! says why in the journal, which `starts` keeps by sandbox, with a verdict. `protection` finds out
//! whether early IPs are kept, and `admission` holds the rules that keep them, for the webhook.

pub mod admission;
mod diagnosis;
mod feed;
mod gate;
mod model;
mod node;
mod pods;
mod protection;
mod publish;
mod sandboxes;
mod starts;
mod step;

pub use self::{model::*, node::Node, publish::cleanup};
