//! The model of kubelet and the runtime, and the course of one history.

mod delivery;

use std::{net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use self::delivery::CHANNELS;
use super::{Dice, Sabotage, cluster::Cluster, daemon::Daemon, kernel::Kernel};
use crate::{
    model::{Family, Ips, Key, Phase, PodName, PodRef, Time},
    publish::Write,
};

const STEPS: usize = 250;
const NAMES: [&str; 3] = ["a", "b", "c"];
/// From a sandbox's first address to a container's first instruction.
const START_TIME: Duration = Duration::from_millis(51);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    SettingUp,
    Ready,
    Stopped,
    /// DEL has run and the IPs are free, but they are still on the link.
    Released,
    Unmounted,
    Destroyed,
    /// The runtime no longer lists it.
    Dropped,
}

struct Sandbox {
    id: String,
    pod: PodRef,
    stage: Stage,
    /// Which of the pool's addresses it has.
    slot: u8,
    ips: Ips,
    born: Time,
    addressed_at: Time,
    was_ready: bool,
}

pub struct World {
    dice: Dice,
    sabotage: Option<Sabotage>,
    is_dual_stack: bool,
    has_faults: bool,
    daemon: Daemon,
    cluster: Cluster,
    sandboxes: Vec<Sandbox>,
    pods_created: usize,
    /// Writes that the daemon has given up on or not lived to see, and that may yet land.
    strays: Vec<Write>,
    writes_applied: usize,
    /// Each event that can justify a write or two adds to this.
    writes_allowed: usize,
}

fn pool(slot: u8) -> [IpAddr; 2] {
    [
        [10, 0, 0, slot].into(),
        [0xfd00, 0, 0, 0, 0, 0, 0, slot.into()].into(),
    ]
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut dice = Dice(seed);
        Self {
            daemon: Daemon::start(Kernel::new(&mut dice), sabotage),
            is_dual_stack: dice.percent(50),
            has_faults: true,
            dice,
            sabotage,
            cluster: Cluster::default(),
            sandboxes: Vec::new(),
            pods_created: 0,
            strays: Vec::new(),
            writes_applied: 0,
            writes_allowed: 0,
        }
    }

    pub fn run(mut self) -> Result<()> {
        let promptness = [10, 35, 80][self.dice.below(3)];
        for _ in 0..STEPS {
            let pause = [0, 1, 5, 20, 20, 60, 200, 1_500][self.dice.below(8)];
            self.pass(Duration::from_millis(pause));
            self.act();
            for channel in 0..CHANNELS {
                if self.dice.percent(promptness) {
                    self.deliver(channel)?;
                }
            }
            ensure!(
                self.daemon.footprint() <= self.sandboxes.len() + NAMES.len(),
                "memory is not bounded"
            );
        }

        (self.has_faults, self.kernel().fault_percent) = (false, 0);
        while let Some(index) = self
            .sandboxes
            .iter()
            .position(|s| s.stage != Stage::Ready && s.stage < Stage::Destroyed)
        {
            self.pass(START_TIME);
            self.advance(index);
        }
        self.settle()?;
        self.check_convergence()?;
        let writes = self.writes_applied;
        ensure!(
            writes <= self.writes_allowed,
            "{writes} writes are too many"
        );
        self.settle()?;
        ensure!(
            self.writes_applied == writes,
            "writes go on when nothing changes"
        );

        NAMES
            .iter()
            .for_each(|name| self.cluster.delete(&PodName::new("default", name)));
        while let Some(index) = self
            .sandboxes
            .iter()
            .position(|sandbox| sandbox.stage < Stage::Dropped)
        {
            self.advance(index);
        }
        // Long enough for a set-up whose end was lost to expire.
        self.pass(Duration::from_secs(600));
        self.settle()?;
        ensure!(
            self.daemon.footprint() == 0,
            "an empty node leaves state behind"
        );
        Ok(())
    }

    fn kernel(&mut self) -> &mut Kernel {
        &mut self.daemon.attribution.source
    }

    fn pass(&mut self, time: Duration) {
        self.kernel().now = self.daemon.now() + time;
    }

    /// Something happens to a pod or a sandbox, or to the daemon.
    fn act(&mut self) {
        let name = PodName::new("default", NAMES[self.dice.below(NAMES.len())]);
        let active: Vec<_> = (0..self.sandboxes.len())
            .filter(|&i| self.sandboxes[i].stage < Stage::Dropped)
            .collect();
        match (self.dice.below(100), self.cluster.pod(&name)) {
            (0..55, _) if !active.is_empty() => {
                let index = active[self.dice.below(active.len())];
                match self.sandboxes[index].stage {
                    Stage::Ready if self.dice.percent(60) => self.forge(index),
                    Stage::SettingUp if self.dice.percent(10) => self.release(index),
                    _ => self.advance(index),
                }
            }
            (55, _) if self.dice.percent(70) => self.crash(),
            (56, _) => self.cluster.relist(),
            (_, None) => {
                self.pods_created += 1;
                self.writes_allowed += 1;
                let copied =
                    json!({Key::PodIps.name(): "10.0.0.1", Key::SandboxId.name(): "elsewhere"});
                let annotations = if self.dice.percent(15) {
                    copied
                } else {
                    json!(null)
                };
                self.cluster.create(
                    &PodRef {
                        name,
                        uid: self.pods_created.to_string().into(),
                    },
                    annotations,
                );
            }
            (57..60, Some(_)) => self.cluster.delete(&name),
            (60, Some(_)) => self.cluster.change(&name, |pod| {
                pod["metadata"]["deletionTimestamp"] = json!("now")
            }),
            (61, Some(pod)) => self.cluster.set_status(&name, "Succeeded", &pod.status_ips),
            (_, Some(pod)) if !pod.is_live() => {}
            (62..72, Some(pod)) => {
                // Kubelet's tick erases what it does not know, until it learns of a ready sandbox.
                let ready = self
                    .sandboxes
                    .iter()
                    .find(|s| pod.is(&s.pod) && s.stage == Stage::Ready);
                self.writes_allowed += 1;
                match ready.filter(|_| self.dice.percent(40)) {
                    Some(sandbox) => {
                        self.cluster
                            .set_status(&name, "Running", &sandbox.ips.ordered(Family::V4))
                    }
                    None if pod.phase() == Phase::Pending => {
                        self.cluster.set_status(&name, "Pending", &[])
                    }
                    None => {}
                }
            }
            (_, Some(pod)) => self.open(PodRef {
                name,
                uid: pod.uid.clone(),
            }),
        }
    }

    fn open(&mut self, pod: PodRef) {
        let holding = || {
            self.sandboxes
                .iter()
                .filter(|sandbox| sandbox.stage < Stage::Released)
        };
        if holding().any(|sandbox| sandbox.pod == pod) {
            return;
        }
        let slot = (1..)
            .find(|&slot| holding().all(|sandbox| sandbox.slot != slot))
            .unwrap();
        // No two sandboxes are created in the same instant.
        self.pass(Duration::from_millis(1));
        let (id, born) = (format!("s{}", self.sandboxes.len()), self.daemon.now());
        self.kernel().create(&id);
        self.kernel().execute("ADD", &id, &pod);
        self.writes_allowed += 3;
        let (stage, ips) = (Stage::SettingUp, Ips::default());
        self.sandboxes.push(Sandbox {
            id,
            pod,
            stage,
            slot,
            ips,
            born,
            addressed_at: born,
            was_ready: false,
        });
    }

    fn advance(&mut self, index: usize) {
        let kernel = &mut self.daemon.attribution.source;
        let sandbox = &mut self.sandboxes[index];
        let wanted = pool(sandbox.slot)
            .into_iter()
            .take(1 + usize::from(self.is_dual_stack));
        let mut missing: Vec<_> = wanted.filter(|&ip| !sandbox.ips.contains(ip)).collect();
        match (sandbox.stage, self.dice.take(&mut missing)) {
            (Stage::SettingUp, Some(ip)) => {
                if sandbox.ips.is_empty() {
                    sandbox.addressed_at = kernel.now;
                }
                sandbox.ips.insert(ip);
                kernel.assign(&sandbox.id, ip);
            }
            (Stage::SettingUp, None) => (sandbox.stage, sandbox.was_ready) = (Stage::Ready, true),
            (Stage::Ready, _) => sandbox.stage = Stage::Stopped,
            (Stage::Stopped, _) => self.release(index),
            (Stage::Released, _) => {
                kernel.flush(&sandbox.id);
                kernel.tear_down(&sandbox.id);
                sandbox.stage = Stage::Unmounted;
            }
            (Stage::Unmounted, _) => {
                kernel.tear_down(&sandbox.id);
                sandbox.stage = Stage::Destroyed;
            }
            (Stage::Destroyed | Stage::Dropped, _) => sandbox.stage = Stage::Dropped,
        }
    }

    fn release(&mut self, index: usize) {
        let sandbox = &mut self.sandboxes[index];
        sandbox.stage = Stage::Released;
        self.daemon
            .attribution
            .source
            .execute("DEL", &sandbox.id, &sandbox.pod);
    }

    /// A container gives its interface the address of another pod.
    fn forge(&mut self, index: usize) {
        let kernel = &mut self.daemon.attribution.source;
        let sandbox = &self.sandboxes[index];
        if self.dice.percent(30) && sandbox.addressed_at + START_TIME <= kernel.now {
            if self.dice.percent(50) {
                kernel.flush(&sandbox.id);
            }
            kernel.assign(&sandbox.id, pool(sandbox.slot % 3 + 1)[self.dice.below(2)]);
        }
    }

    fn crash(&mut self) {
        let kernel = std::mem::replace(self.kernel(), Kernel::new(&mut Dice(0)));
        self.strays.append(&mut self.daemon.writes);
        self.daemon = Daemon::start(kernel, self.sabotage);
        self.cluster.relist();
        self.writes_allowed += 2 * NAMES.len();
    }

    /// Delivers everything, for longer than the slowest timer takes.
    fn settle(&mut self) -> Result<()> {
        for seconds in [0, 1, 2, 11, 31, 2, 11] {
            self.pass(Duration::from_secs(seconds));
            self.daemon.tick()?;
            while (1..CHANNELS).try_fold(false, |any, channel| {
                anyhow::Ok(self.deliver(channel)? | any)
            })? {}
        }
        Ok(())
    }
}
