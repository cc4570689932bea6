//! Every decision of podip-observer, with no I/O and no clock of its own.
//!
//! [`Node::step`] takes one [`Input`] and the time, and returns the [`Effect`]s to carry out. The
//! daemon and the simulation run the same `Node`. docs/architecture.md explains the design.
//!
//! Start at `node`, which gives the order of the other parts.
//!
//! | Part | What it knows or decides |
//! |---|---|
//! | [`drain`] | In which order the kernel is read |
//! | `sandbox`, `sandboxes` | Which sandbox has which IP |
//! | `pods` | What the apiserver shows |
//! | `feed` | What the socket has been told |
//! | `publish` | What to write to the apiserver, and when |
//! | `gate`, [`chain`] | When a sandbox may go on, and how the gate joins the CNI chain |
//! | `protection`, [`admission`] | Whether early IPs are kept, and the rules that keep them |
//! | `starts`, `diagnosis` | Each sandbox's story and verdict, and the daemon's health |

pub mod admission;
pub mod chain;
mod diagnosis;
pub mod drain;
mod feed;
mod gate;
mod model;
mod node;
mod pods;
mod polling;
mod protection;
mod publish;
mod rate_limit;
mod sandbox;
mod sandboxes;
mod starts;
mod step;
mod timers;
mod wake_ups;

pub use strum::VariantNames;

pub use self::{
    diagnosis::UNSEEN_NETNS_CURE,
    model::*,
    node::Node,
    publish::cleanup,
    timers::{MAX_GATE_TIMEOUT, MAX_PEER_WAIT, Pauses},
};
