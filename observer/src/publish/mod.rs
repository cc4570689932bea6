//! Keeps each pod on the apiserver in step with its record.
//!
//! `plan` is a pure function from what is known about a pod to a write or none. The [`Publisher`]
//! holds that knowledge and a coalescing queue with at most one write in flight per pod. It is
//! pure and synchronous as well: the daemon sends the writes and reports their outcomes.

mod entry;
mod limit;
mod node;
mod plan;
mod publisher;
mod targets;
#[cfg(test)]
mod tests;
mod write;

pub use self::{
    plan::cleanup,
    publisher::{Input, Note, Output, Publisher, Settings},
    targets::Targets,
    write::Write,
};
