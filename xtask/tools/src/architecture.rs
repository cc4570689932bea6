//! The processors that the daemon is built for.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Displayed as Debian, Go and OCI images name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
pub enum Architecture {
    #[value(aliases = ["linux/amd64", "x86_64", "x86-64"])]
    Amd64,
    #[value(aliases = ["linux/arm64", "aarch64"])]
    Arm64,
}

impl Architecture {
    /// This machine's.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };

    /// As `uname -m`, Rust and QEMU name it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }
}

impl Default for Architecture {
    fn default() -> Self {
        Self::HOST
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}
