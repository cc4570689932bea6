//! Parts of the node that go away, and come back.

use std::time::Duration;

use super::{
    News, Step, World,
    kernel::Probes,
    script::{Act, Script},
    tell,
};
use crate::{
    agenda::Dice,
    history::{Fate, Fault, Outage, Quirk, SandboxPlan, Trouble},
    situation::Situation,
};

/// When the last outage of each part ends, or ended.
#[derive(Default)]
pub struct Outages {
    pub daemon: Duration,
    pub freeze: Duration,
    pub runtime: Duration,
    pub kubelet: Duration,
    pub apiserver: Duration,
    pub ring: Duration,
    pub netlink: Duration,
    pub engine: Duration,
}

impl World<'_> {
    pub(super) fn plan_first_start(&mut self) {
        for trouble in &self.history.troubles {
            if let Trouble::DaemonStartsAfter(pause) = *trouble {
                self.outages.daemon = pause;
            }
        }
        self.after(self.outages.daemon, Step::DaemonReturns);
    }

    /// Sets off the faults that are tied to this step of the pod's life.
    pub(super) fn count_step(&mut self, pod: usize) {
        for &fault in &self.history.pods[pod].faults {
            if fault.after_step == self.pods[pod].steps {
                self.after(fault.delay, Step::Fault(fault));
            }
        }
        self.pods[pod].steps += 1;
    }

    pub(super) fn strike(&mut self, Fault { outage, lasts, .. }: Fault) {
        tell!(self, "{outage:?} for {lasts:?}");
        let end = match outage {
            Outage::DaemonDown | Outage::Reboot => &mut self.outages.daemon,
            Outage::DaemonFrozen => &mut self.outages.freeze,
            Outage::RuntimeDown => &mut self.outages.runtime,
            Outage::KubeletDown => &mut self.outages.kubelet,
            Outage::ApiserverDown => &mut self.outages.apiserver,
            Outage::RingFull => &mut self.outages.ring,
            Outage::NetlinkFull => &mut self.outages.netlink,
            Outage::EngineFrozen | Outage::EngineDown => &mut self.outages.engine,
        };
        *end = (self.now + lasts).max(*end);
        self.busy_until = self.busy_until.max(*end);
        match outage {
            Outage::DaemonDown => self.restart_daemon(lasts),
            Outage::Reboot => {
                self.restart_daemon(lasts);
                self.forget_statuses();
                self.kill_sandboxes();
            }
            Outage::RuntimeDown => self.abort_set_ups(),
            Outage::KubeletDown => self.after(lasts, Step::KubeletReturns),
            Outage::EngineDown => self.kill_engine(),
            _ => {}
        }
    }

    pub fn restart_daemon(&mut self, pause: Duration) {
        self.kernel.probes = None;
        self.plugins_lose_daemon();
        self.news.push(News::DaemonDies);
        self.agenda.add(self.now + pause, Step::DaemonReturns);
    }

    pub(super) fn start_daemon(&mut self) {
        if self.now < self.outages.daemon || self.kernel.probes.is_some() {
            return;
        }
        tell!(self, "a daemon starts");
        self.daemons_started_at.push(self.now);
        self.kernel.probes = Some(Probes::default());
        self.plugins_find_daemon();
        self.news.push(News::DaemonStarts);
        self.pods.iter_mut().for_each(|pod| pod.changes += 1);
        if self.now <= self.busy_until {
            self.note_what_the_daemon_finds();
        }
    }

    fn note_what_the_daemon_finds(&mut self) {
        let sandboxes = 0..self.sandboxes.len();
        // Whether the status of one sandbox's pod holds an IP of the other sandbox.
        let shows = |world: &Self, one: usize, other: usize| {
            let object = world.pods[world.sandboxes[one].pod].object.as_ref();
            object.is_some_and(|it| world.ips_of(other).iter().any(|ip| it.ips().contains(ip)))
        };
        for one in sandboxes.clone() {
            let it = &self.sandboxes[one];
            let is_unconfirmed = !it.was_set_up && shows(self, one, one);
            let failed_dad = it.is_ready && it.failed_dad.is_some();
            let has_swapped = it.is_ready
                && !shows(self, one, one)
                && (sandboxes.clone()).any(|o| shows(self, one, o) && shows(self, o, one));
            self.note(
                Situation::RestartBetweenWriteAndConfirmation,
                is_unconfirmed,
            );
            self.note(Situation::RestartAfterFailedDad, failed_dad);
            self.note(Situation::PodsSwappedIpsWhileDaemonWasDown, has_swapped);
        }
    }

    /// The new runtime cleans up after the old, and kubelet tries again.
    fn abort_set_ups(&mut self) {
        for sandbox in 0..self.sandboxes.len() {
            let it = &self.sandboxes[sandbox];
            if it.netns.is_some() && !it.was_set_up && !it.got_del {
                let script = Script::new(self.history, &it.plan).failure();
                self.pods[it.pod]
                    .sandboxes_to_come
                    .push_front(it.plan.clone());
                self.rewrite_script(sandbox, script);
            }
        }
    }

    fn kill_sandboxes(&mut self) {
        for sandbox in 0..self.sandboxes.len() {
            let it = &mut self.sandboxes[sandbox];
            let pod = &mut self.pods[it.pod];
            if !it.is_ready || it.got_del || pod.ended_at.is_some() {
                continue;
            }
            if !it.script.iter().any(|&(_, act)| act == Act::NextSandbox) {
                pod.sandboxes_to_come.push_front(SandboxPlan {
                    seed: it.dice.u64(..),
                    quirks: vec![it.dice.pick(&[Quirk::EndlessHook, Quirk::LongHook])],
                    fate: Fate::Stays,
                });
            }
            let script = Script::new(self.history, &it.plan).reboot();
            self.rewrite_script(sandbox, script);
        }
    }
}
