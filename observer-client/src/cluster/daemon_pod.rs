//! A pod of the DaemonSet, trimmed to where it is and why it is not running.

use observer_core::chain::GATE_LABEL;
use serde_json::Value;

pub const CONTAINER: &str = "podip-observer";

pub struct DaemonPod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub has_strict_gate: bool,
    /// Why the daemon cannot be asked, if its container is not running.
    pub outage: Option<String>,
}

impl DaemonPod {
    pub(super) fn parse(pod: &Value) -> Option<Self> {
        // Anybody can give a pod the daemon's label, but few may use the host's network.
        if pod["spec"]["hostNetwork"] != true {
            return None;
        }
        let text = |path: &str| Some(pod.pointer(path)?.as_str()?.to_owned());
        // Until it is scheduled, only its affinity says which node it is for.
        let meant_for = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                         /nodeSelectorTerms/0/matchFields/0/values/0";
        Some(Self {
            namespace: text("/metadata/namespace")?,
            name: text("/metadata/name")?,
            node: text("/spec/nodeName").or_else(|| text(meant_for))?,
            has_strict_gate: pod["metadata"]["labels"][GATE_LABEL] == "strict",
            outage: outage(&pod["status"]),
        })
    }
}

fn outage(status: &Value) -> Option<String> {
    let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
    let Some(container) = containers.find(|it| it["name"] == CONTAINER) else {
        let why = status["conditions"][0]["message"]
            .as_str()
            .unwrap_or("it has no container yet");
        return Some(format!("the daemon's pod has not started: {why}"));
    };
    let (state, last) = (&container["state"], &container["lastState"]["terminated"]);
    let (_, now) = state
        .as_object()?
        .iter()
        .find(|(kind, _)| *kind != "running")?;
    // With the chart, an ended container's message is the end of its log.
    let words = [&state["terminated"], last, now].map(|it| it["message"].as_str());
    let words = words
        .into_iter()
        .flatten()
        .find_map(|it| it.trim().lines().last());
    let logged = words.and_then(|line| serde_json::from_str::<Value>(line).ok());
    let words = logged
        .as_ref()
        .and_then(|it| it["message"].as_str())
        .or(words);
    let reason = now["reason"].as_str().unwrap_or("stopped");
    let words = words.map_or(String::new(), |words| format!(": {words}"));
    Some(format!("the daemon is not running ({reason}){words}"))
}
