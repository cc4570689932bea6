//! The gate's flags.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use observer_core::{GateSettings, Targets};

use crate::{cli::values, nri, runtime};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    #[value(alias = "false", alias = "no")]
    Off,
    #[value(alias = "true", alias = "yes")]
    On,
}

#[derive(Args)]
#[group(skip)]
pub struct Gate {
    /// Whether to hold each new pod until its IP is in force; it needs NRI
    #[arg(long, value_enum, ignore_case = true, default_value = "off")]
    gate: Switch,
    /// The runtime's NRI socket
    #[arg(long, value_name = "PATH", default_value = nri::DEFAULT_SOCKET, value_parser = runtime::parse_endpoint)]
    pub nri_socket: PathBuf,
    /// How long after its address a pod goes on regardless; at most 3/4 of the timeout that NRI announces is used
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration)]
    gate_timeout: Duration,
    /// How long a pod is held after the write, for policy engines to apply it
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    gate_settle: Duration,
    /// The subscribers on the socket that must acknowledge each pod
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::object_name)]
    gate_subscribers: Vec<String>,
}

impl Gate {
    pub fn settings(&self, targets: Targets) -> Result<Option<GateSettings>> {
        if self.gate == Switch::Off {
            return Ok(None);
        }
        let (timeout, settle) = (self.gate_timeout, self.gate_settle);
        let names = self.gate_subscribers.iter().filter(|name| !name.is_empty());
        let mut subscribers: Vec<_> = names.map(|name| name.as_str().into()).collect();
        subscribers.sort();
        subscribers.dedup();
        ensure!(
            settle < timeout,
            "--gate-settle {settle:?} would never end within --gate-timeout {timeout:?}; raise the timeout"
        );
        ensure!(
            targets.annotation || !subscribers.is_empty(),
            "with --publish none the gate has nothing to wait for; name --gate-subscribers"
        );
        Ok(Some(GateSettings {
            timeout,
            settle,
            subscribers,
        }))
    }
}
