//! Turns the plan of a sandbox into the acts of its life, each with the pause before it.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;

use crate::{
    agenda::{Dice, ms, secs},
    history::{Family, Fate, Feature, History, Quirk, SandboxPlan},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    // The runtime.
    Open,
    CallAdd,
    Exec(&'static str),
    MoveAddressesOut,
    CallGate,
    List,
    CreateContainer,
    StopBeingReady,
    CallDel,
    Unmount,
    DestroyNetns,
    Unlist,
    // The plugin.
    CreateLink,
    Assign(Family),
    AssignAgain(Family),
    UnassignOldest(Family),
    RenameToEth0,
    StartDad,
    EndDad,
    RenameVeth,
    RemoveLink,
    ReleaseLeases,
    // The pod's own code.
    AddAddress,
    RemoveAddress,
    NestNamespace,
    // Kubelet, and whoever deletes pods.
    LearnIps { is_running: bool },
    NoticeDeath,
    ReportFinished,
    NextSandbox,
    MarkForDeletion,
    DeletePod,
}

pub const PAUSE: &str = "the pause program";
pub const APP: &str = "the app";

pub type Acts = VecDeque<(Duration, Act)>;

pub struct Script<'a> {
    history: &'a History,
    plan: &'a SandboxPlan,
    dice: Rng,
    acts: Acts,
}

impl<'a> Script<'a> {
    pub fn new(history: &'a History, plan: &'a SandboxPlan) -> Self {
        Self {
            history,
            plan,
            dice: Rng::with_seed(plan.seed),
            acts: Acts::with_capacity(32),
        }
    }

    pub fn whole_life(mut self) -> Acts {
        self.set_up();
        if matches!(self.plan.fate, Fate::FailsSetUp | Fate::StuckInSetUp) {
            let unreached = self.dice.usize(..self.acts.len() - 1) * usize::from(self.dice.bool());
            self.acts.truncate(self.acts.len() - unreached);
            // The runtime fails it after the CNI chain.
            if unreached == 0 && self.plan.fate == Fate::FailsSetUp {
                self.soon(ms(100), Act::CallGate);
            }
        } else {
            self.start();
        }
        match self.plan.fate {
            Fate::Stays | Fate::StuckInSetUp => {}
            Fate::FailsSetUp => return self.failure(),
            Fate::Dies => {
                self.die(secs(8));
                self.tear_down();
                self.soon(secs(1), Act::NextSandbox);
            }
            Fate::Drains => self.die(secs(8)),
            Fate::JobFinishes => {
                self.stop(secs(2));
                self.soon(secs(2), Act::ReportFinished);
            }
            Fate::PodDeleted => {
                self.soon(secs(8), Act::MarkForDeletion);
                self.stop(secs(2));
                self.soon(secs(1), Act::ReportFinished);
                self.soon(secs(1), Act::DeletePod);
            }
            Fate::PodForceDeleted if self.is_deleted_unconfirmed() => self.stop(secs(5)),
            Fate::PodForceDeleted => {
                self.soon(secs(8), Act::DeletePod);
                self.stop(secs(5));
            }
        }
        self.acts
    }

    pub fn failure(mut self) -> Acts {
        self.tear_down();
        self.soon(secs(10), Act::NextSandbox);
        self.acts
    }

    /// The next sandbox waits until the other pods' IPs are free too.
    pub fn reboot(mut self) -> Acts {
        self.die(ms(10));
        self.tear_down();
        self.later(secs(3), secs(4), Act::NextSandbox);
        self.acts
    }

    fn set_up(&mut self) {
        let families = self.history.families;
        self.soon(ms(300), Act::Open);
        self.soon(ms(20), Act::CallAdd);
        self.soon(ms(20), Act::CreateLink);
        if self.plan.has(Quirk::TemporaryAddress) {
            let family = self.dice.pick(families);
            self.soon(ms(5), Act::Assign(family));
            let mut swap = [Act::UnassignOldest(family), Act::Assign(family)];
            self.dice.shuffle(&mut swap);
            self.soon(secs(1), swap[0]);
            self.soon(ms(5), swap[1]);
            for &other in families.iter().filter(|&&other| other != family) {
                self.soon(ms(1), Act::Assign(other));
            }
        } else {
            self.for_each_family(Act::Assign);
        }
        self.if_so(Quirk::AssignsThenRenames, ms(5), Act::RenameToEth0);
        self.if_so(Quirk::ChainOfPlugins, ms(20), Act::CallAdd);
        if self.plan.has(Quirk::FlushedMidChain) {
            self.soon(ms(20), Act::CallAdd);
            self.for_each_family(Act::UnassignOldest);
            let assign = self.dice.pick(&[Act::Assign, Act::AssignAgain]);
            self.for_each_family(assign);
        }
        if families.len() > 1 {
            let lost = Act::UnassignOldest(self.dice.pick(families));
            self.if_so(Quirk::LosesOneFamily, ms(20), lost);
        }
        self.acts.push_back((Duration::ZERO, Act::StartDad));
        self.if_so(Quirk::VethRenamed, ms(20), Act::RenameVeth);
        if self.plan.has(Quirk::HelperExecsTooSoon) {
            let place = self.dice.usize(1..=self.acts.len());
            let exec = (self.dice.up_to(ms(5)), Act::Exec("an agent's helper"));
            self.acts.insert(place, exec);
        }
    }

    fn start(&mut self) {
        self.soon(ms(20), Act::CallGate);
        let mut acts = Vec::new();
        if !self.history.has(Feature::CriO) {
            acts.push(Act::Exec(PAUSE));
        }
        if self.may_remove(Quirk::MovesAddressesOut) {
            acts.push(Act::MoveAddressesOut);
            self.dice.shuffle(&mut acts);
        }
        acts.into_iter()
            .for_each(|act| self.later(ms(10), ms(100), act));
        if self.is_deleted_unconfirmed() {
            self.soon(ms(20), Act::DeletePod);
        }
        self.later(ms(45), ms(200), Act::List);
        self.later(ms(10), ms(50), Act::CreateContainer);
        self.later(ms(40), ms(100), Act::Exec(APP));
        self.if_so(
            Quirk::AppIsUnreported,
            ms(300),
            Act::Exec("a second container"),
        );
        self.misbehave();
        if self.dice.bool() {
            self.if_so(Quirk::VethRenamed, secs(1), Act::RenameVeth);
        }
        if self.may_remove(Quirk::VethDeleted) {
            self.soon(secs(1), Act::RemoveLink);
        }
        let is_too_short = self.plan.fate == Fate::JobFinishes && self.dice.bool();
        if self.plan.has(Quirk::EndlessHook) || is_too_short {
            return;
        }
        self.if_so(
            Quirk::InitContainer,
            secs(1),
            Act::LearnIps { is_running: false },
        );
        let longest = if self.plan.has(Quirk::LongHook) {
            25
        } else {
            1
        };
        self.later(ms(100), secs(longest), Act::LearnIps { is_running: true });
    }

    fn misbehave(&mut self) {
        let mut acts = Vec::new();
        for _ in 0..self.dice.u32(1..=2) {
            acts.extend(
                self.plan
                    .has(Quirk::AddsAddresses)
                    .then_some(Act::AddAddress),
            );
            acts.extend(
                self.may_remove(Quirk::RemovesAddresses)
                    .then_some(Act::RemoveAddress),
            );
            acts.extend(
                self.plan
                    .has(Quirk::NestsNamespaces)
                    .then_some(Act::NestNamespace),
            );
        }
        self.dice.shuffle(&mut acts);
        for act in acts {
            self.acts.push_back((self.dice.up_to(ms(300)), act));
        }
    }

    fn die(&mut self, within: Duration) {
        self.soon(within, Act::StopBeingReady);
        self.misbehave();
        self.soon(secs(1), Act::NoticeDeath);
    }

    fn stop(&mut self, within: Duration) {
        let mut acts = [Act::StopBeingReady, Act::CallDel];
        if self.history.has(Feature::CriO) {
            acts.reverse();
        }
        self.later(ms(100), within, acts[0]);
        self.soon(ms(50), acts[1]);
        self.remove_network();
    }

    fn tear_down(&mut self) {
        self.soon(secs(2), Act::CallDel);
        self.remove_network();
    }

    fn remove_network(&mut self) {
        self.if_so(Quirk::ChainOfPlugins, ms(20), Act::CallDel);
        let mut acts = [Act::ReleaseLeases, Act::RemoveLink];
        self.dice.shuffle(&mut acts);
        acts.into_iter().for_each(|act| self.soon(ms(20), act));
        self.soon(ms(20), Act::Unmount);
    }

    fn is_deleted_unconfirmed(&self) -> bool {
        self.plan.fate == Fate::PodForceDeleted && self.plan.has(Quirk::MovesAddressesOut)
    }

    /// An address that failed DAD stays, or no later daemon could know of the failure.
    fn may_remove(&self, quirk: Quirk) -> bool {
        self.plan.has(quirk) && !self.plan.has(Quirk::FailsDad)
    }

    fn for_each_family(&mut self, act: fn(Family) -> Act) {
        for &family in self.history.families {
            self.soon(ms(1), act(family));
        }
    }

    fn if_so(&mut self, quirk: Quirk, longest: Duration, act: Act) {
        if self.plan.has(quirk) {
            self.soon(longest, act);
        }
    }

    fn soon(&mut self, longest: Duration, act: Act) {
        self.later(Duration::ZERO, longest, act);
    }

    fn later(&mut self, shortest: Duration, longest: Duration, act: Act) {
        let pause = match self.plan.has(Quirk::Erratic) {
            true => self.dice.up_to(longest.max(secs(3))),
            false => self.dice.between(shortest, longest),
        };
        self.acts.push_back((pause, act));
    }
}
