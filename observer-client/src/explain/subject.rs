//! Which pods a question is about, as kubectl spells it.

use std::net::IpAddr;

use anyhow::{Result, bail};
use observer_core::{PodName, parse_ip};

use super::{start::Start, workload::Workload};
use crate::{args::Scope, values};

const KINDS: [&str; 3] = ["pod", "pods", "po"];

#[derive(Debug, PartialEq)]
pub enum Subject {
    Pod {
        namespace: Option<String>,
        name: String,
    },
    Ip(IpAddr),
    Workload {
        workload: Workload,
        /// The pod that is meant if the kind is in fact a namespace.
        namesake: PodName,
    },
}

impl Subject {
    /// `web`, `pod/web`, `pod web`, `shop/web`, `deploy/web`, `deploy web` or an IP.
    pub fn parse(words: &[String]) -> Result<Option<Self>> {
        let is_kind = |word: &str| KINDS.contains(&&*word.to_ascii_lowercase());
        let (namespace, name) = match words {
            [] => return Ok(None),
            [word] => match parse_ip(word) {
                Ok(ip) => return Ok(Some(Self::Ip(ip))),
                Err(_) => values::qualified_name(word)?,
            },
            [kind, name] if is_kind(kind) => values::qualified_name(name)?,
            [kind, name] if Workload::new(kind, name).is_some() => {
                values::qualified_name(&format!("{kind}/{name}"))?
            }
            _ => bail!(
                "name one pod or workload, like pod/web or job/x; for several, use --selector"
            ),
        };
        if let Some(kind) = &namespace
            && let Some(workload) = Workload::new(kind, &name)
        {
            let namesake = PodName::new(kind, &name);
            return Ok(Some(Self::Workload { workload, namesake }));
        }
        let namespace = namespace.filter(|it| !is_kind(it));
        Ok(Some(Self::Pod { namespace, name }))
    }

    /// Where to search. An IP is unique in the cluster, so it needs no namespace.
    pub fn namespace<'a>(&self, scope: &'a Scope, default: &'a str) -> Option<&'a str> {
        let needs_one = matches!(self, Self::Workload { .. }) && !scope.all_namespaces;
        scope.namespace().or(needs_one.then_some(default))
    }

    pub fn fits(&self, start: &Start) -> bool {
        match self {
            Self::Pod { name, .. } => start.name == *name,
            Self::Ip(ip) => start.ips.contains(&ip.to_string()),
            Self::Workload { workload, .. } => workload.owns(&start.name, &start.workload),
        }
    }

    pub fn absence(&self) -> String {
        match self {
            Self::Pod { name, .. } => format!("found no pod named {name}"),
            Self::Ip(ip) => format!("found no pod that has or had {ip}"),
            Self::Workload { workload, .. } => format!("found no pod of {workload}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Option<Subject>> {
        Subject::parse(&Vec::from_iter(line.split(' ').map(String::from)))
    }

    #[test]
    fn a_pod_is_named_as_kubectl_names_it() {
        for (line, namespace, name) in [
            ("web", None, "web"),
            ("pod/web", None, "web"),
            ("Pods/web", None, "web"),
            ("po web", None, "web"),
            ("shop/web", Some("shop"), "web"),
            ("pod/10.0.0.7", None, "10.0.0.7"),
        ] {
            let (namespace, name) = (namespace.map(String::from), name.into());
            assert_eq!(parse(line).unwrap(), Some(Subject::Pod { namespace, name }));
        }
        for (line, ip) in [("10.0.0.7/24", "10.0.0.7"), ("FD00::7", "fd00::7")] {
            assert_eq!(parse(line).unwrap(), Some(Subject::Ip(ip.parse().unwrap())));
        }
        for line in ["pod/", "web db", "a/b/c", "web?watch=1", "job/", "job a/b"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_workload_is_named_as_kubectl_names_it() {
        for (line, expected) in [
            ("job/x", Some("Job/x")),
            ("jobs.batch/x", Some("Job/x")),
            ("deploy web", Some("Deployment/web")),
            ("Deployment/web", Some("Deployment/web")),
            ("deployments.v1.apps/web", Some("Deployment/web")),
            ("sts/db", Some("StatefulSet/db")),
            ("ds/agent", Some("DaemonSet/agent")),
            ("cronjobs dump", Some("CronJob/dump")),
            ("job.apps/x", None),
            ("shop/web", None),
        ] {
            let found = match parse(line).unwrap() {
                Some(Subject::Workload { workload, .. }) => Some(workload.to_string()),
                _ => None,
            };
            assert_eq!(found.as_deref(), expected, "{line}");
        }
    }
}
