//! The results: as tables, and saved as JSON and a chart each time that one is added.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::chart;
use super::cpu::Cpu;
use super::run::{Run, Spread, rounded};
use crate::cluster::{Daemon, Lab, NODE_NAME};

#[derive(Serialize)]
pub struct Report {
    pub setting: String,
    pub runs: Vec<Run>,
    floors: Vec<(&'static str, Spread)>,
    figures: Vec<(String, f64, &'static str)>,
    #[serde(skip)]
    folder: PathBuf,
}

impl Report {
    pub fn new(lab: &Lab) -> Result<Self> {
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
        let setting = format!(
            "{} tier, Linux {}, Kubernetes {kubelet}, {runtime}, {} cores of {}",
            tier.as_str().unwrap_or_default(),
            kernel.split('-').next().unwrap_or_default(),
            std::thread::available_parallelism()?,
            model.map_or(std::env::consts::ARCH, |(_, name)| name),
        );
        let folder = tools::target_dir().join("bench");
        Ok(Self {
            setting,
            runs: Vec::new(),
            floors: Vec::new(),
            figures: Vec::new(),
            folder,
        })
    }

    pub fn add_run(&mut self, run: Run) -> Result<()> {
        self.runs.push(run);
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
            "\n| Address to status on a watch | Arm | p50 | p99 | max | n | Before first instruction | Writes per pod |"
        );
        println!("|---|---|--:|--:|--:|--:|--:|--:|");
        for run in &self.runs {
            let writes = run.writes_per_pod.map_or(String::new(), rounded);
            let early = run.visible_before_first_instruction;
            println!(
                "| {} | {} | {} | {early} | {writes} |",
                run.load, run.arm, run.to_watch
            );
        }
        self.print_costs();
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
        let users = Cpu::USERS.join(" | ");
        println!(
            "\n| Creation to first instruction | Arm | p50 | By round | CPU per pod: {users} |"
        );
        println!("|---|---|--:|--:|{}", "--:|".repeat(Cpu::USERS.len()));
        for run in &self.runs {
            let rounds = run.to_first_instruction_by_round.iter();
            let medians: Vec<_> = rounds.map(|round| rounded(round.p50)).collect();
            println!(
                "| {} | {} | {} | {} | {} |",
                run.load,
                run.arm,
                rounded(run.to_first_instruction.p50),
                medians.join(", "),
                run.cpu_per_pod.0.map(rounded).join(" | ")
            );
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
