//! Plays one history: the world and a daemon take turns in simulated time, under the oracle's eye.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use crate::{
    agenda::{ms, secs},
    driver::Daemon,
    history::{History, Tier},
    oracle::{Breach, Check, Exemptions, Oracle, Promise, promise},
    situation::Situation,
    world::{News, World, tell},
};

/// The slow timer that the daemon is started with.
pub const RESYNC_INTERVAL: Duration = secs(40);
pub const GATE_TIMEOUT: Duration = secs(1);
pub const GATE_SETTLE: Duration = ms(300);
/// Time for that timer, for the minute that kubelet may be given, and for retries.
const SETTLING: Duration = secs(180);
const MOST_STEPS: u32 = 100_000;

pub struct Ending {
    pub check: Check,
    pub situations: BTreeSet<Situation>,
    pub exemptions: Exemptions,
    pub story: Vec<String>,
}

struct Stage<'a> {
    world: World<'a>,
    daemon: Option<Daemon>,
    oracle: Oracle,
    steps: u32,
}

pub fn play(history: &History, tells_story: bool) -> Ending {
    let world = World::new(history, tells_story);
    let mut stage = Stage {
        oracle: Oracle::new(&world),
        world,
        daemon: None,
        steps: 0,
    };
    let check = catch_unwind(AssertUnwindSafe(|| stage.play())).unwrap_or_else(|panic| {
        let how = panic.downcast_ref::<String>().cloned().unwrap_or_default();
        let promise = Promise::NoPanic;
        Err(Breach { promise, how })
    });
    Ending {
        check,
        exemptions: stage.oracle.exemptions,
        situations: stage.world.situations,
        story: stage.world.story.unwrap_or_default(),
    }
}

impl Stage<'_> {
    fn play(&mut self) -> Check {
        while self.world.now < self.world.busy_until + SETTLING {
            self.run_until(self.world.busy_until + SETTLING)?;
        }
        self.judge_settled()?;
        self.oracle.usual_pods_cost_one_write(&mut self.world)?;
        self.oracle.forbids_writes = true;
        self.churn()?;

        tell!(self.world, "all has settled, and the daemon is replaced");
        self.world.restart_daemon(Duration::ZERO);
        self.spread_news()?;
        self.run_until(self.world.now + SETTLING)?;
        self.judge_settled()
    }

    fn judge_settled(&self) -> Check {
        let is_ready = self.daemon.as_ref().is_some_and(Daemon::is_ready);
        promise!(ComesToRest, is_ready, "the daemon has not become ready");
        self.oracle.every_call_is_answered()?;
        self.oracle.settled(&self.world)
    }

    /// Compares a stretch of namespace churn with the quiet one before it.
    fn churn(&mut self) -> Check {
        let nester = self.world.app_that_nests_namespaces();
        let Some(sandbox) = nester.filter(|_| self.world.history.tier != Tier::NoBpf) else {
            return Ok(());
        };
        let quiet = self.lists_within(RESYNC_INTERVAL)?;
        self.world.churn_namespaces(sandbox, RESYNC_INTERVAL);
        let busy = self.lists_within(RESYNC_INTERVAL)?;
        // A periodic list can fall on either side of the boundary.
        promise!(
            ChurnCausesNoLists,
            busy <= quiet + 2,
            "{busy} lists with churn, and {quiet} without"
        );
        Ok(())
    }

    fn lists_within(&mut self, stretch: Duration) -> Result<u32, Breach> {
        self.oracle.lists = 0;
        self.run_until(self.world.now + stretch)?;
        Ok(self.oracle.lists)
    }

    fn run_until(&mut self, end: Duration) -> Check {
        loop {
            let world_at = self.world.next_at().unwrap_or(Duration::MAX);
            let daemon_at = self.daemon.as_ref().and_then(Daemon::next_at);
            let daemon_at = daemon_at.map_or(Duration::MAX, |at| at.max(self.world.outages.freeze));
            let next_at = world_at.min(daemon_at);
            self.world.now = self.world.now.max(next_at.min(end));
            if end < next_at {
                return Ok(());
            }
            self.steps += 1;
            promise!(ComesToRest, self.steps < MOST_STEPS, "the daemon spins");
            match &mut self.daemon {
                Some(daemon) if daemon_at < world_at => {
                    daemon.step(&mut self.world, &mut self.oracle)?
                }
                _ => self.world.step(),
            }
            self.spread_news()?;
        }
    }

    fn spread_news(&mut self) -> Check {
        for news in std::mem::take(&mut self.world.news) {
            match news {
                News::DaemonStarts => {
                    self.oracle.daemon_started(self.world.now);
                    self.daemon = Some(Daemon::start(&mut self.world));
                }
                News::DaemonDies => {
                    self.daemon = None;
                    self.oracle.daemon_died();
                }
                News::Listed { sandbox } => self.oracle.listed(&mut self.world, sandbox)?,
                News::AppStarts { sandbox } => self.oracle.app_started(&self.world, sandbox)?,
                News::Patched { pod, before } => {
                    self.oracle.patched(&mut self.world, pod, &before)?
                }
                News::KubeletWrote { pod, before, sent } => {
                    (self.oracle).kubelet_wrote(&mut self.world, pod, &before, &sent)?
                }
            }
        }
        if let Some(daemon) = &mut self.daemon {
            daemon.look_around(&mut self.world, &mut self.oracle);
        }
        Ok(())
    }
}
