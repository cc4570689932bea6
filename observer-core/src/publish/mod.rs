//! Keeps each pod on the apiserver in step with its sandbox: `plan` says whether a pod needs a
//! write, `contents` and `claims` what is in it, and `publisher` when it goes.

mod claims;
mod contents;
mod plan;
mod publisher;
mod search;

pub use self::{contents::cleanup, plan::PublishContext, publisher::Publisher};
