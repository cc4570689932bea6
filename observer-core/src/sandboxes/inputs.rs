//! Which sandboxes an input from the kernel or the runtime concerns.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use super::{Ending, Sandbox, Sandboxes};
use crate::{
    AddressChange, Answer, Batch, Contents, Effect, End, Event, HostLink, Listed, Netns, NetnsIds,
    Note, PodRef, Rebuild, SandboxId, Seal, Time, step::Step,
};

impl Sandboxes {
    /// Without `early_identity`, sandboxes start and end with no CNI call to be seen.
    pub fn observe(&mut self, batch: Batch, early_identity: bool, step: &mut Step) {
        if batch.has_gaps {
            for id in self.unconfirmed.clone() {
                self.seal(&id, Seal::Gap, step);
            }
        }
        for event in batch.events {
            match event {
                Event::Add {
                    sandbox,
                    pod,
                    netns_path,
                    netns,
                    at,
                } => {
                    if self.admit(&sandbox, &pod, at, step) {
                        self.open(&sandbox, &pod, netns_path, netns, step);
                    }
                    if batch.has_gaps {
                        self.seal(&sandbox, Seal::Gap, step);
                    }
                }
                Event::Exec { inode } => {
                    for id in self.in_netns(Netns::Inode(inode)) {
                        self.seal(&id, Seal::Exec, step);
                    }
                }
                Event::Address {
                    netns,
                    change,
                    ip,
                    at,
                } => {
                    let is_explained = self.address_changed(netns, change, ip, at, step);
                    if !is_explained && !early_identity {
                        self.schedule.suspect_unseen(step.now);
                    }
                }
                Event::Del(id) => {
                    self.edit(&id, step, |_, _| Some(End::Del));
                    // A report of it may be on its way even if it is unknown.
                    let (at, was_listed) = (step.now, false);
                    self.ended.insert_final(&id, Ending { at, was_listed });
                }
                Event::NetnsGone(netns) => {
                    for id in self.in_netns(netns) {
                        match netns {
                            Netns::Inode(_) => self.edit(&id, step, |_, _| Some(End::NetnsGone)),
                            Netns::Nsid(_) => self.update(&id, step, Sandbox::read),
                        }
                    }
                }
                Event::HostLink {
                    index,
                    name,
                    peer_nsid,
                } => {
                    for sandbox in self.all.values_mut() {
                        if sandbox.is_touched_by_link(index, name.as_deref(), peer_nsid) {
                            sandbox.find_host_link(step);
                        }
                    }
                }
                Event::Lost { stage, count } => {
                    step.note(None, None, Note::Lost { stage, count });
                    self.schedule.rebuild(Rebuild::Loss, step.now);
                }
            }
        }
        if let Some(reading) = batch.reading {
            let id = reading.sandbox.clone();
            let had_netns = self.get(&id).is_some_and(|sandbox| sandbox.netns.is_some());
            let is_missing = had_netns && reading.contents == Contents::NoNetns;
            self.edit(&id, step, |sandbox, step| sandbox.was_read(reading, step));
            if is_missing && self.all.contains_key(&id) {
                self.schedule.suspect_unseen(step.now);
            }
        }
    }

    fn in_netns(&self, netns: Netns) -> Vec<SandboxId> {
        self.by_netns.get(&netns).to_vec()
    }

    fn open(
        &mut self,
        id: &SandboxId,
        pod: &PodRef,
        path: Arc<str>,
        netns: Option<NetnsIds>,
        step: &mut Step,
    ) {
        let is_superseded =
            |older: &&Sandbox| older.id != *id && older.pod == *pod && older.listed.is_none();
        let older = self.named(&pod.name).find(is_superseded);
        if let Some(older) = older.map(|older| older.id.clone()) {
            self.edit(&older, step, |_, _| Some(End::Superseded));
        }
        self.schedule.expect_set_up(step.now);
        self.update(id, step, |sandbox, step| {
            (sandbox.netns_path, sandbox.netns) = (Some(path), netns);
            sandbox.note(Note::Opened, step);
            // An earlier plugin may have assigned an address before anybody was listening.
            sandbox.read(step);
        });
        if netns.is_none() {
            self.seal(id, Seal::NoNetns, step);
        }
    }

    fn seal(&mut self, id: &SandboxId, cause: Seal, step: &mut Step) {
        if self.unconfirmed.contains(id) {
            self.update(id, step, |sandbox, step| sandbox.seal(cause, step));
            self.schedule.expect_confirmation(step.now);
        }
    }

    /// False if the change suggests a sandbox that is starting or ending unseen.
    fn address_changed(
        &mut self,
        netns: Netns,
        change: AddressChange,
        ip: IpAddr,
        at: Time,
        step: &mut Step,
    ) -> bool {
        let (tier, mut is_explained) = (self.tier, false);
        for id in self.in_netns(netns) {
            self.update(&id, step, |sandbox, step| {
                is_explained |= change != AddressChange::Removed || !sandbox.assigned.contains(ip);
                match netns {
                    Netns::Inode(_) => sandbox.probed(change, ip, (at, tier), step),
                    Netns::Nsid(_) => sandbox.heard(change, ip, step),
                }
            });
            if self.get(&id).is_some_and(Sandbox::is_open) {
                self.schedule.expect_set_up(step.now);
            }
        }
        is_explained
    }

    pub fn found_host_link(&mut self, id: &SandboxId, link: Option<HostLink>, step: &mut Step) {
        self.update(id, step, |sandbox, step| {
            sandbox.found_host_link(link, step)
        });
    }

    pub fn list_if_due(&mut self, step: &mut Step) {
        if self.deadline().is_none_or(|deadline| step.now < deadline) {
            return;
        }
        let sole = self
            .unconfirmed
            .first()
            .filter(|_| self.unconfirmed.len() == 1);
        let only = self.schedule.begin(sole, step.now);
        step.effects.push(Effect::List(only));
    }

    pub fn listed(&mut self, lines: Option<Vec<Listed>>, step: &mut Step) {
        let scan = self.schedule.finish(lines.is_some(), step.now);
        let Some((scan, mut lines)) = scan.zip(lines) else {
            return;
        };
        let readiness: BTreeMap<_, _> = lines
            .iter()
            .map(|line| (&line.sandbox, line.ready))
            .collect();
        let is_covered = |id: &SandboxId| scan.only.as_ref().is_none_or(|only| only == id);
        self.ended
            .retain_torn_down(|id| !is_covered(id) || readiness.get(id) == Some(&false));
        // One list is asked for at a time, so an absence is newer than any earlier line.
        let ends: Vec<_> = (self.all.values())
            .filter(|it| is_covered(&it.id) && !readiness.contains_key(&it.id))
            .filter_map(|it| Some((it.id.clone(), it.end_if_unlisted(step.now)?)))
            .collect();
        for (id, end) in ends {
            self.edit(&id, step, |_, _| Some(end));
        }

        lines.sort_by_key(|line| !line.ready);
        for line in lines {
            let id = line.sandbox.clone();
            if self.ended.get(&id).is_none() && self.admit(&id, &line.pod, line.created_at, step) {
                self.seal(&id, Seal::Unseen, step);
            }
            let is_settled = |it: &Sandbox| it.is_confirmed() && !it.is_stopped() && line.ready;
            if !self.get(&id).is_some_and(is_settled) {
                self.edit(&id, step, |sandbox, step| sandbox.was_listed(line, step));
            }
        }
        if let Some(rebuild) = scan.rebuild {
            self.rebuild(rebuild, step);
        }
    }

    /// Looks again at whatever events should have kept up to date.
    fn rebuild(&mut self, rebuild: Rebuild, step: &mut Step) {
        step.note(None, None, Note::Rebuilding(rebuild));
        for sandbox in self.all.values_mut() {
            if rebuild != Rebuild::Timer {
                sandbox.read(step);
                sandbox.find_host_link(step);
            } else if !sandbox.is_confirmed() {
                sandbox.read(step);
            }
        }
    }

    pub fn inspected(&mut self, id: &SandboxId, answer: Answer, step: &mut Step) {
        self.edit(id, step, |sandbox, step| {
            sandbox.was_inspected(answer, step)
        });
    }
}
