//! Rtnetlink: events from every netns that has an nsid, and queries into one.

mod listener;
mod query;
mod requests;
mod socket;
pub mod wire;

use self::socket::{DATAGRAM, open, set_option};
pub use self::{listener::Listener, query::Query, requests::Requests};
