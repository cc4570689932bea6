//! One arm under one load. Every time counts from the lab's own clock for "address assigned".

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::arm::{Arm, Installed};
use super::cost::Cost;
use super::cpu;
use super::floor;
use super::load::Load;
use super::run::{Round, Run, Spread, median};
use crate::cluster::{AddressClock, Lab, Namespace, PodSpec, Version, millis, parse_time};

/// What the rounds so far have given. Times are in milliseconds.
#[derive(Default)]
pub struct Samples {
    to_watch: Vec<f64>,
    to_socket: Vec<f64>,
    to_first_instruction: Vec<f64>,
    holes: Vec<f64>,
    early: usize,
    rounds: Vec<Round>,
}

impl Samples {
    pub fn add_round(&mut self, lab: &mut Lab, load: Load, arm: Arm, values: &Value) -> Result<()> {
        load.prepare(lab)?;
        let installed = arm.install(lab, values)?;
        let (pods, clock) = (lab.namespace("bench")?, AddressClock::start(lab)?);
        if load == Load::BehindService {
            pods.expose("all", json!({}))?;
        }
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
        let (created, cost) = Cost::of(lab, release, || load.start(lab, pods))?;

        let earlier_pods = self.to_watch.len();
        for (name, created_at) in &created {
            let own = pods.own_view(name)?;
            let assigned = clock.first_assigned(&own.ips)?;
            let visible = pods.wait_first(name, "show its IPs", |pod| pod.ips() == own.ips)?;
            self.to_watch.push(millis(assigned, visible.at));
            self.early += usize::from(visible.at < own.first_instruction);
            self.holes.extend(holes_in(&pods.history(name)));
            self.to_first_instruction
                .push(millis(*created_at, own.first_instruction));
            if let Some([live, _]) = &installed.subscribers {
                let line = live.wait_line("the pod's record", |line| {
                    line["record"]["namespace"] == *pods.name && line["record"]["name"] == **name
                })?;
                self.to_socket
                    .push(millis(assigned, parse_time(&line.json["time"])?));
            }
        }
        self.rounds.push(Round {
            to_watch: median(&self.to_watch[earlier_pods..])?,
            to_first_instruction: median(&self.to_first_instruction[earlier_pods..])?,
            cost: cost.per_pod(created.len()),
        });
        Ok(())
    }

    pub fn summarise(self, load: Load, arm: Arm) -> Result<Run> {
        Ok(Run {
            load: load.name(),
            arm: arm.name(),
            to_watch: Spread::of(self.to_watch).context("no pods")?,
            to_socket: Spread::of(self.to_socket),
            to_first_instruction: Spread::of(self.to_first_instruction).context("no pods")?,
            visible_before_first_instruction: self.early,
            rounds: self.rounds,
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
