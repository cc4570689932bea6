//! kube-router polices the pods whose `status.hostIP` is its node's. Kubelet writes that with its
//! first status, which in a burst can come seconds after the pod has started.

use anyhow::Result;
use lab::engines::{Engine, Trial};
use lab::{Lab, Namespace, Options, Pod, deploy, wait_until};
use serde_json::json;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn kube_router_polices_a_pod_before_kubelets_first_status() -> Result<()> {
    let lab = Lab::start(Options {
        nodes: 1,
        ..Engine::KubeRouter.lab_options()
    })?;
    let _engine = Engine::KubeRouter.start(&lab)?;
    let _release = deploy::install(&lab, &json!({}))?;
    let trial = Trial::set_up(&lab, &lab)?;
    let pods = &trial.pods;
    keep_kubelet_from_writing(&lab, pods)?;

    pods.create(trial.client("client").label(UNREPORTED, ""))?;
    trial.wait_policed("client")?;
    let early = pods.get("client")?;
    assert!(
        early["status"]["startTime"].is_null(),
        "kubelet has written"
    );

    let unlabel = json!({"metadata": {"labels": {UNREPORTED: null}}});
    lab.api().patch(&pods.path("pods/client"), &unlabel)?;
    let reported = pods.wait_first("client", "run", Pod::is_running)?.pod;
    for field in ["hostIP", "hostIPs", "podIPs"] {
        assert_eq!(early["status"][field], reported["status"][field], "{field}");
    }
    assert!(trial.dial_from("client")?.follows_policy());
    Ok(())
}

/// The label of pods whose status kubelet cannot write.
pub const UNREPORTED: &str = "unreported";

/// Makes kubelet late for as long as a test needs, which its rate limit does only by chance.
/// It takes a pod named `settled`.
pub fn keep_kubelet_from_writing(lab: &Lab, pods: &Namespace) -> Result<()> {
    let rule = format!(
        "!object.metadata.?labels.{UNREPORTED}.hasValue() || \
         request.userInfo.username.startsWith('system:serviceaccount:')"
    );
    lab.deny_status_writes("not-yet", &rule)?;
    let labelled = json!({"metadata": {"labels": {UNREPORTED: ""}}});
    let status = pods.path("pods/settled/status?dryRun=All");
    wait_until("status writes to be refused", || {
        let answer = lab.api().patch(&status, &labelled);
        Ok(answer.is_err_and(|error| format!("{error:#}").contains("not-yet")))
    })
}
