//! The results: as tables, and saved as JSON and a chart each time that one is added.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::chart;
use super::cost::Meter;
use super::ratios::{self, Estimate, Ratio};
use super::run::{Run, Spread, rounded};
use crate::cluster::{Daemon, Lab, NODE_NAME, Setting};

#[derive(Serialize)]
pub struct Report {
    pub setting: String,
    pub runs: Vec<Run>,
    ratios: Vec<Ratio>,
    floors: Vec<(&'static str, Spread)>,
    figures: Vec<(String, f64, &'static str)>,
    #[serde(skip)]
    folder: PathBuf,
}

impl Report {
    pub fn new(lab: &Lab, setting: Setting) -> Result<Self> {
        let node = lab.api().get(&format!("/api/v1/nodes/{NODE_NAME}"))?;
        let tier = Daemon::start(lab, &[])?.json(&["status"])?["tier"].take();
        let [kernel, kubelet, runtime] =
            ["kernelVersion", "kubeletVersion", "containerRuntimeVersion"].map(|key| {
                node["status"]["nodeInfo"][key]
                    .as_str()
                    .unwrap_or_default()
                    .replace("://", " ")
            });
        let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let folder = tools::target_dir().join(format!("bench/{setting:?}").to_lowercase());
        let setting = format!(
            "{} tier, Linux {}, Kubernetes {kubelet}, {runtime}, {} cores of {}",
            tier.as_str().unwrap_or_default(),
            kernel.split('-').next().unwrap_or_default(),
            std::thread::available_parallelism()?,
            model.map_or(std::env::consts::ARCH, |(_, name)| name),
        );
        Ok(Self {
            setting,
            runs: Vec::new(),
            ratios: Vec::new(),
            floors: Vec::new(),
            figures: Vec::new(),
            folder,
        })
    }

    /// The runs of one load.
    pub fn add_runs(&mut self, runs: Vec<Run>) -> Result<()> {
        self.ratios.extend(ratios::compare(&runs));
        self.runs.extend(runs);
        self.save()
    }

    pub fn add_ratio(&mut self, ratio: Ratio) -> Result<()> {
        self.ratios.push(ratio);
        self.save()
    }

    pub fn add_floors(&mut self, floors: Vec<(&'static str, Spread)>) -> Result<()> {
        self.floors = floors;
        self.save()
    }

    pub fn add_figure(
        &mut self,
        name: impl Into<String>,
        value: f64,
        unit: &'static str,
    ) -> Result<()> {
        self.figures.push((name.into(), value, unit));
        self.save()
    }

    fn save(&self) -> Result<()> {
        tools::write(
            &self.folder.join("results.json"),
            serde_json::to_string_pretty(self)?,
        )?;
        tools::write(
            &self.folder.join("latency.svg"),
            chart::draw(&self.setting, &self.runs),
        )
    }

    pub fn print(&self) {
        println!("\n{}. Times are in ms.", self.setting);
        println!(
            "\n| Address to status on a watch | Arm | p50 | p99 | max | n | Before first instruction |"
        );
        println!("|---|---|--:|--:|--:|--:|--:|");
        for run in &self.runs {
            let early = run.visible_before_first_instruction;
            println!(
                "| {} | {} | {} | {early} |",
                run.load, run.arm, run.to_watch
            );
        }
        self.print_costs();
        println!("\n| Ratio | Load | Arm | Mean of the rounds |\n|---|---|---|--:|");
        for Ratio {
            load,
            arm,
            name,
            value,
        } in &self.ratios
        {
            println!("| {name} | {load} | {arm} | {value} |");
        }
        self.print_spreads("Address to socket subscriber", |run| run.to_socket);
        self.print_spreads("Erasure to restored status", |run| run.holes);
        println!("\n| Floor | p50 | p99 | max | n |\n|---|--:|--:|--:|--:|");
        for (name, spread) in &self.floors {
            println!("| {name} | {spread} |");
        }
        println!("\n| Figure | Value |\n|---|--:|");
        for (name, value, unit) in &self.figures {
            println!("| {name} | {} {unit} |", rounded(*value));
        }
        println!("\nThe JSON and the chart are in {}", self.folder.display());
    }

    fn print_costs(&self) {
        let meters = Vec::from_iter(Meter::iter().map(|meter| meter.to_string()));
        println!(
            "\n| For each pod | Arm | Creation to first instruction | {} |",
            meters.join(" | ")
        );
        println!("|---|---|--:|{}", "--:|".repeat(meters.len()));
        for run in &self.runs {
            let rounds = || run.rounds.iter();
            let start = Estimate::of(rounds().map(|round| round.to_first_instruction));
            let cost = |meter| Estimate::of(rounds().map(|round| round.cost[meter])).to_string();
            let costs = Vec::from_iter(Meter::iter().map(cost)).join(" | ");
            println!("| {} | {} | {start} | {costs} |", run.load, run.arm);
        }
    }

    fn print_spreads(&self, title: &str, spread: fn(&Run) -> Option<Spread>) {
        println!("\n| {title} | Arm | p50 | p99 | max | n |\n|---|---|--:|--:|--:|--:|");
        for (run, spread) in self.runs.iter().filter_map(|run| Some((run, spread(run)?))) {
            println!("| {} | {} | {spread} |", run.load, run.arm);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        assert_eq!(
            Spread::of((1..=200).rev().map(f64::from))
                .map(|s| s.to_string())
                .as_deref(),
            Some("100 | 198 | 200 | 200")
        );
        assert_eq!(
            Spread::of([0.123]).map(|s| s.to_string()).as_deref(),
            Some("0.12 | 0.12 | 0.12 | 1")
        );
        assert!(Spread::of([]).is_none());
    }
}
