//! A pod of the DaemonSet, trimmed to where it is and why it is not running.

use jiff::{SignedDuration, Timestamp};
use observer_core::chain::GATE_LABEL;
use serde_json::Value;

use super::{items, text};

pub const CONTAINER: &str = "podip-observer";
const OOM_KILLED: &str = "was killed for lack of memory (OOMKilled); unless the whole node has run out, \
    raise the chart's resources.limits.memory";
/// Kubelet remembers a kill for as long as the pod lives.
const OOM_KILL_REMEMBERED: SignedDuration = SignedDuration::from_mins(3);

pub struct DaemonPod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub has_strict_gate: bool,
    /// Why the daemon cannot be asked, if its container is not running.
    pub outage: Option<String>,
    /// When the container before the running one was killed for memory, if it was.
    oom_killed_at: Option<Timestamp>,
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
            oom_killed_at: container(&pod["status"]).and_then(restarted_after_oom_at),
        })
    }

    /// The problem, if the daemon runs again after a recent kill.
    pub fn recent_oom_kill(&self, now: Timestamp) -> Option<String> {
        let at = (self.oom_killed_at).filter(|&at| now.duration_since(at) < OOM_KILL_REMEMBERED)?;
        Some(format!("at {at} the daemon {OOM_KILLED}"))
    }
}

fn container(status: &Value) -> Option<&Value> {
    items(&status["containerStatuses"]).find(|it| it["name"] == CONTAINER)
}

fn was_oom_killed(termination: &Value) -> bool {
    termination["reason"] == "OOMKilled"
}

fn restarted_after_oom_at(container: &Value) -> Option<Timestamp> {
    let last = Some(&container["lastState"]["terminated"]).filter(|it| was_oom_killed(it))?;
    container["state"].get("running")?;
    text(&last["finishedAt"]).parse().ok()
}

fn outage(status: &Value) -> Option<String> {
    let Some(container) = container(status) else {
        let why = items(&status["conditions"]).find_map(|it| it["message"].as_str());
        let why = why.unwrap_or("it has no container yet");
        return Some(format!("the daemon's pod has not started: {why}"));
    };
    let (_, state) =
        (container["state"].as_object()?.iter()).find(|(kind, _)| *kind != "running")?;
    let reason = state["reason"].as_str().unwrap_or("stopped");
    // Any other reason, such as a failed pull, has nothing to do with how the last container ended.
    let cause = match reason {
        "CrashLoopBackOff" => &container["lastState"]["terminated"],
        _ => state,
    };
    if was_oom_killed(cause) {
        return Some(format!("the daemon is not running, as it {OOM_KILLED}"));
    }
    let words = last_words(cause).or_else(|| last_words(state));
    let words = words.map_or(String::new(), |words| format!(": {words}"));
    Some(format!("the daemon is not running ({reason}){words}"))
}

/// With the chart, an ended container's message is the end of its log.
fn last_words(state: &Value) -> Option<String> {
    let line = text(&state["message"]).trim().lines().last()?;
    let logged: Value = serde_json::from_str(line).unwrap_or_default();
    Some(logged["message"].as_str().unwrap_or(line).to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(state: Value, last: Value) -> DaemonPod {
        let container = json!({"name": "podip-observer", "state": state, "lastState": last});
        let pod = json!({
            "metadata": {"namespace": "kube-system", "name": "daemon"},
            "spec": {"hostNetwork": true, "nodeName": "node"},
            "status": {"containerStatuses": [container]},
        });
        DaemonPod::parse(&pod).unwrap()
    }

    fn ended(reason: &str) -> Value {
        json!({"terminated": {
            "reason": reason, "finishedAt": "2000-01-01T12:00:00Z", "message": r#"{"message": "starting"}"#,
        }})
    }

    #[test]
    fn an_outage_names_its_own_cause() {
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": "kubelet says"}});
        for (state, last, end) in [
            (ended("OOMKilled"), json!({}), "limits.memory"),
            (
                waiting("CrashLoopBackOff"),
                ended("OOMKilled"),
                "limits.memory",
            ),
            (waiting("CrashLoopBackOff"), ended("Error"), ": starting"),
            (waiting("CrashLoopBackOff"), json!({}), ": kubelet says"),
            (ended("Error"), ended("OOMKilled"), ": starting"),
            (
                waiting("ErrImagePull"),
                ended("OOMKilled"),
                ": kubelet says",
            ),
            (waiting("ErrImagePull"), ended("Error"), ": kubelet says"),
        ] {
            let outage = pod(state, last).outage.unwrap();
            assert!(outage.ends_with(end), "{outage}");
        }
    }

    #[test]
    fn a_restarted_daemon_is_said_to_have_been_killed_for_some_minutes() {
        for (reason, now, is_said) in [
            ("OOMKilled", "12:01:00", true),
            ("OOMKilled", "11:59:50", true),
            ("OOMKilled", "12:04:30", false),
            ("Error", "12:01:00", false),
        ] {
            let pod = pod(json!({"running": {}}), ended(reason));
            let kill = pod.recent_oom_kill(format!("2000-01-01T{now}Z").parse().unwrap());
            assert_eq!(kill.is_some_and(|it| it.contains("OOMKilled")), is_said);
            assert_eq!(pod.outage, None);
        }
    }
}
