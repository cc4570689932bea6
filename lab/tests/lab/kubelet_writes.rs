//! Status writes that the lab's kubelet does not make by itself, sent as it would send them.

use anyhow::Result;
use lab::{Lab, Pod, Service, merge};
use serde_json::{Map, Value, json};

pub const SANDBOX_READY: &str = "PodReadyToStartContainers";

/// The fields of a status that hold `ips`, or nulls for none.
pub fn ip_fields(ips: &[impl AsRef<str>]) -> Value {
    let entries: Vec<_> = ips.iter().map(|ip| json!({"ip": ip.as_ref()})).collect();
    match entries.first() {
        Some(primary) => json!({"podIP": primary["ip"], "podIPs": entries}),
        None => json!({"podIP": null, "podIPs": null}),
    }
}

/// What kubelet 1.36 writes once a sandbox is up (`Kubelet.OnPodSandboxReady`): the status that it
/// cached before making the sandbox, with that one condition replaced.
pub fn announcement(cached: &Pod) -> Value {
    let mut status = cached["status"].clone();
    merge(&mut status, &ip_fields(&cached.ips()));
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        if condition["type"] == SANDBOX_READY {
            *condition = json!({
                "type": SANDBOX_READY,
                "status": "True",
                "lastTransitionTime": now,
                "observedGeneration": cached["metadata"]["generation"],
            });
        }
    }
    status
}

pub fn sandbox_condition(pod: &Pod) -> &Value {
    tools::chart::items(&pod["status"]["conditions"])
        .find(|condition| condition["type"] == SANDBOX_READY)
        .unwrap_or(&Value::Null)
}

/// Patches the pod so that its status is `status`. Returns what the apiserver made of it.
pub fn write_as_kubelet(lab: &Lab, pod: &Pod, status: &Value) -> Result<Pod> {
    let mut replacement: Map<_, _> = serde_json::from_value(status.clone())?;
    replacement.insert("$patch".into(), "replace".into());
    let patch = json!({"metadata": {"uid": pod.uid()}, "status": replacement});
    patch_as_kubelet(lab, pod, &patch)
}

/// Sends a strategic merge patch to the pod's status, with kubelet's own certificate.
pub fn patch_as_kubelet(lab: &Lab, pod: &Pod, patch: &Value) -> Result<Pod> {
    // Given a name instead of a file, kubectl would first read the status, which a node may not.
    let file = lab.path("patched-pod.json");
    tools::write(&file, pod.to_string())?;
    let written = lab.kubectl(&[
        &format!(
            "--kubeconfig={}",
            lab.path("pki/kubelet.kubeconfig").display()
        ),
        "patch",
        &format!("--filename={}", file.display()),
        "--subresource=status",
        "--output=json",
        &format!("--patch={patch}"),
    ])?;
    Ok(Pod(serde_json::from_str(&written)?))
}

/// Runs `job` while the real kubelet writes nothing.
pub fn with_kubelet_frozen<T>(lab: &Lab, job: impl FnOnce() -> T) -> Result<T> {
    struct Thaw<'a>(&'a Lab);
    impl Drop for Thaw<'_> {
        fn drop(&mut self) {
            if let Err(error) = self.0.signal_service(Service::Kubelet, libc::SIGCONT) {
                eprintln!("cannot let kubelet go on: {error:#}");
            }
        }
    }
    lab.signal_service(Service::Kubelet, libc::SIGSTOP)?;
    let _thaw = Thaw(lab);
    Ok(job())
}
