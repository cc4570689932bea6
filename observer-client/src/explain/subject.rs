//! Which pods a question is about, as kubectl spells it.

use std::net::IpAddr;

use anyhow::{Result, bail};
use observer_core::parse_ip;

use super::start::Start;
use crate::values;

const KINDS: [&str; 3] = ["pod", "pods", "po"];

#[derive(Debug, PartialEq)]
pub enum Subject {
    Pod {
        namespace: Option<String>,
        name: String,
    },
    Ip(IpAddr),
}

impl Subject {
    /// `web`, `pod/web`, `pod web`, `shop/web` or an IP.
    pub fn parse(words: &[String]) -> Result<Option<Self>> {
        let is_kind = |word: &str| KINDS.contains(&&*word.to_ascii_lowercase());
        let (namespace, name) = match words {
            [] => return Ok(None),
            [word] => match parse_ip(word) {
                Ok(ip) => return Ok(Some(Self::Ip(ip))),
                Err(_) => values::qualified_name(word)?,
            },
            [kind, name] if is_kind(kind) => values::qualified_name(name)?,
            _ => bail!("name one pod, like pod/web; for several, use --selector"),
        };
        let namespace = namespace.filter(|it| !is_kind(it));
        Ok(Some(Self::Pod { namespace, name }))
    }

    pub fn fits(&self, start: &Start) -> bool {
        match self {
            Self::Pod { name, .. } => start.name == *name,
            Self::Ip(ip) => start.ips.contains(&ip.to_string()),
        }
    }

    pub fn absence(&self) -> String {
        match self {
            Self::Pod { name, .. } => format!("found no pod named {name}"),
            Self::Ip(ip) => format!("found no pod that has or had {ip}"),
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
        for line in ["pod/", "web db", "a/b/c", "web?watch=1"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
