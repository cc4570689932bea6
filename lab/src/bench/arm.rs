//! The ways to get a pod's IP published that are compared.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

use super::stand_ins;
use crate::cluster::{ConflistGuard, Lab, Process, merge};
use crate::deploy::{self, Release};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Arm {
    Kubelet,
    CriAlone,
    Daemon,
    NoMutating,
    Unconfined,
    NoWrites,
    Chained,
    Floor,
}

/// An arm's additions to the node, which go when it drops.
pub struct Installed<'a> {
    /// One with the daemon's own priority, as a dataplane would have, and one that is stopped.
    pub subscribers: Option<[Process<'a>; 2]>,
    pub release: Option<Release<'a>>,
    _plugin: Option<ConflistGuard<'a>>,
}

impl Arm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet alone",
            Self::CriAlone => "daemon, CRI alone",
            Self::Daemon => "daemon",
            Self::NoMutating => "daemon, no admission rules",
            Self::Unconfined => "daemon, unconfined",
            Self::NoWrites => "daemon, no writes",
            Self::Chained => "chained CNI plugin",
            Self::Floor => "floor",
        }
    }

    fn chart_values(self) -> Option<Value> {
        match self {
            Self::Kubelet | Self::Chained | Self::Floor => None,
            Self::CriAlone => Some(json!({"security": {
                "privileged": false,
                "capabilities": ["NET_ADMIN", "NET_BROADCAST", "SYS_NICE"],
            }})),
            Self::Daemon => Some(json!({})),
            Self::NoWrites => Some(json!({"publish": ["none"]})),
            Self::NoMutating => {
                Some(json!({"policies": {"keepEarlyIP": false, "stripAnnotations": false}}))
            }
            Self::Unconfined => Some(json!({"policies": {"confine": false}})),
        }
    }

    /// `values` go over the arm's own chart values.
    pub fn install<'a>(self, lab: &'a Lab, values: &Value) -> Result<Installed<'a>> {
        let release = (self.chart_values())
            .map(|mut own| {
                merge(&mut own, values);
                let release = deploy::install(lab, &own)?;
                if own["policies"]["keepEarlyIP"] != false && self != Self::NoWrites {
                    release.wait_protected()?;
                }
                anyhow::Ok(release)
            })
            .transpose()?;
        Ok(Installed {
            subscribers: (release.as_ref())
                .map(|release| subscribe(lab, release))
                .transpose()?,
            release,
            _plugin: (self == Self::Chained)
                .then(|| stand_ins::chain_patching_plugin(lab))
                .transpose()?,
        })
    }
}

fn subscribe<'a>(lab: &Lab, release: &Release<'a>) -> Result<[Process<'a>; 2]> {
    let (live, stopped) = (release.watch()?, release.watch()?);
    let pid = live.pid()?.to_string();
    lab.run(&["renice", "--priority", "-10", "--pid", &pid])?;
    stopped.signal(libc::SIGSTOP)?;
    Ok([live, stopped])
}
