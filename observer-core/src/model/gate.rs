//! The words of the gate. The doc comments on variants are the messages.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use displaydoc::Display;

use super::{Ips, PodRef, SandboxId, pod::opts_out};

#[derive(Clone, Debug, Default)]
pub struct GateSettings {
    pub timeout: Duration,
    pub settle: Duration,
    pub subscribers: Vec<Arc<str>>,
}

/// The runtime has set a sandbox up, and starts none of its containers until it has an answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    /// `None` on the node's network.
    pub netns_path: Option<Arc<str>>,
    /// Empty if the runtime is too old to tell.
    pub ips: Ips,
    pub marks: Marks,
}

/// What a sandbox's annotations say about its pod, which the apiserver may not have shown yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    pub opted_out: bool,
    pub is_static: bool,
}

impl From<&BTreeMap<String, String>> for Marks {
    fn from(annotations: &BTreeMap<String, String>) -> Self {
        let source = annotations.get("kubernetes.io/config.source");
        Self {
            opted_out: opts_out(annotations),
            is_static: source.is_some_and(|source| source != "api"),
        }
    }
}

/// A watch on the socket that has a name.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscriber {
    pub name: Arc<str>,
    /// Empty means all.
    pub namespaces: Vec<String>,
    /// It has applied this many of the socket's changes.
    pub acknowledged: u64,
}

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// the sandbox's addresses
    Address,
    /// the apiserver
    Apiserver,
    /// the subscriber {0}
    Subscriber(Arc<str>),
}

/// How a sandbox came through the gate.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Passage {
    /// its IP is in force
    InForce,
    /// timed out waiting for {0}
    TimedOut(Awaited),
    /// not held, as the gate has given up on {0}
    Open(Awaited),
    /// not held, as it uses the node's network
    HostNetwork,
    /// not held, as the pod or its namespace has opted out
    OptedOut,
    /// not held, as it is a static pod with no mirror pod yet
    NoMirror,
    /// not held, as its IP will be known only once the runtime lists it
    NoAddress,
    /// not held, as it has ended or its pod is being deleted
    Ended,
    /// not gated, as the gate was not connected to the runtime
    NotGated,
}

impl Passage {
    pub const NAMES: [&str; 9] = [
        "in-force",
        "timed-out",
        "open",
        "host-network",
        "opted-out",
        "no-mirror",
        "no-address",
        "ended",
        "not-gated",
    ];

    pub fn name(&self) -> &'static str {
        match self {
            Self::InForce => "in-force",
            Self::TimedOut(_) => "timed-out",
            Self::Open(_) => "open",
            Self::HostNetwork => "host-network",
            Self::OptedOut => "opted-out",
            Self::NoMirror => "no-mirror",
            Self::NoAddress => "no-address",
            Self::Ended => "ended",
            Self::NotGated => "not-gated",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum GateState {
    #[default]
    Off,
    Disconnected,
    Holding,
    /// It has given up on something that it should wait for.
    Open,
}

impl GateState {
    pub const ALL: [Self; 4] = [Self::Off, Self::Disconnected, Self::Holding, Self::Open];

    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Disconnected => "disconnected",
            Self::Holding => "holding",
            Self::Open => "open",
        }
    }
}
