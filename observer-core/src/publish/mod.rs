//! Keeps each pod on the apiserver in step with its sandbox. `plan` says whether a pod needs a
//! write, `annotations` and `claims` what goes into it, and `publisher` when it is sent.

mod annotations;
mod claims;
mod context;
mod plan;
mod publisher;
mod search;

pub use self::{annotations::cleanup, context::PublishContext, publisher::Publisher};
