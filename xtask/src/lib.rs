//! Everything around the daemon: fetching tools, building the probes and the image, and the lab
//! cluster that the tests, the demo and the benchmark run on.

pub mod bench;
pub mod build;
pub mod churn;
pub mod demo;
pub mod deploy;
pub mod engines;
pub mod go;
pub mod image;
pub mod lab;
pub mod oci;
pub mod probes;
pub mod test;
pub mod tools;
pub mod usage;
