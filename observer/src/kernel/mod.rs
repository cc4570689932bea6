//! Sees netns, address and CNI events in the kernel, and says which sandbox each concerns.
//!
//! A [`Source`] merges the probes' ring and rtnetlink into [`Event`]s, which `trace` prints. For the
//! daemon, [`spawn`] runs it on a thread of its own, since netlink queries can wait for the kernel's
//! RTNL lock, and `attribution` turns the events into observations.

mod attribution;
mod btf;
pub mod capabilities;
mod cni;
mod event;
mod hooks;
mod host_interface;
mod netlink;
mod netns;
mod offsets;
mod probes;
mod ring;
mod source;
mod thread;
mod view;

#[cfg(test)]
pub use self::{attribution::Attribution, view::View};
pub use self::{
    btf::KERNEL_BTF,
    cni::Call,
    event::{Address, AddressChange, Event, Netns, What},
    hooks::describe_hooks,
    netns::is_netns,
    source::{Options, Source},
    thread::{Command, Commands, spawn},
};
