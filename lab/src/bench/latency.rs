//! One arm under one load. Every time counts from the lab's own clock for "address assigned".

use anyhow::{Context, Result};
use serde_json::Value;

use super::arm::{Arm, Installed};
use super::cpu::{self, Cpu};
use super::floor;
use super::load::Load;
use super::run::{Run, Spread};
use crate::cluster::{AddressClock, Lab, Namespace, PodSpec, Version, millis, parse_time};

/// What the rounds so far have given. Times are in milliseconds.
#[derive(Default)]
pub struct Samples {
    to_watch: Vec<f64>,
    to_socket: Vec<f64>,
    to_first_instruction: Vec<Vec<f64>>,
    holes: Vec<f64>,
    early: usize,
    writes: Option<f64>,
    cpu: Cpu,
}

impl Samples {
    pub fn add_round(&mut self, lab: &mut Lab, load: Load, arm: Arm, values: &Value) -> Result<()> {
        load.prepare(lab)?;
        let installed = arm.install(lab, values)?;
        let (pods, clock) = (lab.namespace("bench")?, AddressClock::start(lab)?);
        // Also gives a policy time to take effect.
        pods.run(PodSpec::new("warm-up"))?;
        cpu::wait_quiet()?;

        if arm == Arm::Floor {
            floor::patch_each_pod(lab, &pods, clock.subscribe());
        }
        self.add_load(lab, load, &installed, &pods, &clock)
    }

    pub fn add_load(
        &mut self,
        lab: &Lab,
        load: Load,
        installed: &Installed,
        pods: &Namespace,
        clock: &AddressClock,
    ) -> Result<()> {
        let release = installed.release.as_ref();
        let writes = || release.map(|it| it.metric("writes_total", &[])).transpose();
        let (earlier_writes, earlier_cpu) = (writes()?, Cpu::used(lab, release)?);
        let created = load.start(lab, pods)?;
        self.cpu.add(earlier_cpu, Cpu::used(lab, release)?);
        if let Some((all, earlier)) = writes()?.zip(earlier_writes) {
            *self.writes.get_or_insert_default() += all - earlier;
        }

        let mut to_first_instruction = Vec::new();
        for (name, created_at) in &created {
            let own = pods.own_view(name)?;
            let assigned = clock.first_assigned(&own.ips)?;
            let visible = pods.wait_first(name, "show its IPs", |pod| pod.ips() == own.ips)?;
            self.to_watch.push(millis(assigned, visible.at));
            self.early += usize::from(visible.at < own.first_instruction);
            self.holes.extend(holes_in(&pods.history(name)));
            to_first_instruction.push(millis(*created_at, own.first_instruction));
            if let Some([live, _]) = &installed.subscribers {
                let line = live.wait_line("the pod's record", |line| {
                    line["record"]["namespace"] == *pods.name && line["record"]["name"] == **name
                })?;
                self.to_socket
                    .push(millis(assigned, parse_time(&line.json["time"])?));
            }
        }
        self.to_first_instruction.push(to_first_instruction);
        Ok(())
    }

    pub fn summarise(self, load: Load, arm: Arm) -> Result<Run> {
        let pods = self.to_watch.len() as f64;
        let rounds = self.to_first_instruction;
        Ok(Run {
            load: load.name(),
            arm: arm.name(),
            to_watch: Spread::of(self.to_watch).context("no pods")?,
            to_socket: Spread::of(self.to_socket),
            to_first_instruction: Spread::of(rounds.concat()).context("no pods")?,
            to_first_instruction_by_round: rounds.into_iter().filter_map(Spread::of).collect(),
            visible_before_first_instruction: self.early,
            writes_per_pod: self.writes.map(|writes| writes / pods),
            cpu_per_pod: Cpu(self.cpu.0.map(|millis| millis / pods)),
            holes: Spread::of(self.holes),
            is_charted: load.is_headline(),
        })
    }
}

fn holes_in(history: &[Version]) -> Vec<f64> {
    let runs: Vec<_> = history
        .chunk_by(|a, b| a.pod.has_ip() == b.pod.has_ip())
        .map(|run| &run[0])
        .collect();
    runs.windows(3)
        .filter(|three| !three[1].pod.has_ip())
        .map(|three| millis(three[1].at, three[2].at))
        .collect()
}
