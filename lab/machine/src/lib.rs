//! The machinery under a lab: its namespaces, cgroups and guests, and the `lab-helper` program
//! that works inside them.
//!
//! ```text
//! owner ──pipe──▶ supervisor ──▶ init (PID 1 of the lab) ──▶ etcd, kubelet, ...
//!   └──▶ enter ──▶ any command inside the lab
//! ```
//!
//! The supervisor removes the lab when the pipe closes, however the owner ends. As on a kind node,
//! the PIDs that eBPF programs see are not the lab's. The namespaces keep the lab from disturbing
//! the machine; they are no security boundary against privileged pods.

pub mod cgroups;
pub mod enter;
pub mod guest;
pub mod init;
mod layout;
pub mod options;
pub mod state;
pub mod supervisor;
pub mod sys;
pub mod wait;
