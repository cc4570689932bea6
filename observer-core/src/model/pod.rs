//! A pod on the apiserver, trimmed to the fields in use while it is parsed.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{Ips, PodName, PodRef, SandboxId};

/// The annotations that the daemon writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    PodIps,
    SandboxId,
    NodeIps,
    CalicoPodIp,
    CalicoPodIps,
    AwsPodIps,
}

impl Key {
    const ALL: [Self; 6] = [
        Self::PodIps,
        Self::SandboxId,
        Self::NodeIps,
        Self::CalicoPodIp,
        Self::CalicoPodIps,
        Self::AwsPodIps,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PodIps => "podip-observer/pod-ips",
            Self::SandboxId => "podip-observer/sandbox-id",
            Self::NodeIps => "podip-observer/node-ips",
            Self::CalicoPodIp => "cni.projectcalico.org/podIP",
            Self::CalicoPodIps => "cni.projectcalico.org/podIPs",
            Self::AwsPodIps => "vpc.amazonaws.com/pod-ips",
        }
    }
}

pub type Annotations = BTreeMap<Key, String>;

const OPT_OUT: &str = "podip-observer/publish";
/// Far above what controllers and people put on a pod, and a bound on the daemon's memory.
const MAX_LABEL_BYTES: usize = 16 << 10;
/// Longer than any value that the daemon writes. A forged one that is longer fails its pod's patches.
const MAX_ANNOTATION_BYTES: usize = 256;
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    /// Succeeded or Failed, or a phase that this version does not know.
    Finished,
}

/// What network policy selects a pod by.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub labels: BTreeMap<String, String>,
    pub service_account: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Pod {
    pub name: PodName,
    pub uid: Arc<str>,
    /// For a static pod's mirror, the UID that the runtime knows.
    pub mirror_of: Option<Arc<str>>,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    /// `None` for a finished pod, of which a node can have thousands, and for labels past the limit.
    pub identity: Option<Arc<Identity>>,
    /// Its controller, like `Deployment/web`. Not kept for a finished pod.
    pub workload: Option<Arc<str>>,
    pub annotations: Annotations,
    pub has_other_annotations: bool,
    pub opted_out: bool,
    pub host_network: bool,
    pub raw_phase: Option<String>,
    /// As written, since anybody may have written them.
    pub status_ips: Vec<String>,
    /// The node's IPs, the primary one first.
    pub host_ips: Vec<String>,
    /// Kubelet has said that the pod has a ready sandbox, or has started its containers.
    pub kubelet_has_sandbox: bool,
}

impl Pod {
    pub fn is(&self, pod: &PodRef) -> bool {
        self.name == pod.name && *self.mirror_of.as_ref().unwrap_or(&self.uid) == pod.uid
    }

    pub fn phase(&self) -> Phase {
        match self.raw_phase.as_deref() {
            None | Some("Pending") => Phase::Pending,
            Some("Running" | "Unknown") => Phase::Running,
            Some(_) => Phase::Finished,
        }
    }

    pub fn is_live(&self) -> bool {
        self.phase() != Phase::Finished && self.deletion_timestamp.is_none()
    }

    /// `None` if the status holds something that is no set of pod IPs.
    pub fn status(&self) -> Option<Ips> {
        Ips::parse(self.status_ips.iter().map(String::as_str))
    }

    pub fn annotation(&self, key: Key) -> Option<&str> {
        self.annotations.get(&key).map(String::as_str)
    }

    pub fn has_receipt(&self) -> bool {
        self.annotations.contains_key(&Key::PodIps)
            || self.annotations.contains_key(&Key::SandboxId)
    }

    pub fn receipt_names(&self, sandbox: &SandboxId) -> bool {
        self.annotation(Key::SandboxId) == Some(sandbox.as_str())
    }

    pub fn receipt_ips(&self) -> Option<Ips> {
        Ips::parse(self.annotation(Key::PodIps)?.split(','))
    }

    pub fn status_matches_receipt(&self) -> bool {
        self.receipt_ips()
            .is_some_and(|ips| self.status() == Some(ips))
    }

    /// Whether this version is known to precede `other`.
    pub fn is_older_than(&self, other: &Self) -> bool {
        match (
            self.resource_version.parse::<u128>(),
            other.resource_version.parse::<u128>(),
        ) {
            (Ok(own), Ok(other)) => own < other,
            _ => false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

impl Metadata {
    fn workload(&self) -> Option<Arc<str>> {
        let Owner { kind, name, .. } = self.owner_references.iter().find(|it| it.controller)?;
        let hash = self.labels.get("pod-template-hash");
        Some(
            match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
                Some(deployment) => format!("Deployment/{deployment:.253}").into(),
                None => format!("{kind:.63}/{name:.253}").into(),
            },
        )
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
    service_account_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Option<String>,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
    #[serde(rename = "hostIPs")]
    host_ips: Vec<PodIp>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl From<Wire> for Pod {
    fn from(
        Wire {
            metadata,
            spec,
            status,
        }: Wire,
    ) -> Self {
        let is_finished = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let workload = metadata.workload().filter(|_| !is_finished);
        let label_bytes = metadata
            .labels
            .iter()
            .map(|(key, value)| key.len() + value.len());
        let keeps_labels = !is_finished && label_bytes.sum::<usize>() <= MAX_LABEL_BYTES;
        let mut others = metadata.annotations;
        let cut = |value: &str| value[..value.floor_char_boundary(MAX_ANNOTATION_BYTES)].to_owned();
        let annotations = Key::ALL
            .into_iter()
            .filter_map(|key| Some((key, cut(&others.remove(key.name())?))))
            .collect();
        let sandbox_condition = status
            .conditions
            .iter()
            .find(|c| c.r#type == "PodReadyToStartContainers");
        Self {
            name: PodName::new(&metadata.namespace, &metadata.name),
            uid: metadata.uid.into(),
            mirror_of: others.get(MIRROR).map(|uid| cut(uid).into()),
            resource_version: metadata.resource_version,
            deletion_timestamp: metadata.deletion_timestamp,
            identity: keeps_labels.then(|| {
                Arc::new(Identity {
                    labels: metadata.labels,
                    service_account: spec.service_account_name,
                })
            }),
            workload,
            annotations,
            has_other_annotations: !others.is_empty(),
            opted_out: opts_out(&others),
            host_network: spec.host_network,
            kubelet_has_sandbox: sandbox_condition
                .map_or(status.phase.as_deref() == Some("Running"), |c| {
                    c.status == "True"
                }),
            raw_phase: status.phase,
            status_ips: status.pod_ips.into_iter().map(|entry| entry.ip).collect(),
            host_ips: match status.host_ips {
                ips if ips.is_empty() => Vec::from_iter(status.host_ip),
                ips => ips.into_iter().map(|entry| entry.ip).collect(),
            },
        }
    }
}

pub(super) fn opts_out(annotations: &BTreeMap<String, String>) -> bool {
    let value = annotations.get(OPT_OUT).map_or("", |value| value.trim());
    ["false", "no", "off", "none", "0"]
        .iter()
        .any(|no| value.eq_ignore_ascii_case(no))
}
