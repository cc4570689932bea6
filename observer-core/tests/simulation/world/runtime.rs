//! The runtime, which leads each sandbox through its script and answers for it over CRI.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use fastrand::Rng;

use super::{
    News, Step, World,
    kernel::{Netns, Signal},
    script::{APP, Act, Acts, PAUSE, Script},
    tell,
};
use crate::{
    agenda::{Dice, secs},
    history::{Feature, Quirk, SandboxPlan, Trait},
    situation::Situation,
};

pub struct Sandbox {
    pub pod: usize,
    pub plan: SandboxPlan,
    pub attempt: u32,
    pub created_at: Duration,
    /// `None` before it is opened, and on the host's network.
    pub netns: Option<usize>,
    /// Each assignment that the plugin has made to it.
    pub given: Vec<IpAddr>,
    /// When the last of those was made.
    pub addressed_at: Duration,
    /// Those that the plugin has not taken back: the CNI result.
    pub result: Vec<IpAddr>,
    pub failed_dad: Option<IpAddr>,
    pub has_called_gate: bool,
    pub was_refused: bool,
    pub was_set_up: bool,
    pub container_created_at: Option<Duration>,
    pub app_started_at: Option<Duration>,
    /// The IPs in its pod's status at that moment.
    pub shown_to_app: Vec<IpAddr>,
    /// When it last had each of its IPs, as of its last act.
    held_at: BTreeMap<IpAddr, Duration>,
    pub is_listed: bool,
    pub is_ready: bool,
    pub got_del: bool,
    pub was_moved_out: bool,
    /// The daemon cannot tell that from a plugin that takes its addresses back.
    pub was_moved_out_before_pause: bool,
    has_run_pause: bool,
    pub(super) dice: Rng,
    pub(super) script: Acts,
    edition: u32,
}

impl World<'_> {
    pub fn netns_of(&self, sandbox: usize) -> Option<&Netns> {
        (self.sandboxes[sandbox].netns).map(|netns| &self.kernel.namespaces[netns])
    }

    /// The netns that the sandbox's path leads to.
    pub fn netns_at_path(&self, sandbox: usize) -> Option<usize> {
        (self.sandboxes[sandbox].netns).filter(|&netns| self.kernel.namespaces[netns].is_mounted)
    }

    /// The IPs that the sandbox has: from the plugin's assignment until the plugin removes them,
    /// they fail DAD, or DEL. One that is no longer ready loses them with the last in its netns.
    pub fn ips_of(&self, sandbox: usize) -> Vec<IpAddr> {
        let it = &self.sandboxes[sandbox];
        let mut ips = it.result.clone();
        ips.retain(|&ip| !it.got_del && it.failed_dad != Some(ip));
        let holds = |&ip: &IpAddr| self.netns_of(sandbox).is_some_and(|netns| netns.holds(ip));
        if it.was_set_up && !it.is_ready && !ips.iter().any(holds) {
            ips.clear();
        }
        ips
    }

    /// They count until their DEL shows, in the netns and in the runtime's list.
    fn held_ips(&self, sandbox: usize) -> Vec<IpAddr> {
        let it = &self.sandboxes[sandbox];
        let looks_alive = !it.got_del || (it.is_ready && !self.reported_ips(sandbox).is_empty());
        let is_in_netns = |ip| self.netns_of(sandbox).is_some_and(|netns| netns.holds(ip));
        match looks_alive || it.result.iter().copied().any(is_in_netns) {
            true => it.result.clone(),
            false => Vec::new(),
        }
    }

    /// `None` if the sandbox never had the IP.
    pub fn last_held_at(&self, sandbox: usize, ip: IpAddr) -> Option<Duration> {
        match self.held_ips(sandbox).contains(&ip) {
            true => Some(self.now),
            false => self.sandboxes[sandbox].held_at.get(&ip).copied(),
        }
    }

    /// Its runtime is one that moves addresses.
    pub fn has_runtime_class(&self, pod: usize) -> bool {
        let mut plans = self.history.pods[pod].sandboxes.iter();
        plans.any(|it| it.has(Quirk::MovesAddressesOut))
    }

    pub fn sandboxes_of(&self, pod: usize) -> impl Iterator<Item = usize> {
        (0..self.sandboxes.len()).filter(move |&sandbox| self.sandboxes[sandbox].pod == pod)
    }

    /// What the runtime says are the IPs of a listed sandbox.
    pub fn reported_ips(&self, sandbox: usize) -> &[IpAddr] {
        let remembers = self.history.has(Feature::ReportsReleasedIps);
        match self.netns_at_path(sandbox) {
            None if !remembers => &[],
            _ => &self.sandboxes[sandbox].result,
        }
    }

    pub(super) fn next_sandbox(&mut self, pod: usize) {
        let Some(plan) = self.pods[pod].sandboxes_to_come.pop_front() else {
            return;
        };
        let earlier = self.sandboxes_of(pod);
        let attempt = earlier.filter(|&s| self.sandboxes[s].was_set_up).count() as u32;
        let script = Script::new(self.history, &plan).whole_life();
        self.sandboxes.push(Sandbox {
            pod,
            attempt,
            created_at: self.now,
            netns: None,
            given: Vec::new(),
            addressed_at: self.now,
            result: Vec::new(),
            failed_dad: None,
            has_called_gate: false,
            was_refused: false,
            was_set_up: false,
            container_created_at: None,
            app_started_at: None,
            shown_to_app: Vec::new(),
            held_at: BTreeMap::new(),
            is_listed: false,
            is_ready: false,
            got_del: false,
            was_moved_out: false,
            was_moved_out_before_pause: false,
            has_run_pause: false,
            dice: Rng::with_seed(!plan.seed),
            script: Acts::new(),
            edition: 0,
            plan,
        });
        self.rewrite_script(self.sandboxes.len() - 1, script);
    }

    pub(super) fn rewrite_script(&mut self, sandbox: usize, script: Acts) {
        self.sandboxes[sandbox].script = script;
        self.sandboxes[sandbox].edition += 1;
        self.kill_plugin(sandbox);
        self.plan_next_act(sandbox);
    }

    pub(super) fn plan_next_act(&mut self, sandbox: usize) {
        let Sandbox {
            script, edition, ..
        } = &self.sandboxes[sandbox];
        if let Some(&(pause, _)) = script.front() {
            let edition = *edition;
            self.after(pause, Step::Script { sandbox, edition });
        }
    }

    pub(super) fn follow_script(&mut self, sandbox: usize, edition: u32) {
        let it = &mut self.sandboxes[sandbox];
        let Some(&(_, act)) = it.script.front().filter(|_| it.edition == edition) else {
            return;
        };
        let possible_at = match act {
            Act::Open | Act::LearnIps { .. } | Act::NoticeDeath | Act::ReportFinished => {
                self.outages.runtime.max(self.outages.kubelet)
            }
            Act::Exec(_) | Act::CallGate | Act::CallDel | Act::Unmount => self.outages.runtime,
            _ => self.now,
        };
        if self.now < possible_at {
            return self.after(possible_at - self.now, Step::Script { sandbox, edition });
        }
        it.script.pop_front();
        let pod = it.pod;
        if act == Act::CallGate {
            return self.call_gate(sandbox);
        }
        self.act(sandbox, act);
        self.count_step(pod);
        self.plan_next_act(sandbox);
    }

    pub(super) fn act(&mut self, sandbox: usize, act: Act) {
        let pod = self.sandboxes[sandbox].pod;
        self.pods[pod].changes += 1;
        for ip in self.held_ips(sandbox) {
            self.sandboxes[sandbox].held_at.insert(ip, self.now);
        }
        match act {
            Act::Open => self.open(sandbox),
            Act::List => self.list(sandbox),
            Act::CreateContainer => self.sandboxes[sandbox].container_created_at = Some(self.now),
            Act::StopBeingReady => {
                tell!(self, "s{sandbox} is no longer ready");
                self.sandboxes[sandbox].is_ready = false;
            }
            Act::Unlist => {
                tell!(self, "the runtime forgets s{sandbox}");
                self.sandboxes[sandbox].is_listed = false;
            }
            Act::LearnIps { is_running } => self.learn_ips(sandbox, is_running),
            Act::NoticeDeath => self.notice_death(pod),
            Act::ReportFinished => self.report_finished(sandbox),
            Act::NextSandbox => self.next_sandbox(pod),
            Act::MarkForDeletion => self.mark_for_deletion(pod),
            Act::DeletePod => self.delete_pod(pod),
            _ => {
                if let Some(netns) = self.sandboxes[sandbox].netns {
                    self.act_on_netns(sandbox, netns, act);
                }
            }
        }
    }

    fn act_on_netns(&mut self, sandbox: usize, netns: usize, act: Act) {
        match act {
            Act::CallAdd => {
                tell!(self, "CNI ADD for s{sandbox}");
                self.call_cni(Signal::CniAdd { sandbox });
            }
            Act::CallDel => {
                tell!(self, "CNI DEL for s{sandbox}");
                self.sandboxes[sandbox].got_del = true;
                self.call_cni(Signal::CniDel { sandbox });
            }
            Act::Exec(program) => {
                tell!(self, "{program} starts in s{sandbox}");
                self.sandboxes[sandbox].has_run_pause |= program == PAUSE;
                if program == APP {
                    let it = &mut self.sandboxes[sandbox];
                    it.app_started_at = Some(self.now);
                    it.shown_to_app.clone_from(&self.pods[it.pod].last_shown);
                    self.news.push(News::AppStarts { sandbox });
                }
                if program != APP || !self.sandboxes[sandbox].plan.has(Quirk::AppIsUnreported) {
                    self.exec(netns);
                }
            }
            Act::MoveAddressesOut => {
                tell!(self, "the runtime moves the addresses out of s{sandbox}");
                let it = &mut self.sandboxes[sandbox];
                (it.was_moved_out, it.was_moved_out_before_pause) = (true, !it.has_run_pause);
                self.flush(netns);
            }
            Act::Unmount => self.unmount(sandbox, netns),
            Act::DestroyNetns => {
                tell!(self, "the netns of s{sandbox} goes");
                self.destroy_netns(netns);
            }
            Act::AddAddress => self.add_own_address(sandbox, netns),
            Act::RemoveAddress => self.remove_own_address(sandbox, netns),
            Act::NestNamespace => self.nest_namespace(sandbox),
            _ => self.plugin_acts(sandbox, netns, act),
        }
    }

    fn open(&mut self, sandbox: usize) {
        let pod = self.sandboxes[sandbox].pod;
        self.sandboxes[sandbox].created_at = self.now;
        if self.history.pods[pod].traits.contains(&Trait::HostNetwork) {
            return;
        }
        let netns = self.create_netns();
        self.kernel.namespaces[netns].is_mounted = true;
        self.sandboxes[sandbox].netns = Some(netns);
        let inode = self.kernel.namespaces[netns].inode;
        tell!(
            self,
            "the runtime opens s{sandbox} for p{pod}, inode {inode}"
        );
    }

    fn list(&mut self, sandbox: usize) {
        tell!(self, "the runtime lists s{sandbox} as ready");
        let it = &mut self.sandboxes[sandbox];
        (it.was_set_up, it.is_listed, it.is_ready) = (true, true, true);
        let replaced = it.plan.has(Quirk::TemporaryAddress) && it.given.len() > it.result.len();
        self.note(
            Situation::TemporaryAddressReplaced,
            replaced && self.history.is_calm(),
        );
        let it = &self.sandboxes[sandbox];
        let is_deleted = self.pods[it.pod].deleted_at.is_some();
        let is_calmly_moved = it.was_moved_out && self.history.is_calm();
        let is_after_seal = !it.was_moved_out_before_pause;
        self.note(
            Situation::AddressesMoveAfterSeal,
            is_calmly_moved && is_after_seal,
        );
        self.note(
            Situation::MovedPodIsDeletedUnconfirmed,
            is_calmly_moved && is_deleted,
        );
        self.announce_sandbox(self.sandboxes[sandbox].pod);
        self.news.push(News::Listed { sandbox });
    }

    fn unmount(&mut self, sandbox: usize, netns: usize) {
        tell!(self, "the path of s{sandbox} is unmounted");
        self.kernel.namespaces[netns].is_mounted = false;
        let it = &mut self.sandboxes[sandbox];
        let (lingers, stays_listed) = (it.dice.up_to(secs(3)), it.dice.up_to(secs(20)));
        // Kubelet keeps some dead sandboxes for as long as their pod exists.
        if it.is_listed && !it.dice.one_in(3) {
            self.after(stays_listed, Step::Aside(sandbox, Act::Unlist));
        }
        self.after(lingers, Step::Aside(sandbox, Act::DestroyNetns));
    }
}
