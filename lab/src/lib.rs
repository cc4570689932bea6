//! A real Kubernetes cluster as a library, and what runs on it: the demo, the benchmark, the
//! churn and Kubernetes' own suite. The tests on real components are in `tests/lab`.

pub mod bench;
pub mod churn;
mod cluster;
pub mod conformance;
pub mod demo;
pub mod deploy;
pub mod engines;
pub mod guest;
pub mod load;
pub mod usage;

pub use cluster::*;
