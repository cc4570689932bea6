//! `audit`: how many pods started before their IP was published, and which workloads suffer most.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{
    args::{Format, Reach},
    explain::{self, Start},
    output,
};

const WORKLOADS_SHOWN: usize = 15;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Tally {
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    workload: String,
    early: usize,
    late: usize,
    unknown: usize,
    /// Over the late pods whose IP has been published by now.
    median_late_ms: Option<f64>,
    worst_late_ms: Option<f64>,
    #[serde(skip)]
    delays: Vec<f64>,
}

#[derive(Serialize)]
struct Audit {
    total: Tally,
    workloads: Vec<Tally>,
}

impl Tally {
    fn add(&mut self, verdict: &str, margin_ms: Option<f64>) {
        match verdict {
            "early" => self.early += 1,
            "late" => {
                self.late += 1;
                self.delays.extend(margin_ms.map(f64::abs));
            }
            _ => self.unknown += 1,
        }
    }

    fn finish(mut self) -> Self {
        self.delays.sort_by(f64::total_cmp);
        self.median_late_ms = self.delays.get(self.delays.len() / 2).copied();
        self.worst_late_ms = self.delays.last().copied();
        self
    }

    fn row(&self) -> Vec<String> {
        let late = format!("{} of {}", self.late, self.late + self.early);
        let [median, worst] = [self.median_late_ms, self.worst_late_ms].map(millis);
        output::cells(&[&self.namespace, &self.workload, &late, &median, &worst])
    }
}

fn millis(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| format!("{value:.0} ms"))
}

pub async fn run(reach: Reach) -> Result<bool> {
    let keep = |start: Start| {
        let workload = Some(start.workload).filter(|it| !it.is_empty());
        let workload = workload.unwrap_or(format!("Pod/{}", start.name));
        ((start.namespace, workload), start.verdict, start.margin_ms)
    };
    let (starts, complaints) = explain::all(&reach, keep).await?;
    let (mut total, mut workloads) = (Tally::default(), BTreeMap::<_, Tally>::new());
    for (workload, verdict, margin_ms) in starts {
        total.add(&verdict, margin_ms);
        workloads
            .entry(workload)
            .or_default()
            .add(&verdict, margin_ms);
    }
    let named = |((namespace, workload), tally): (_, Tally)| Tally {
        namespace,
        workload,
        ..tally.finish()
    };
    let mut workloads: Vec<_> = workloads.into_iter().map(named).collect();
    let suffering = |it: &Tally| it.delays.iter().sum::<f64>();
    workloads.retain(|it| it.late > 0);
    workloads.sort_by(|a, b| (suffering(b).total_cmp(&suffering(a))).then(b.late.cmp(&a.late)));
    let total = total.finish();

    complaints.iter().for_each(output::remark);
    if reach.connect.print.output == Format::Json {
        output::json(&Audit { total, workloads })?;
        return Ok(complaints.is_empty());
    }
    let Tally {
        early,
        late,
        unknown,
        ..
    } = total;
    let by = total.median_late_ms.map_or(String::new(), |_| {
        let [median, worst] = [total.median_late_ms, total.worst_late_ms].map(millis);
        format!(", by {median} at the median and {worst} at worst")
    });
    output::line(format!(
        "{late} of {} pods started before their IP was published{by}.",
        early + late
    ))?;
    if unknown > 0 {
        output::line(format!(
            "{unknown} more cannot be judged, such as those that are older than the daemon."
        ))?;
    }
    if !workloads.is_empty() {
        output::line("")?;
        let rows = workloads.iter().take(WORKLOADS_SHOWN).map(Tally::row);
        output::table(&["NAMESPACE", "WORKLOAD", "LATE", "MEDIAN", "WORST"], rows)?;
    }
    Ok(complaints.is_empty())
}
