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
    Webhook,
    Strict,
    LastRelease,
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
    _conflist: Option<ConflistGuard<'a>>,
}

impl Arm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet alone",
            Self::CriAlone => "daemon, CRI alone",
            Self::Daemon => "daemon",
            Self::Webhook => "daemon, webhook",
            Self::Strict => "daemon, strict gate",
            Self::LastRelease => "last release",
            Self::NoMutating => "daemon, no admission rules",
            Self::Unconfined => "daemon, unconfined",
            Self::NoWrites => "daemon, no writes",
            Self::Chained => "chained CNI plugin",
            Self::Floor => "floor",
        }
    }

    fn chart_values(self) -> Option<Value> {
        match self {
            Self::Kubelet | Self::Chained | Self::Floor | Self::LastRelease => None,
            Self::CriAlone => Some(json!({"security": {
                "privileged": false,
                "capabilities": ["NET_ADMIN", "NET_BROADCAST", "SYS_NICE"],
            }})),
            Self::Daemon => Some(json!({})),
            Self::Webhook => Some(json!({"policies": {"mutatingAPIVersion": "none"}})),
            Self::Strict => Some(json!({"gate": {"enabled": true, "strict": true}})),
            Self::NoWrites => Some(json!({"publish": ["none"]})),
            Self::NoMutating => {
                Some(json!({"policies": {"keepEarlyIP": false, "stripAnnotations": false}}))
            }
            Self::Unconfined => Some(json!({"policies": {"confine": false}})),
        }
    }

    /// `values` go over the arm's own chart values.
    pub fn install<'a>(self, lab: &'a Lab, values: &Value) -> Result<Installed<'a>> {
        let conflist = match self {
            Self::Chained => Some(stand_ins::chain_patching_plugin(lab)?),
            Self::Strict => Some(lab.swap_conflist(&lab.default_conflist())?),
            _ => None,
        };
        let release = match self.chart_values() {
            Some(mut own) => {
                merge(&mut own, values);
                Some(self.install_chart(lab, &own)?)
            }
            None if self == Self::LastRelease => {
                Some(deploy::install_last_release(lab, &json!({}))?)
            }
            None => None,
        };
        Ok(Installed {
            subscribers: (release.as_ref())
                .map(|release| subscribe(lab, release))
                .transpose()?,
            release,
            _conflist: conflist,
        })
    }

    fn install_chart<'a>(self, lab: &'a Lab, values: &Value) -> Result<Release<'a>> {
        let release = deploy::install_unready(lab, values)?;
        if self == Self::Strict {
            release.make_gate_last()?;
        }
        release.wait_rollout()?;
        if values["policies"]["keepEarlyIP"] != false && self != Self::NoWrites {
            release.wait_protected()?;
        }
        Ok(release)
    }
}

fn subscribe<'a>(lab: &Lab, release: &Release<'a>) -> Result<[Process<'a>; 2]> {
    let (live, stopped) = (release.watch()?, release.watch()?);
    let pid = live.pid()?.to_string();
    lab.run(&["renice", "--priority", "-10", "--pid", &pid])?;
    stopped.signal(libc::SIGSTOP)?;
    Ok([live, stopped])
}
