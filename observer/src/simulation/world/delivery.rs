//! What passes between the world and the daemon, and what must hold of it.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{NAMES, Sandbox, Stage, World};
use crate::{
    model::{Ips, Key, Listed, Outcome, Phase, PodName, Report},
    publish::{self, Write},
    simulation::Sabotage,
    tracker::{Answer, Input, Request},
};

pub const CHANNELS: usize = 9;

impl World {
    /// Moves one message along one channel, and says whether there was one.
    pub(super) fn deliver(&mut self, channel: usize) -> Result<bool> {
        let is_faulty = self.has_faults && self.dice.percent(10);
        let daemon = &mut self.daemon;
        let delivered = match channel {
            0 => Some(daemon.tick()),
            1 => daemon.kernel_turn().then_some(Ok(())),
            2 => {
                let batch: Vec<_> = daemon.observations.drain(..).collect();
                (!batch.is_empty()).then(|| {
                    batch
                        .into_iter()
                        .try_for_each(|seen| daemon.track(Input::Kernel(seen)))
                })
            }
            3 => self
                .dice
                .take(&mut daemon.questions)
                .map(|question| self.answer(question, is_faulty))
                .map(Ok),
            4 => self
                .dice
                .take(&mut daemon.answers)
                .map(|answer| daemon.track(answer)),
            5 => self
                .cluster
                .watch
                .pop_front()
                .map(|event| daemon.publish(event))
                .map(Ok),
            6 => self
                .dice
                .take(&mut daemon.writes)
                .map(|write| self.receive(write, is_faulty)),
            7 => (self.dice.take(&mut daemon.replies))
                .map(|(pod, end)| daemon.publish(publish::Input::Finished(pod, end)))
                .map(Ok),
            _ if self.has_faults && !is_faulty => None,
            _ => self
                .dice
                .take(&mut self.strays)
                .map(|write| self.apply(&write).map(drop)),
        };
        for record in std::mem::take(&mut self.daemon.upserts) {
            let is_own =
                |s: &Sandbox| s.pod == record.pod && record.ips.iter().all(|ip| s.ips.contains(ip));
            let sandbox = self
                .sandboxes
                .iter()
                .find(|sandbox| sandbox.id == record.sandbox.as_str());
            ensure!(
                sandbox.is_some_and(is_own),
                "the socket gave a wrong IP: {record:?}"
            );
        }
        Ok(delivered.transpose()?.is_some())
    }

    fn answer(&mut self, question: Request, fails: bool) {
        let listed = || {
            self.sandboxes
                .iter()
                .filter(|sandbox| sandbox.was_ready && sandbox.stage < Stage::Dropped)
        };
        let answer = match question {
            Request::List(only) => {
                let lines = listed().map(|s| Listed {
                    sandbox: s.id.as_str().into(),
                    ready: s.stage == Stage::Ready,
                });
                let lines = lines.filter(|line| only.as_ref().is_none_or(|id| *id == line.sandbox));
                Input::Listing((!fails).then(|| lines.collect()))
            }
            Request::Inspect(sandbox) => {
                let ready = listed()
                    .find(|s| s.id == sandbox.as_str() && s.stage == Stage::Ready)
                    .map(|s| Report {
                        pod: s.pod.clone(),
                        host_network: false,
                        ips: s.ips,
                        netns_path: Some(s.id.as_str().into()),
                        born: s.born,
                    });
                let answer = if fails {
                    Answer::Failed
                } else {
                    ready.map_or(Answer::NotReady, Answer::Ready)
                };
                Input::Inspection { sandbox, answer }
            }
            _ => unreachable!(),
        };
        self.daemon.answers.push(answer);
    }

    fn receive(&mut self, write: Write, fails: bool) -> Result<()> {
        let name = write.pod.name.clone();
        let outcome = match (fails, self.dice.percent(50)) {
            (false, _) => self.apply(&write)?,
            (true, true) => Outcome::Throttled {
                retry_after: Duration::from_secs(1),
            },
            (true, false) => {
                self.strays.push(write);
                self.writes_allowed += 2;
                Outcome::Failed
            }
        };
        self.daemon.replies.push((name, outcome));
        Ok(())
    }

    fn apply(&mut self, write: &Write) -> Result<Outcome> {
        let name = &write.pod.name;
        let before = self.cluster.pod(name);
        let outcome = self.cluster.patch(
            name,
            &write.json_patch(),
            self.sabotage != Some(Sabotage::ConditionalWrites),
        );
        if let (Outcome::Written { .. }, Some(before), Some(after)) =
            (&outcome, before, self.cluster.pod(name))
        {
            self.writes_applied += 1;
            let is_own = |ip: &String| {
                self.sandboxes
                    .iter()
                    .any(|s| after.is(&s.pod) && s.ips.contains(ip.parse().unwrap()))
            };
            let annotated = write
                .annotations
                .iter()
                .filter(|(key, _)| **key != Key::SandboxId);
            let lists = annotated
                .filter_map(|(_, list)| list.as_deref())
                .flat_map(|list| list.split_terminator(','));
            let mut written = lists
                .map(str::to_owned)
                .chain(write.status.iter().flatten().cloned());
            ensure!(
                written.all(|ip| is_own(&ip)),
                "a write gave {name} a wrong IP"
            );
            ensure!(
                before.is_live() || before.status_ips == after.status_ips,
                "a write changed a pod that is over"
            );
        }
        Ok(outcome)
    }

    pub(super) fn check_convergence(&self) -> Result<()> {
        let ready: Vec<_> = self
            .sandboxes
            .iter()
            .filter(|sandbox| sandbox.stage == Stage::Ready)
            .collect();
        let is_served = |s: &&Sandbox| {
            self.daemon
                .socket
                .get(&s.id.as_str().into())
                .is_some_and(|record| record.ips == s.ips)
        };
        ensure!(ready.iter().all(is_served), "the socket misses an IP");
        ensure!(
            self.daemon.socket.len() == ready.len(),
            "the socket keeps an ended sandbox"
        );

        let pods = NAMES
            .iter()
            .filter_map(|name| self.cluster.pod(&PodName::new("default", name)));
        for pod in pods.filter(|pod| pod.is_live()) {
            let sandbox = ready.iter().find(|sandbox| pod.is(&sandbox.pod));
            let ips = sandbox.map_or(Ips::default(), |sandbox| sandbox.ips);
            let list = ips.to_string();
            let expected = [
                (Key::SandboxId, sandbox.map_or("", |s| &s.id)),
                (Key::PodIps, &list),
                (Key::CalicoPodIps, &list),
            ];
            for (key, value) in expected {
                ensure!(
                    pod.annotation(key).is_none_or(|found| found == value),
                    "a stale {key:?} on {pod:?}"
                );
            }
            ensure!(
                pod.phase() != Phase::Pending || pod.status() == Some(ips),
                "a stale status on {pod:?}"
            );
        }
        Ok(())
    }
}
