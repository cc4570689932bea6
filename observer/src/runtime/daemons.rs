//! The sandboxes of the daemon's own pods.

use std::collections::HashMap;

use anyhow::{Context, Result};
use observer_core::{
    Detail, Inspected, PodName,
    chain::{DAEMON_LABEL, GATE_LABEL, Standing},
};

use super::{LIST_SANDBOXES, Runtime, TIMEOUT, messages};

/// Kubelet sets these two labels on each sandbox, overriding any that the pod has.
const NAMESPACE_LABEL: &str = "io.kubernetes.pod.namespace";
const UID_LABEL: &str = "io.kubernetes.pod.uid";
const DAEMON_SET_LABEL: &str = "pod-template-generation";

pub struct DaemonSandbox {
    pub pod: PodName,
    is_ready: bool,
    labels: HashMap<String, String>,
}

impl DaemonSandbox {
    pub fn standing(&self) -> Standing {
        Standing::of_sandbox(
            self.labels.get(GATE_LABEL).map(String::as_str),
            self.is_ready,
        )
    }

    pub fn has_daemon_set(&self) -> bool {
        self.labels.contains_key(DAEMON_SET_LABEL)
    }
}

impl Runtime {
    pub async fn daemon_sandboxes(&self, namespace: &str) -> Result<Vec<DaemonSandbox>> {
        self.daemon_sandboxes_with((NAMESPACE_LABEL, namespace))
            .await
    }

    /// `None` if the daemon runs in no pod, or in one without the daemon's label or the host's
    /// network.
    pub async fn own_sandbox(&self, pod_uid: Option<&str>) -> Result<Option<DaemonSandbox>> {
        let Some(uid) = pod_uid else { return Ok(None) };
        Ok(self.daemon_sandboxes_with((UID_LABEL, uid)).await?.pop())
    }

    async fn daemon_sandboxes_with(&self, label: (&str, &str)) -> Result<Vec<DaemonSandbox>> {
        const NO_ANSWER: &str = "the runtime does not list the daemon's pod";
        let labels = [DAEMON_LABEL, label].map(|(key, value)| (key.into(), value.into()));
        let filter = Some(messages::Filter {
            labels: labels.into(),
            ..messages::Filter::default()
        });
        let list = self.call(LIST_SANDBOXES, messages::ListRequest { filter }, TIMEOUT);
        let list: messages::LabelledList = list.await.context(NO_ANSWER)?;
        let mut sandboxes = Vec::new();
        for item in list.items {
            // Anybody can give a pod the daemon's label, but few may use the host's network.
            let inspected = self.inspect(&item.id.as_str().into(), Detail::Ips).await;
            if matches!(inspected.context(NO_ANSWER)?, Inspected::Report(it) if it.host_network) {
                let metadata = item.metadata.unwrap_or_default();
                sandboxes.push(DaemonSandbox {
                    pod: PodName::new(&metadata.namespace, &metadata.name),
                    is_ready: item.state == messages::READY,
                    labels: item.labels,
                });
            }
        }
        Ok(sandboxes)
    }
}
