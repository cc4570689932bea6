//! A pod on the apiserver, trimmed to the fields in use while it is parsed.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{
    AWAIT_PEERS, Claim, Ips, PodName, PodRef, SandboxId,
    peers::MAX_PEER_ANNOTATION_BYTES,
    status::{ContainerList, SANDBOX_CONDITION, Status},
};
use crate::DAEMON_LABEL;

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
    /// The daemon's own keys. The others belong to Calico and AWS.
    pub(crate) const OWN: [Self; 3] = [Self::PodIps, Self::SandboxId, Self::NodeIps];
    pub(crate) const ALL: [Self; 6] = [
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
/// A label takes about 150 bytes in memory, however short it is.
const MAX_LABELS: usize = 256;
/// Longer than any annotation that the daemon writes. A longer one is cut.
pub(crate) const MAX_ANNOTATION_BYTES: usize = 256;
const MAX_CLAIM_BYTES: usize = 1024;
/// The apiserver allows 256 KiB, of which the daemon's annotations need less than one.
const ROOM_FOR_OTHER_ANNOTATIONS: usize = 255 << 10;
/// On a pod with more annotations than about this, the confine policy lets the daemon only remove its own.
const MAX_OTHER_ANNOTATIONS: usize = 1000;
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

/// The condition that holds the claim, as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimCondition {
    pub index: usize,
    /// `None` if it is malformed.
    pub claim: Option<Claim>,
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
    pub lacks_room_for_annotations: bool,
    pub opted_out: bool,
    /// The annotation that names its peers. One that is too long is cut, but stays too long.
    pub peers: Option<Arc<str>>,
    pub host_network: bool,
    pub runtime_class: Option<Arc<str>>,
    pub raw_phase: Option<String>,
    /// Kept as text, since anybody may have written anything there.
    pub status_ips: Vec<String>,
    /// The node's IPs, the primary one first.
    pub host_ips: Vec<String>,
    /// Kubelet has said that the pod has a ready sandbox, or has started its containers.
    pub kubelet_has_sandbox: bool,
    /// See [`Claim::progress`].
    pub progress: u64,
    /// The list whose first entry is the container that starts first.
    pub first_container_list: Option<ContainerList>,
    pub condition_count: usize,
    /// The first condition besides the claim has a `lastProbeTime`, as none of kubelet's usual ones does.
    pub is_first_condition_probed: bool,
    /// The index of the `Ready` condition, while that is true.
    pub ready_condition: Option<usize>,
    pub claim_condition: Option<Box<ClaimCondition>>,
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

    /// A pod that is being deleted is live too, since its containers may run for a long time yet.
    pub fn is_live(&self) -> bool {
        self.phase() != Phase::Finished
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// `None` if the status holds something that is no set of pod IPs.
    pub fn status(&self) -> Option<Ips> {
        Ips::parse(self.status_ips.iter().map(String::as_str))
    }

    pub fn annotation(&self, key: Key) -> Option<&str> {
        self.annotations.get(&key).map(String::as_str)
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        self.claim_condition.as_ref()?.claim.as_ref()
    }

    /// The claim, if the status holds its IPs.
    fn claim_on_status(&self) -> Option<&Claim> {
        self.claim().filter(|it| self.status() == Some(it.ips()))
    }

    /// The status holds IPs, and they are the claim's.
    pub(crate) fn has_claimed_ips(&self) -> bool {
        self.claim_on_status().is_some_and(|it| !it.ips.is_empty())
    }

    /// The claim, for as long as kubelet has not reported its IPs.
    pub(crate) fn active_claim(&self) -> Option<&Claim> {
        self.claim_on_status()
            .filter(|it| it.progress == self.progress)
    }

    /// Kubelet has a ready sandbox, and the IPs in the status are not there only on our word.
    pub(crate) fn has_kubelets_ips(&self) -> bool {
        self.kubelet_has_sandbox && self.active_claim().is_none()
    }

    /// The claim, unless its IPs have been taken back.
    pub(crate) fn claim_with_ips(&self) -> Option<&Claim> {
        self.claim().filter(|it| !it.ips.is_empty())
    }

    /// A receipt says what has been published: the claim does, and without one the annotations.
    pub(crate) fn has_receipt(&self) -> bool {
        self.claim_with_ips().is_some()
            || self.annotations.contains_key(&Key::PodIps)
            || self.annotations.contains_key(&Key::SandboxId)
    }

    pub(crate) fn receipt_sandbox(&self) -> Option<&str> {
        let claimed = self.claim_with_ips().map(|it| it.sandbox.as_str());
        claimed.or(self.annotation(Key::SandboxId))
    }

    pub(crate) fn receipt_names(&self, sandbox: &SandboxId) -> bool {
        self.receipt_sandbox() == Some(sandbox.as_str())
    }

    pub(crate) fn receipt_ips(&self) -> Option<Ips> {
        (self.claim_with_ips().map(Claim::ips)).or_else(|| self.annotated_ips())
    }

    pub(crate) fn annotated_ips(&self) -> Option<Ips> {
        Ips::parse(self.annotation(Key::PodIps)?.split(','))
    }

    pub(crate) fn is_annotated_with(&self, sandbox: &SandboxId, ips: Ips) -> bool {
        self.annotation(Key::SandboxId) == Some(sandbox.as_str())
            && self.annotated_ips() == Some(ips)
    }

    /// The pod to make dry runs on. The daemon's own is best, since it stays and no tenant controls it.
    pub fn best_for_trial<'a>(pods: impl Iterator<Item = &'a Arc<Self>>) -> Option<&'a Arc<Self>> {
        let live = pods.filter(|pod| pod.is_live());
        live.max_by_key(|pod| {
            (
                pod.is_daemon(),
                !pod.is_deleting(),
                !pod.lacks_room_for_annotations,
            )
        })
    }

    pub fn is_daemon(&self) -> bool {
        let (key, value) = DAEMON_LABEL;
        let name = (self.identity.as_ref()).and_then(|it| it.labels.get(key));
        self.host_network && name.is_some_and(|name| name == value)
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
    runtime_class_name: Option<Arc<str>>,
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
        let keeps_labels = !is_finished
            && metadata.labels.len() <= MAX_LABELS
            && label_bytes.sum::<usize>() <= MAX_LABEL_BYTES;
        let mut others = metadata.annotations;
        let lacks_room_for_annotations = lacks_room(&others);
        let cut = |value: &str| value[..value.floor_char_boundary(MAX_ANNOTATION_BYTES)].to_owned();
        let annotations = Key::ALL
            .into_iter()
            .filter_map(|key| Some((key, cut(&others.remove(key.name())?))))
            .collect();
        let kubelet_has_sandbox = match status.condition(SANDBOX_CONDITION) {
            Some((_, condition)) => condition.status == "True",
            None => status.phase.as_deref() == Some("Running"),
        };
        let claim_condition = status.condition(Claim::TYPE).map(|(index, condition)| {
            let is_worth_keeping = !is_finished && condition.message.len() <= MAX_CLAIM_BYTES;
            let claim = is_worth_keeping.then(|| status.claim()).flatten();
            Box::new(ClaimCondition { index, claim })
        });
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
            lacks_room_for_annotations,
            opted_out: opts_out(&others),
            peers: (others.get(AWAIT_PEERS).filter(|_| !is_finished))
                .map(|it| it[..it.ceil_char_boundary(MAX_PEER_ANNOTATION_BYTES + 1)].into()),
            host_network: spec.host_network,
            runtime_class: spec.runtime_class_name,
            kubelet_has_sandbox,
            progress: status.progress(),
            first_container_list: status.first_container_list(),
            condition_count: status.conditions.len(),
            is_first_condition_probed: status.conditions.is_first_probed(),
            ready_condition: status.true_condition("Ready"),
            claim_condition,
            raw_phase: status.phase,
            status_ips: status.pod_ips.into_iter().map(|entry| entry.ip).collect(),
            host_ips: match status.host_ips {
                ips if ips.is_empty() => Vec::from_iter(status.host_ip),
                ips => ips.into_iter().map(|entry| entry.ip).collect(),
            },
        }
    }
}

fn lacks_room(annotations: &BTreeMap<String, String>) -> bool {
    let is_own = |name: &str| Key::OWN.iter().any(|key| key.name() == name);
    let others = annotations.iter().filter(|(name, _)| !is_own(name));
    let bytes: usize = others.map(|(name, value)| name.len() + value.len()).sum();
    bytes > ROOM_FOR_OTHER_ANNOTATIONS || annotations.len() > MAX_OTHER_ANNOTATIONS
}

pub(super) fn opts_out(annotations: &BTreeMap<String, String>) -> bool {
    let value = annotations.get(OPT_OUT).map_or("", |value| value.trim());
    ["false", "no", "off", "none", "0"]
        .iter()
        .any(|no| value.eq_ignore_ascii_case(no))
}
