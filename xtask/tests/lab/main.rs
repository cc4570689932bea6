//! Tests on real components. They need root and run one at a time: `cargo xtask test`.

mod daemonset;
mod daemonset_monitoring;
mod daemonset_policies;
mod daemonset_upgrade;
mod dataplanes;
mod engines;
mod forgery;
mod install;
mod kernels;
mod lab_itself;
mod late_kubelet;
mod lifecycle;
mod networks;
mod probes;
mod publish;
mod runtimes;
mod scene;
mod socket;
mod start_up;
mod survival;
mod two_nodes;
