//! What a trial found. The JSON is a stable interface.

use std::{fmt, io};

use observer_core::AWAIT_PEERS;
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
        // The message can quote an Event, which anybody in the namespace can write.
        let message = self.verdict.message.replace(char::is_control, " ");
        self.table().iter().try_for_each(output::line)?;
        output::line(format!("\n{message}"))
    }

    fn table(&self) -> Vec<String> {
        let heading = format!("{:18}forbidden peer", "allowed peer");
        let mut lines = Vec::new();
        if !self.rows.is_empty() {
            lines.extend([
                format!(
                    "\nA policy lets each new pod connect to one peer and nothing else.\n\
                     As its first action, each dialled that peer and a forbidden one, over {}.\n",
                    self.families.join(" and ")
                ),
                line("", "", "kubelet alone", "with podip-observer"),
                line("pods", "peers", &heading, &heading),
            ]);
        }
        let mut repeated = Vec::new();
        for row in &self.rows {
            let without = row.without.as_ref().map(Tally::cells);
            let without = without.unwrap_or("not run, as the gate is strict".into());
            let with = row.with.cells();
            lines.push(line(row.clients, row.peers, &without, &with));
            let annotated = row.with_peers.map(|it| it.cells());
            repeated.extend(annotated.map(|it| line(row.clients, row.peers, &with, &it)));
        }
        // A third pair of columns would not fit a terminal.
        if !repeated.is_empty() {
            lines.extend([
                format!("\nThe series that the other node dropped ran again, with the annotation {AWAIT_PEERS}.\n"),
                line("", "", "without the annotation, as above", "with the annotation"),
                line("pods", "peers", &heading, &heading),
            ]);
            lines.extend(repeated);
        }
        lines
    }
}

fn line(clients: impl fmt::Display, peers: impl fmt::Display, left: &str, right: &str) -> String {
    format!("{clients:13}{peers:13}{left:38}{right}")
}
