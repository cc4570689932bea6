//! The gate's settings, calls and outcomes. Doc comments on `Display` variants are the messages.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use displaydoc::Display;
use serde::{Deserialize, Serialize};

use super::{Engine, Ips, Namespaces, Note, PodRef, SandboxId, Time, pod::opts_out};
use crate::{step::Step, timers};

#[derive(Clone, Debug, Default)]
pub struct GateSettings {
    pub timeout: Duration,
    pub settle: Duration,
    pub subscribers: Vec<Arc<str>>,
    pub engine: Option<Engine>,
    pub strictness: Strictness,
    /// A strict hold also waits for a pinned claim, and until a trial shows that the backstop works.
    pub awaits_backstop: bool,
    /// A pod whose IPs are in force goes on to wait for the peers that it names.
    pub awaits_peers: bool,
    /// The daemon is not ready while a strict entry would not outlive a reboot.
    pub requires_persistence: bool,
}

/// The namespaces in which a sandbox is refused, rather than released, if its IPs are not in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strictness {
    pub strict: bool,
    #[serde(skip_serializing_if = "Namespaces::is_empty")]
    pub included_namespaces: Namespaces,
    /// Empty means all.
    #[serde(skip_serializing_if = "Namespaces::is_empty")]
    pub strict_namespaces: Namespaces,
    pub lenient_namespaces: Namespaces,
}

impl Strictness {
    pub fn covers(&self, namespace: &str) -> bool {
        self.strict
            && self.included_namespaces.includes(namespace)
            && self.strict_namespaces.includes(namespace)
            && !self.lenient_namespaces.contains(namespace)
    }

    /// Whether both cover the same namespaces, however their lists are written.
    pub fn works_like(&self, other: &Self) -> bool {
        let patterns = [self, other].into_iter().flat_map(|it| {
            let lists = [
                &it.included_namespaces,
                &it.strict_namespaces,
                &it.lenient_namespaces,
            ];
            lists.into_iter().flat_map(Namespaces::patterns)
        });
        let agree = |it| {
            self.included_namespaces.includes(it) == other.included_namespaces.includes(it)
                && self.strict_namespaces.includes(it) == other.strict_namespaces.includes(it)
                && self.lenient_namespaces.contains(it) == other.lenient_namespaces.contains(it)
        };
        self.strict == other.strict && (!self.strict || patterns.chain(["*"]).all(agree))
    }
}

/// Identifies a call to the gate. It is unique until the daemon restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// A call from our CNI plugin, which waits for an answer after the other plugins have set a sandbox
/// up.
#[derive(Clone, Debug, PartialEq)]
pub struct GateCall {
    pub sandbox: SandboxId,
    pub pod: PodRef,
    pub netns_path: Arc<str>,
    /// The primary interface's IPs, from the CNI result.
    pub ips: Ips,
    pub annotations: SandboxAnnotations,
    /// When the plugin started.
    pub at: Time,
    /// The timeout in the plugin's entry, which an operator may have written.
    pub timeout: Duration,
    /// Without an answer, the plugin refuses the sandbox.
    pub fails_closed: bool,
}

impl GateCall {
    pub(crate) fn note(&self, note: Note, step: &mut Step) {
        step.note(Some(&self.pod.name), Some(&self.sandbox), note);
    }

    /// The hold has ended now, or when the plugin gave up if that was earlier.
    pub(crate) fn note_release(&self, outcome: &GateOutcome, gives_up_at: Time, step: &mut Step) {
        let (outcome, held) = (outcome.clone(), step.now.min(gives_up_at) - self.at);
        self.note(Note::Released { outcome, held }, step);
    }

    pub fn gives_up_at(&self) -> Time {
        self.at + self.timeout + timers::PLUGIN_GRACE
    }

    /// What the plugin does if the daemon is away or does not answer.
    pub fn unanswered(&self) -> GateOutcome {
        match self.fails_closed {
            true => GateOutcome::Refused(Awaited::Daemon),
            false => GateOutcome::NotGated,
        }
    }
}

/// What a sandbox's annotations say about its pod, which the apiserver may not have shown yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SandboxAnnotations {
    pub opted_out: bool,
    pub is_static: bool,
}

impl From<&BTreeMap<String, String>> for SandboxAnnotations {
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
    /// The sequence number of the last change that the subscriber has applied.
    pub acknowledged: u64,
}

#[derive(Clone, Debug, Display, PartialEq)]
pub enum Awaited {
    /// the daemon
    Daemon,
    /// the sandbox's IPs to be seen in its netns
    Address,
    /// the apiserver to show the pod
    Pod,
    /// the apiserver to accept the write
    Write,
    /// the backstop to guard the IP
    Backstop,
    /// the IP to leave other pods of the node
    SoleOwner,
    /// the settle time
    Settle,
    /// labels that fit in a record
    Labels,
    /// the subscriber {0}
    Subscriber(Arc<str>),
    /// the list of the pod's NetworkPolicies
    Policies,
    /// {0} to drop its rules for the IP's last owner
    Leftover(Engine),
    /// {0} to police the pod
    Engine(Engine),
}

impl Awaited {
    pub fn cure(&self) -> &'static str {
        match self {
            Self::Daemon => "check this node's podip-observer pod",
            Self::Address => "podip-observer check says whether the daemon can see the netns",
            Self::Pod => {
                "unless the pod is gone, check this node's podip-observer's connection to the apiserver"
            }
            Self::Write => "podip-observer explain says what became of the write",
            Self::Backstop => "podip-observer status says why it does not",
            Self::SoleOwner => "find the pod whose status still shows this IP, and delete it",
            Self::Settle => "raise --gate-timeout, or lower --gate-settle",
            Self::Labels => {
                "a subscriber gets a pod's labels only if they are at most 256, within 16 KiB"
            }
            Self::Subscriber(_) => "check that it runs on this node, and acknowledges",
            Self::Policies => "podip-observer status says why they cannot be listed",
            Self::Leftover(_) => {
                "it lags, or the IP was given out again too quickly for it; the next sandbox starts afresh"
            }
            Self::Engine(_) => {
                "podip-observer status says whether it runs on this node; if it does, raise --gate-timeout"
            }
        }
    }
}

/// How a sandbox came through the gate.
#[derive(Clone, Debug, Display, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum GateOutcome {
    /// its IP is in force
    InForce,
    /// timed out waiting for {0}
    TimedOut(Awaited),
    /// refused, after waiting in vain for {0}
    Refused(Awaited),
    /// not held, as the pod or its namespace has opted out
    OptedOut,
    /// not held, as it is a static pod with no mirror pod yet
    NoMirror,
    /// not held, as the daemon cannot see its IPs in its netns
    NoAddress,
    /// not held, as it has ended or its pod is gone
    Ended,
    /// not gated, as the gate was not in the CNI chain or the daemon did not answer
    NotGated,
}

impl GateOutcome {
    /// Whether the pod starts although its IP is not known to be in force, and nobody has opted for
    /// that.
    pub fn is_miss(&self) -> bool {
        matches!(
            self,
            Self::TimedOut(_) | Self::NoMirror | Self::NoAddress | Self::NotGated
        )
    }

    /// What `kubectl describe` is to show, if the sandbox may not start.
    pub fn refusal(&self) -> Option<String> {
        let Self::Refused(awaited) = self else {
            return None;
        };
        let cure = awaited.cure();
        Some(format!(
            "the pod may not start before its network policy applies, and the gate waited in vain for {awaited}; {cure}"
        ))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum GateState {
    #[default]
    Off,
    /// The gate is turned on, but is not in the CNI chain.
    Disconnected,
    Holding,
}
