//! Fetches and runs outside programs, and builds the daemon and its image. Whatever is fetched is
//! unpacked into the cache folder, never installed.

mod architecture;
pub mod build;
pub mod chart;
mod conda;
mod debian;
pub mod go;
pub mod image;
pub mod oci;
mod process;
pub mod requirements;
pub mod rust;
mod workspace;

pub use architecture::Architecture;
pub use conda::conda;
pub use debian::{
    Suite, Unpacked, debian, debian_package_names, debian_self_contained, debian_with_dependencies,
};
pub use process::{progress, run, run_visibly, which};
pub use rust::cargo;
pub use workspace::{cache_dir, cached, lock, target_dir, workspace, write};
