//! The gate's flags.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use observer_core::{Engine, GateSettings, MAX_GATE_TIMEOUT, Namespaces, Strictness, Targets};

use super::{CniPaths, Switch};
use crate::cli::values::{self, Timeout};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Longer, since after a refusal a slow policy engine needs two more syncs before the pod can
/// start.
const STRICT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    #[value(alias = "false", alias = "no")]
    Off,
    #[value(alias = "true", alias = "yes")]
    On,
    Strict,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EngineName {
    None,
    Calico,
    KubeRouter,
    KubeNetworkPolicies,
}

#[derive(Args)]
#[group(skip)]
pub struct Gate {
    /// Whether to hold each new pod until its IP is in force; at the timeout, on lets it start and strict refuses it
    #[arg(long, value_enum, ignore_case = true, default_value = "off")]
    gate: Mode,
    /// The only namespaces whose pods a strict gate refuses; * matches any characters [default: all but the lenient]
    #[arg(long, value_name = "LIST", value_parser = values::namespaces)]
    gate_strict_namespaces: Vec<Namespaces>,
    /// Namespaces that a strict gate treats as under on; * matches any characters
    #[arg(long, value_name = "LIST", default_value = "kube-system", value_parser = values::namespaces)]
    gate_lenient_namespaces: Vec<Namespaces>,
    /// The policy engine that must show that it polices each pod
    #[arg(long, value_enum, ignore_case = true, default_value = "none")]
    gate_engine: EngineName,
    /// The longest hold, from the call of the gate's CNI plugin; at most 20s [default: 5s, and 15s under strict]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    gate_timeout: Option<Duration>,
    /// How long a strict gate goes on refusing once the node has no daemon's pod, or never
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = values::timeout)]
    pub gate_orphan_timeout: Timeout,
    /// Whether to be ready only while a strict gate's entry would outlive a reboot
    #[arg(long, value_enum, ignore_case = true, default_value = "on")]
    gate_require_persistence: Switch,
    /// How long a pod is held after the write, for policy engines to apply it
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    gate_settle: Duration,
    /// The subscribers on the socket that must acknowledge each pod
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::object_name)]
    gate_subscribers: Vec<String>,
    /// Whether to hold a pod up to 5s longer, until the Services in its annotation podip-observer/await-peers accept its connections
    #[arg(long, value_enum, ignore_case = true, default_value = "off")]
    gate_await_peers: Switch,
    /// Whether a strict gate pins its claims, and waits until a dry run shows that the keep rule's backstop guards them
    #[arg(long, value_enum, ignore_case = true, default_value = "off")]
    gate_awaits_keep_rule: Switch,
    /// A ConfigMap whose deletion, or whose entry gate: off, takes the gate out of the CNI chain
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = values::namespaced_name)]
    pub gate_config_map: Option<(String, String)>,
    #[command(flatten)]
    pub paths: CniPaths,
}

impl Gate {
    pub fn settings(
        &self,
        targets: Targets,
        included: &Namespaces,
        excluded: &Namespaces,
    ) -> Result<Option<GateSettings>> {
        if self.gate == Mode::Off {
            return Ok(None);
        }
        let is_strict = self.gate == Mode::Strict;
        let settings = GateSettings {
            timeout: (self.gate_timeout).unwrap_or(if is_strict {
                STRICT_TIMEOUT
            } else {
                TIMEOUT
            }),
            settle: self.gate_settle,
            subscribers: distinct(&self.gate_subscribers)
                .into_iter()
                .map(Into::into)
                .collect(),
            engine: match self.gate_engine {
                EngineName::None => None,
                EngineName::Calico => Some(Engine::Calico),
                EngineName::KubeRouter => Some(Engine::KubeRouter),
                EngineName::KubeNetworkPolicies => Some(Engine::KubeNetworkPolicies),
            },
            strictness: match is_strict {
                true => Strictness {
                    strict: true,
                    included_namespaces: included.clone(),
                    strict_namespaces: values::joined(&self.gate_strict_namespaces),
                    lenient_namespaces: values::joined(&self.gate_lenient_namespaces),
                },
                false => Strictness::default(),
            },
            awaits_backstop: is_strict && self.gate_awaits_keep_rule == Switch::On,
            awaits_peers: self.gate_await_peers == Switch::On,
            requires_persistence: self.gate_require_persistence == Switch::On,
        };
        let GateSettings {
            timeout, settle, ..
        } = settings;
        ensure!(
            timeout <= MAX_GATE_TIMEOUT,
            "--gate-timeout {timeout:?} could make kubelet take the runtime for dead; give at most {MAX_GATE_TIMEOUT:?}"
        );
        ensure!(
            settle < timeout,
            "--gate-settle {settle:?} would never end within --gate-timeout {timeout:?}; raise the timeout"
        );
        if let Some(engine) = settings.engine.filter(|it| it.needs_status()) {
            ensure!(
                targets.status,
                "{engine} reads only a pod's status, so it would never police a held pod; add status to --publish"
            );
        }
        ensure!(
            targets.writes() || !settings.subscribers.is_empty() || settings.engine.is_some(),
            "with --publish none the gate has nothing to wait for; name --gate-subscribers"
        );
        if is_strict && let Some(namespace) = strict_among(excluded, &settings.strictness) {
            bail!(
                "no pod of the excluded namespace {namespace} could pass a strict gate; add it to --gate-lenient-namespaces"
            );
        }
        Ok(Some(settings))
    }
}

/// Finds an excluded namespace that a strict gate would cover. Two patterns that overlap only in
/// part, such as `a*` and `*b`, are not detected.
fn strict_among<'a>(excluded: &'a Namespaces, strictness: &'a Strictness) -> Option<&'a str> {
    let strict = &strictness.strict_namespaces;
    (excluded.patterns().filter(|it| strict.includes(it)))
        .chain(strict.patterns().filter(|it| excluded.contains(it)))
        .find(|it| !strictness.lenient_namespaces.contains(it))
}

fn distinct(names: &[String]) -> Vec<String> {
    let names = BTreeSet::from_iter(names.iter().filter(|name| !name.is_empty()));
    names.into_iter().cloned().collect()
}
