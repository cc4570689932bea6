//! One TCP connection from a pod's shell, and whether its first SYN was answered.

use anyhow::{Context, Result};

/// Long enough for a second SYN, which comes after a second.
const TIMEOUT_SECONDS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dial {
    FirstAttempt,
    /// It connected, but the pod's kernel has retransmitted something since the pod began.
    Retried,
    Failed,
}

impl Dial {
    /// A script that connects once and prints one line, which starts with `label`.
    pub fn script(label: &str, ip: &str, port: u16) -> String {
        // The kernel repeats a dropped SYN unasked, which only its counters show.
        let connect = format!("nc -w {TIMEOUT_SECONDS} {ip} {port} -e true 2>/dev/null");
        format!("({connect}; echo {label} $? $(grep ^Tcp: /proc/net/snmp))")
    }

    /// Reads the line that [`Dial::script`] printed for `label`.
    pub fn parse(label: &str, output: &str) -> Result<Self> {
        let (code, counters) = output
            .lines()
            .find_map(|line| line.strip_prefix(label)?.strip_prefix(' ')?.split_once(' '))
            .with_context(|| format!("no line for the {label} dial in {output:?}"))?;
        Ok(match (code, retransmissions(counters)?) {
            ("0", 0) => Self::FirstAttempt,
            ("0", _) => Self::Retried,
            _ => Self::Failed,
        })
    }

    pub fn connected(self) -> bool {
        self != Self::Failed
    }
}

/// How many TCP segments a netns has retransmitted, from the text of its `/proc/net/snmp`.
pub fn retransmissions(snmp: &str) -> Result<u64> {
    let mut rows = snmp.split("Tcp:").skip(1).map(str::split_whitespace);
    let mut counters = rows
        .next()
        .zip(rows.next())
        .into_iter()
        .flat_map(|(names, values)| names.zip(values));
    let (_, count) = counters
        .find(|(name, _)| *name == "RetransSegs")
        .with_context(|| format!("no TCP counters in {snmp:?}"))?;
    Ok(count.parse()?)
}
