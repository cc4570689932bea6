//! Sees netns, address and CNI events in the kernel, and looks into namespaces when asked.
//!
//! A [`Source`] merges the probes' ring and rtnetlink into [`Event`]s, which `trace` prints. In the
//! daemon, [`Threads`] turn them into the core's inputs, and answer the core's questions.

mod btf;
pub mod capabilities;
mod cni;
mod event;
mod heartbeat;
mod hooks;
mod lookup;
pub mod netlink;
mod netns;
mod offsets;
mod options;
mod probes;
mod ring;
mod source;
mod threads;
mod translate;

pub use self::{
    btf::{Btf, KERNEL_BTF},
    cni::Call,
    event::{Address, Event, What, c_string},
    heartbeat::Heartbeat,
    hooks::{Unattached, describe_hooks},
    netns::{Handle as NetnsHandle, is_netns},
    options::Options,
    probes::RuntimeFilter,
    source::Source,
    threads::{Questions, Threads},
};
