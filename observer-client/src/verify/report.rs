//! What a trial found. The JSON is a stable interface.

use std::{fmt, io};

use serde::Serialize;

use super::{
    gaps::Gap,
    rows::{Row, Tally},
    verdict::Verdict,
};
use crate::output;

#[derive(Serialize)]
pub struct Report {
    pub nodes: Vec<String>,
    pub families: Vec<&'static str>,
    pub engine: Option<String>,
    pub gaps: Vec<Gap>,
    pub rows: Vec<Row>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Report {
    pub fn print(&self) -> io::Result<()> {
        if !self.rows.is_empty() {
            output::line(format!(
                "\nA policy lets each new pod connect to one peer and nothing else.\n\
                 As its first action, each dialled that peer and a forbidden one, over {}.\n",
                self.families.join(" and ")
            ))?;
            let line = |clients: &dyn fmt::Display,
                        peers: &dyn fmt::Display,
                        without: &str,
                        with: &str| {
                output::line(format!("{clients:13}{peers:13}{without:38}{with}"))
            };
            let heading = format!("{:18}forbidden peer", "allowed peer");
            line(&"", &"", "kubelet alone", "with podip-observer")?;
            line(&"pods", &"peers", &heading, &heading)?;
            for row in &self.rows {
                let without = row.without.as_ref().map(Tally::cells);
                let without = without.unwrap_or("not run, as the gate is strict".into());
                line(&row.clients, &row.peers, &without, &row.with.cells())?;
            }
        }
        output::line(format!("\n{}", self.verdict.message))
    }
}
