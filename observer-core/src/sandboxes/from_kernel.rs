//! Routes the kernel's events and readings to the sandboxes that they concern, and seals those.

use super::{Key, Sandboxes};
use crate::{
    AddressEvent, Batch, CniAdd, Contents, End, Event, HostLink, Loss, Netns, Note, PodRef,
    Reading, Rebuild, SandboxId, Seal, Tier, Time,
    sandbox::{NetlinkQueue, Sandbox},
    step::Step,
};

impl Sandboxes {
    /// Applies the batch's gap first, then its events, and last its reading, although that is the
    /// oldest. So every seal takes effect before any address that may have come after it.
    ///
    /// `may_mislead` picks the pods whose addresses count only once the runtime reports them.
    pub fn apply_batch(
        &mut self,
        batch: Batch,
        tier: Tier,
        sees_cni_calls: bool,
        may_mislead: impl Fn(&PodRef) -> bool,
        step: &mut Step,
    ) {
        if batch.has_gaps {
            self.gap_at = Some(step.now);
            self.seal_all(Seal::Gap, step);
        }
        for event in batch.events {
            match event {
                Event::Add(add) => {
                    let seal = match add.netns {
                        _ if batch.has_gaps => Some(Seal::Gap),
                        None => Some(Seal::NoNetns),
                        Some(_) => may_mislead(&add.pod).then_some(Seal::Misleading),
                    };
                    self.open(add, seal, step);
                }
                Event::Exec { inode, at } => self.program_started(inode, at, step),
                Event::Address(event) => {
                    let suggests_unseen = !sees_cni_calls && self.is_unexplained(event);
                    self.apply_address_event(event, tier, step);
                    if suggests_unseen {
                        self.schedule.suspect_unseen(step.now);
                    }
                }
                Event::Del(id) => {
                    self.end(&id, End::Del, step);
                    // Remember the id even of an unknown sandbox, since a report of it may be in
                    // flight.
                    self.ended.insert(&id, End::Del, None, step.now);
                }
                Event::NetnsGone(netns) => self.netns_gone(netns, step),
                Event::HostLink(change) => {
                    for sandbox in self.all.values_mut() {
                        sandbox.apply_link_change(&change, step);
                    }
                }
                Event::Lost { stage, count } => {
                    step.note(None, None, Note::Lost { stage, count });
                    self.lost_at = Some(step.now);
                    self.read_unconfirmed(step);
                    if stage == Loss::Netlink && sees_cni_calls {
                        // A pod can overflow netlink at will, and no CNI call is lost that way.
                        self.schedule.request_slow_rebuild();
                    } else {
                        self.schedule.request_rebuild(Rebuild::Loss, step.now);
                    }
                }
            }
        }
        if let Some(reading) = batch.reading {
            let netlink = match batch.has_backlog {
                true => NetlinkQueue::Backlogged,
                false => NetlinkQueue::Drained,
            };
            self.apply_reading(reading, netlink, step);
        }
    }

    pub fn apply_veth(&mut self, id: &SandboxId, link: Option<HostLink>, step: &mut Step) {
        self.edit(id, step, |sandbox, step| {
            sandbox.finish_veth_lookup(link, step)
        });
    }

    fn in_netns(&self, netns: Netns) -> Vec<SandboxId> {
        self.find(Key::Netns(netns))
            .map(|it| it.id().clone())
            .collect()
    }

    fn open(&mut self, add: CniAdd, seal: Option<Seal>, step: &mut Step) {
        let id = add.sandbox.clone();
        // The older sandbox's ADD must have been seen, since only the ring shows which came first.
        let is_superseded = |it: &&Sandbox| {
            *it.pod() == add.pod && it.set_up().cni_add_at().is_some() && !it.runtime().is_listed()
        };
        let older = self
            .named(&add.pod.name)
            .find(is_superseded)
            .map(|it| it.id().clone());
        if !self.admit(Sandbox::opened(add), step) {
            return;
        }
        if let Some(older) = older {
            self.end(&older, End::Superseded, step);
        }
        self.schedule.expect_set_up(step.now);
        self.edit(&id, step, |sandbox, step| {
            sandbox.note(Note::Opened, step);
            // An earlier plugin may have assigned an address before anybody was listening.
            sandbox.read_netns(step);
        });
        if let Some(cause) = seal {
            self.seal(&id, cause, step);
        }
    }

    fn program_started(&mut self, inode: u32, at: Time, step: &mut Step) {
        for id in self.in_netns(Netns::Inode(inode)) {
            if let Some(sandbox) = self.all.get_mut(&id)
                && sandbox.record_exec(at)
            {
                step.pods_to_judge.insert(sandbox.pod().name.clone());
            }
            self.seal(&id, Seal::Exec, step);
        }
    }

    pub(super) fn seal_all(&mut self, cause: Seal, step: &mut Step) {
        for id in self.unconfirmed.clone() {
            self.seal(&id, cause, step);
        }
    }

    pub fn seal(&mut self, id: &SandboxId, cause: Seal, step: &mut Step) {
        if self.unconfirmed.contains(id) {
            self.edit(id, step, |sandbox, step| sandbox.seal(cause, step));
            self.schedule.expect_confirmation(step.now);
        }
    }

    /// Whether the event suggests that a sandbox is starting or ending without the daemon's knowledge.
    fn is_unexplained(&self, event: AddressEvent) -> bool {
        self.find(Key::Netns(event.netns))
            .all(|it| it.seems_to_end_with(event))
    }

    fn apply_address_event(&mut self, event: AddressEvent, tier: Tier, step: &mut Step) {
        for id in self.in_netns(event.netns) {
            if self.get(&id).is_some_and(Sandbox::is_open) {
                self.schedule.expect_set_up(step.now);
            }
            self.edit(&id, step, |sandbox, step| match event.netns {
                Netns::Inode(_) => sandbox.apply_ring_event(event, tier, step),
                Netns::Nsid(_) => sandbox.apply_netlink_event(event, step),
            });
        }
    }

    /// A netlink event may be about an earlier netns with the same nsid, so it only triggers a
    /// reading.
    fn netns_gone(&mut self, netns: Netns, step: &mut Step) {
        for id in self.in_netns(netns) {
            match netns {
                Netns::Inode(_) => self.end(&id, End::NetnsGone, step),
                Netns::Nsid(_) => self.edit(&id, step, Sandbox::read_netns),
            }
        }
    }

    fn read_unconfirmed(&mut self, step: &mut Step) {
        for id in self.unconfirmed.clone() {
            self.edit(&id, step, Sandbox::read_netns);
        }
    }

    fn apply_reading(&mut self, reading: Reading, netlink: NetlinkQueue, step: &mut Step) {
        let id = reading.sandbox.clone();
        let had_netns = self.get(&id).is_some_and(|it| it.netns().ids().is_some());
        let has_lost_netns = had_netns && reading.contents == Contents::NoNetns;
        self.edit_or_end(&id, step, |sandbox, step| {
            sandbox.apply_reading(reading, netlink, step)
        });
        if has_lost_netns && self.all.contains_key(&id) {
            self.schedule.suspect_unseen(step.now);
        }
    }
}
