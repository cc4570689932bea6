//! What `fleet` says of one node.

use serde::{Deserialize, Serialize};

use crate::output;

pub const HEADING: [&str; 8] = [
    "NODE", "VERSION", "TIER", "GATE", "ENGINE", "HEALTH", "LATE", "PROBLEM",
];

/// What `status -o json` prints, trimmed to the fields that `fleet` shows. An older daemon lacks
/// those that have a default.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    version: String,
    tier: String,
    ready: bool,
    gate: String,
    #[serde(default)]
    gate_mode: String,
    erasures: String,
    erasures_detail: String,
    problems: Vec<String>,
    #[serde(default)]
    pub accepted_problems: Vec<String>,
    starts: Starts,
    #[serde(default)]
    found: Found,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Starts {
    early: u64,
    late: u64,
    unknown: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Found {
    engine: Finding,
    gate_engine: Finding,
}

#[derive(Default, Deserialize)]
struct Finding {
    value: String,
    how: String,
}

impl Status {
    pub fn has_gate(&self) -> bool {
        self.gate != "off"
    }

    /// The engine that the daemon has found and how, if its gate is on and does not wait for it.
    pub fn unawaited_engine(&self) -> Option<(&str, &str)> {
        let Finding { value, how } = &self.found.engine;
        (self.has_gate() && !value.is_empty() && *value != self.found.gate_engine.value)
            .then_some((value, how))
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub node: String,
    version: String,
    tier: String,
    gate: String,
    gate_mode: String,
    gate_engine: String,
    engine: String,
    health: &'static str,
    problems: Vec<String>,
    starts: Option<Starts>,
}

impl Line {
    pub fn without_status(node: String, health: &'static str, problem: String) -> Self {
        Self {
            node,
            health,
            problems: vec![problem],
            ..Self::default()
        }
    }

    pub fn new(node: String, status: Status) -> Self {
        let mut problems = status.problems;
        problems.retain(|it| !status.accepted_problems.contains(it));
        if !status.ready && problems.is_empty() {
            problems.push("waiting for the runtime".into());
        }
        let is_unprotected = matches!(&*status.erasures, "restored" | "unknown");
        let health = match (problems.is_empty(), is_unprotected) {
            (false, _) => "unhealthy",
            (true, true) => "unprotected",
            (true, false) => "ok",
        };
        problems.extend(is_unprotected.then_some(status.erasures_detail));
        Self {
            node,
            version: status.version,
            tier: status.tier,
            gate: status.gate,
            gate_mode: status.gate_mode,
            gate_engine: status.found.gate_engine.value,
            engine: status.found.engine.value,
            health,
            problems,
            starts: Some(status.starts),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }

    /// Adds a problem that the daemon cannot know of. It comes first, as it may explain the others.
    pub fn add_problem(&mut self, problem: String) {
        if self.starts.is_some() {
            self.health = "unhealthy";
        }
        self.problems.insert(0, problem);
    }

    /// For a cluster in which some node has the gate.
    pub fn require_gate(&mut self) {
        if self.starts.is_some() && self.gate != "holding" && self.health != "unhealthy" {
            self.add_problem("the gate holds no pod on this node".into());
        }
    }

    pub fn row(&self) -> Vec<String> {
        let late = |it: Starts| format!("{} of {}", it.late, it.late + it.early);
        let gate = match (&*self.gate_mode, &*self.gate) {
            ("", state) => state.to_owned(),
            (mode, "holding" | "off") => mode.to_owned(),
            (mode, state) => format!("{mode},{state}"),
        };
        output::cells(&[
            &self.node,
            &self.version,
            &self.tier,
            &gate,
            &self.engine,
            self.health,
            &self.starts.map_or(String::new(), late),
            &self.problems.join(" | "),
        ])
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// That of a released daemon that is well, but for the changes.
    pub fn status(changes: Value) -> Status {
        let mut status = json!({
            "version": "1", "tier": "fentry", "ready": true, "problems": [], "gate": "off",
            "erasures": "prevented", "erasuresDetail": "",
            "starts": {"early": 0, "late": 0, "unknown": 0},
        });
        for (name, value) in changes.as_object().unwrap() {
            status[name] = value.clone();
        }
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_daemon_is_ok_only_if_it_is_protected_and_holds_pods_where_others_do() {
        for (erasures, gate, is_gate_in_use, health) in [
            ("prevented", "off", false, "ok"),
            ("none", "holding", true, "ok"),
            ("restored", "off", false, "unprotected"),
            ("unknown", "holding", true, "unprotected"),
            ("prevented", "disconnected", true, "unhealthy"),
            ("prevented", "off", true, "unhealthy"),
        ] {
            let status = status(json!({"gate": gate, "erasures": erasures}));
            let mut line = Line::new("node".into(), status);
            if is_gate_in_use {
                line.require_gate();
            }
            assert_eq!((line.health, line.is_ok()), (health, health == "ok"));
        }
    }

    #[test]
    fn an_accepted_problem_leaves_a_node_ok_and_hides_no_other() {
        for (problems, shown) in [(&["reboot"][..], ""), (&["reboot", "denied"], "denied")] {
            let changes = json!({"problems": problems, "acceptedProblems": ["reboot"]});
            let line = Line::new("node".into(), status(changes));
            assert_eq!(line.problems.concat(), shown);
            assert_eq!(line.health == "ok", shown.is_empty());
        }
    }

    #[test]
    fn the_table_tells_the_modes_apart_and_json_keeps_the_state() {
        for (changes, cell) in [
            (json!({"gate": "off", "gateMode": "off"}), "off"),
            (json!({"gate": "holding", "gateMode": "on"}), "on"),
            (json!({"gate": "holding", "gateMode": "strict"}), "strict"),
            (
                json!({"gate": "disconnected", "gateMode": "strict"}),
                "strict,disconnected",
            ),
            (json!({"gate": "holding"}), "holding"),
        ] {
            let line = Line::new("node".into(), status(changes.clone()));
            assert_eq!(line.row()[3], cell);
            assert_eq!(json!(line)["gate"], changes["gate"]);
        }
    }

    #[test]
    fn it_shows_the_engine_that_the_daemon_has_found() {
        let found = json!({"found": {"engine": {"value": "calico", "how": ""}}});
        let line = Line::new("node".into(), status(found));
        assert_eq!((HEADING[4], &*line.row()[4]), ("ENGINE", "calico"));
        assert_eq!(json!(line)["engine"], "calico");
    }
}
