//! Keeps each pod on the apiserver in step with its sandbox: `plan` says whether a pod needs a
//! write, `contents` and `claims` what is in it, and `queue` when it goes.

mod claims;
mod contents;
mod plan;
mod queue;
mod search;

pub use self::{contents::cleanup, queue::Queue};
