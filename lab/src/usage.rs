//! What a process on the lab's node has taken from the kernel.

use anyhow::{Context, Result};

use crate::cluster::Lab;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_mib: f64,
    pub peak_mib: f64,
    pub descriptors: usize,
    pub threads: usize,
}

impl Usage {
    pub fn of(lab: &Lab, pid: i32) -> Result<Self> {
        let status = lab.read_file(format!("/proc/{pid}/status"))?;
        let number = |field: &str| -> Result<f64> {
            let rest = status.lines().find_map(|line| line.strip_prefix(field));
            let word = rest.and_then(|rest| rest.split_whitespace().next());
            Ok(word
                .with_context(|| format!("no {field} for process {pid}"))?
                .parse()?)
        };
        Ok(Self {
            resident_mib: number("VmRSS:")? / 1024.0,
            peak_mib: number("VmHWM:")? / 1024.0,
            descriptors: lab
                .run(&["ls", &format!("/proc/{pid}/fd")])?
                .lines()
                .count(),
            threads: number("Threads:")? as usize,
        })
    }
}
