//! A workload as kubectl names it, and which pods are its own.

use std::fmt;

use crate::audit::cron_job_by_name;

/// Each kind with its short name and its API group.
const KINDS: [(&str, &str, &str); 7] = [
    ("Deployment", "deploy", "apps"),
    ("StatefulSet", "sts", "apps"),
    ("DaemonSet", "ds", "apps"),
    ("ReplicaSet", "rs", "apps"),
    ("Job", "job", "batch"),
    ("CronJob", "cj", "batch"),
    ("ReplicationController", "rc", ""),
];
/// The apiserver cuts a generated name's prefix to this length, and adds five characters.
const MAX_PREFIX: usize = 58;

#[derive(Debug, PartialEq)]
pub struct Workload {
    kind: &'static str,
    name: String,
}

impl Workload {
    /// `kind` is like `deploy`, `deployments`, `Deployment` or `deployment.apps`.
    pub fn new(kind: &str, name: &str) -> Option<Self> {
        let kind = kind.to_ascii_lowercase();
        let (word, qualifier) = kind.split_once('.').unwrap_or((&kind, ""));
        let (kind, ..) = KINDS.into_iter().find(|&(kind, short, group)| {
            let is_named =
                word == short || kind.eq_ignore_ascii_case(word.strip_suffix('s').unwrap_or(word));
            is_named && ["", group].contains(&qualifier.trim_start_matches("v1."))
        })?;
        let name = name.to_owned();
        Some(Self { kind, name })
    }

    /// `controller` is like `Job/backup`. For a Deployment's pod it names the Deployment.
    pub fn owns(&self, pod: &str, controller: &str) -> bool {
        match self.kind {
            "CronJob" => cron_job_by_name(controller) == Some(self.to_string()),
            "ReplicaSet" if controller.starts_with("Deployment/") => {
                let prefix = format!("{:.MAX_PREFIX$}", format!("{}-", self.name));
                pod.strip_prefix(&prefix).is_some_and(|it| it.len() == 5)
            }
            _ => controller == self.to_string(),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_owns_its_pods_and_not_those_of_a_namesake() {
        for (kind, name, pod, controller, is_own) in [
            ("deploy", "web", "web-5d4f-abcde", "Deployment/web", true),
            ("deploy", "web", "web-0", "StatefulSet/web", false),
            ("rs", "web-5d4f", "web-5d4f-abcde", "Deployment/web", true),
            ("rs", "web", "web-5d4f-abcde", "Deployment/web", false),
            ("rs", "web", "web-abcde", "ReplicaSet/web", true),
            ("cj", "dump", "dump-29000000-a", "Job/dump-29000000", true),
            ("cj", "dump", "dump-2-abcde", "Job/dump-2", false),
        ] {
            let workload = Workload::new(kind, name).unwrap();
            assert_eq!(workload.owns(pod, controller), is_own, "{workload} {pod}");
        }
    }
}
