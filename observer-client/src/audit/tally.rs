//! The counts of an audit, and how they are printed.

use std::{collections::BTreeMap, io};

use serde::Serialize;

use super::{Entry, period::Period};
use crate::output;

const WORKLOADS_SHOWN: usize = 15;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub workload: String,
    pub missed_gate: usize,
    /// The same pods, by the gate's outcome.
    misses: BTreeMap<String, usize>,
    pub missed_under_policy: usize,
    pub missed_unclear: usize,
    pub early: usize,
    pub late: usize,
    pub unknown: usize,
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
    pub period: Period,
    pub total: Tally,
    pub workloads: Vec<Tally>,
    pub conclusion: String,
}

impl Tally {
    pub fn add(&mut self, start: &Entry, is_under_policy: Option<bool>) {
        if let Some(outcome) = &start.miss {
            self.missed_gate += 1;
            *self.misses.entry(outcome.clone()).or_default() += 1;
            self.missed_under_policy += usize::from(is_under_policy == Some(true));
            self.missed_unclear += usize::from(is_under_policy.is_none());
        }
        match &*start.verdict {
            "early" => self.early += 1,
            "late" => {
                self.late += 1;
                self.late_under_policy += usize::from(is_under_policy == Some(true));
                self.late_unclear += usize::from(is_under_policy.is_none());
                self.delays.extend(start.margin_ms.map(f64::abs));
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

    fn starts(&self) -> usize {
        self.early + self.late + self.unknown
    }

    fn row_of_misses(&self) -> Vec<String> {
        let missed = format!("{} of {}", self.missed_gate, self.starts());
        let under_policy = under_policy(self.missed_under_policy, self.missed_unclear);
        output::cells(&[&self.namespace, &self.workload, &missed, &under_policy])
    }

    fn row_of_late(&self) -> Vec<String> {
        let late = format!("{} of {}", self.late, self.late + self.early);
        let under_policy = under_policy(self.late_under_policy, self.late_unclear);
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
        if self.total.missed_gate > 0 {
            self.print_misses()?;
        }
        self.print_late()?;
        output::line(format!("\n{}\n{}", self.period.describe(), self.conclusion))
    }

    fn print_misses(&self) -> io::Result<()> {
        let (missed, all) = (self.total.missed_gate, self.total.starts());
        let misses = self.total.misses.iter();
        let outcomes = Vec::from_iter(misses.map(|(it, count)| format!("{count} {it}"))).join(", ");
        output::line(format!(
            "{missed} of {all} pods missed the gate, and may have run before their policy applied: {outcomes}.\n"
        ))?;
        let heading = ["NAMESPACE", "WORKLOAD", "MISSED", "UNDER POLICY"];
        let rows = self.workloads.iter().filter(|it| it.missed_gate > 0);
        output::table(
            &heading,
            rows.take(WORKLOADS_SHOWN).map(Tally::row_of_misses),
        )?;
        output::line("")
    }

    fn print_late(&self) -> io::Result<()> {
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
        if late > 0 {
            output::line("")?;
            let heading = [
                "NAMESPACE",
                "WORKLOAD",
                "LATE",
                "UNDER POLICY",
                "MEDIAN",
                "WORST",
            ];
            let rows = self.workloads.iter().filter(|it| it.late > 0);
            output::table(&heading, rows.take(WORKLOADS_SHOWN).map(Tally::row_of_late))?;
        }
        Ok(())
    }
}

fn under_policy(known: usize, unclear: usize) -> String {
    match (known, unclear) {
        (0, 1..) => "?".into(),
        (count, _) => count.to_string(),
    }
}

fn millis(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| format!("{value:.0} ms"))
}
