//! Which process is the container runtime. The daemon sets this.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use observer_common::Runtime;

#[btf_map(name = "podip_runtime")]
pub static RUNTIME: Array<Runtime, 1> = Array::new();
