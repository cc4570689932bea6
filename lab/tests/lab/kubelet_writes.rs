//! Status writes that the lab's kubelet does not make by itself, sent as it would send them.

use anyhow::Result;
use lab::{Lab, Pod, Service};
use serde_json::{Value, json};

/// The fields of a status that hold `ips`, or nulls for none.
pub fn ip_fields(ips: &[impl AsRef<str>]) -> Value {
    let entries: Vec<_> = ips.iter().map(|ip| json!({"ip": ip.as_ref()})).collect();
    match entries.first() {
        Some(primary) => json!({"podIP": primary["ip"], "podIPs": entries}),
        None => json!({"podIP": null, "podIPs": null}),
    }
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
        // The apiserver sorts a pod's managers by the second of their last write, and then by name.
        // A name before "lab" would change places when the second turns, which is a stored write.
        "--field-manager=stand-in-for-kubelet",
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
