//! The counts of an audit, and how they are printed.

use std::io;

use serde::Serialize;

use crate::output;

const WORKLOADS_SHOWN: usize = 15;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub workload: String,
    early: usize,
    pub late: usize,
    unknown: usize,
    /// The late pods that a NetworkPolicy selects or names as peers.
    pub late_under_policy: usize,
    /// The late pods for which that is unknown, since their labels are gone.
    pub late_unclear: usize,
    /// The median and the worst delay cover only the late pods whose IP has been published by now.
    median_late_ms: Option<f64>,
    worst_late_ms: Option<f64>,
    #[serde(skip)]
    delays: Vec<f64>,
}

#[derive(Serialize)]
pub struct Report {
    pub total: Tally,
    pub workloads: Vec<Tally>,
    pub conclusion: String,
}

impl Tally {
    pub fn add(&mut self, verdict: &str, margin_ms: Option<f64>, is_under_policy: Option<bool>) {
        match verdict {
            "early" => self.early += 1,
            "late" => {
                self.late += 1;
                self.late_under_policy += usize::from(is_under_policy == Some(true));
                self.late_unclear += usize::from(is_under_policy.is_none());
                self.delays.extend(margin_ms.map(f64::abs));
            }
            _ => self.unknown += 1,
        }
    }

    pub fn finish(&mut self) {
        self.delays.sort_by(f64::total_cmp);
        self.median_late_ms = self.delays.get(self.delays.len() / 2).copied();
        self.worst_late_ms = self.delays.last().copied();
    }

    pub fn lost_ms(&self) -> u64 {
        self.delays.iter().sum::<f64>() as u64
    }

    fn row(&self) -> Vec<String> {
        let late = format!("{} of {}", self.late, self.late + self.early);
        let under_policy = match (self.late_under_policy, self.late_unclear) {
            (0, 1..) => "?".into(),
            (count, _) => count.to_string(),
        };
        let [median, worst] = [self.median_late_ms, self.worst_late_ms].map(millis);
        output::cells(&[
            &self.namespace,
            &self.workload,
            &late,
            &under_policy,
            &median,
            &worst,
        ])
    }
}

impl Report {
    pub fn print(&self) -> io::Result<()> {
        let total = &self.total;
        let by = total.median_late_ms.map_or(String::new(), |_| {
            let [median, worst] = [total.median_late_ms, total.worst_late_ms].map(millis);
            format!(", by {median} at the median and {worst} at worst")
        });
        let (late, judged) = (total.late, total.early + total.late);
        output::line(format!(
            "{late} of {judged} pods started before their IP was published{by}."
        ))?;
        if total.unknown > 0 {
            output::line(format!(
                "{} more cannot be judged, such as those that are older than the daemon.",
                total.unknown
            ))?;
        }
        if !self.workloads.is_empty() {
            output::line("")?;
            let heading = [
                "NAMESPACE",
                "WORKLOAD",
                "LATE",
                "UNDER POLICY",
                "MEDIAN",
                "WORST",
            ];
            let rows = self.workloads.iter().take(WORKLOADS_SHOWN).map(Tally::row);
            output::table(&heading, rows)?;
        }
        output::line(format!("\n{}", self.conclusion))
    }
}

fn millis(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| format!("{value:.0} ms"))
}
