//! Which sandboxes an input from the kernel or the runtime concerns.

use std::collections::BTreeMap;

use super::{By, Sandbox, Sandboxes, sandbox::Stage};
use crate::{
    AddressChange, AddressEvent, Batch, CniAdd, Contents, End, Event, Hook, Listed, Loss, Netns,
    Note, PodRef, Rebuild, SandboxId, Seal, Tier, Time, step::Step,
};

/// More than the probe tells of between two CNI calls.
const MAX_EXECS: usize = 8;

impl Sandboxes {
    /// Without `early_identity`, sandboxes start and end with no CNI call to be seen.
    /// `may_mislead` picks the pods whose addresses count only once the runtime reports them.
    pub fn observe(
        &mut self,
        batch: Batch,
        tier: Tier,
        early_identity: bool,
        may_mislead: impl Fn(&PodRef) -> bool,
        step: &mut Step,
    ) {
        if batch.has_gaps {
            self.gap_at = step.now;
            self.seal(self.unconfirmed.clone(), Seal::Gap, step);
        }
        for event in batch.events {
            match event {
                Event::Add(add) => {
                    let seal = match add.netns {
                        _ if batch.has_gaps => Some(Seal::Gap),
                        None => Some(Seal::NoNetns),
                        Some(_) => may_mislead(&add.pod).then_some(Seal::Misleading),
                    };
                    self.open(add, seal, step)
                }
                Event::Exec { inode, at } => {
                    let ids = self.in_netns(Netns::Inode(inode));
                    for id in &ids {
                        if let Some(it) =
                            self.all.get_mut(id).filter(|it| it.execs.len() < MAX_EXECS)
                        {
                            it.execs.push(at);
                            step.touched.insert(it.pod.name.clone());
                        }
                    }
                    self.seal(ids, Seal::Exec, step)
                }
                Event::Address(event) => {
                    if !self.address_changed(event, tier, step) && !early_identity {
                        self.schedule.suspect_unseen(step.now);
                    }
                }
                Event::Del(id) => {
                    self.edit(&id, step, |_, _| Some(End::Del));
                    // A report of it may be on its way even if it is unknown.
                    self.ended.insert(&id, End::Del, None, step.now);
                }
                Event::NetnsGone(netns) => {
                    for id in self.in_netns(netns) {
                        match netns {
                            Netns::Inode(_) => self.edit(&id, step, |_, _| Some(End::NetnsGone)),
                            Netns::Nsid(_) => self.edit(&id, step, Sandbox::read),
                        }
                    }
                }
                Event::HostLink(change) => {
                    (self.all.values_mut()).for_each(|it| it.link_changed(&change, step));
                }
                Event::Lost { stage, count } => {
                    step.note(None, None, Note::Lost { stage, count });
                    self.lost_at = step.now;
                    for id in self.unconfirmed.clone() {
                        self.edit(&id, step, Sandbox::read);
                    }
                    if stage == Loss::Netlink && early_identity {
                        // A pod can cause this at will, and no CNI call is among what was lost.
                        self.schedule.rebuild_at_leisure();
                    } else {
                        self.schedule.rebuild(Rebuild::Loss, step.now);
                    }
                }
            }
        }
        if let Some(reading) = batch.reading {
            let id = reading.sandbox.clone();
            let had_netns = self.all.get(&id).is_some_and(|it| it.netns.is_some());
            let is_missing = had_netns && reading.contents == Contents::NoNetns;
            self.edit(&id, step, |sandbox, step| {
                sandbox.was_read(reading, batch.has_backlog, step)
            });
            if is_missing && self.all.contains_key(&id) {
                self.schedule.suspect_unseen(step.now);
            }
        }
    }

    fn in_netns(&self, netns: Netns) -> Vec<SandboxId> {
        self.find(By::Netns(netns))
            .map(|it| it.id.clone())
            .collect()
    }

    fn open(&mut self, add: CniAdd, seal: Option<Seal>, step: &mut Step) {
        let id = add.sandbox;
        // Only the ring shows which of two sandboxes came first.
        let is_superseded =
            |it: &&Sandbox| it.pod == add.pod && it.was_opened && it.listed.is_none();
        let older = self.find(By::Pod(add.pod.name.clone())).find(is_superseded);
        let older = older.map(|it| it.id.clone());
        let sandbox = Sandbox {
            id: id.clone(),
            pod: add.pod,
            stage: Stage::Open(Vec::new()),
            was_opened: true,
            born: add.at,
            netns_path: Some(add.netns_path),
            netns: add.netns,
            ..Sandbox::default()
        };
        if !self.admit(sandbox, step) {
            return;
        }
        if let Some(older) = older {
            self.edit(&older, step, |_, _| Some(End::Superseded));
        }
        self.schedule.expect_set_up(step.now);
        self.edit(&id, step, |sandbox, step| sandbox.note(Note::Opened, step));
        // An earlier plugin may have assigned an address before anybody was listening.
        self.edit(&id, step, Sandbox::read);
        if let Some(cause) = seal {
            self.seal([id], cause, step);
        }
    }

    /// The probe tells a container from a plugin by the inode of the runtime's mount namespace,
    /// which a container can get once the runtime is gone.
    pub fn runtime_gone(&mut self, step: &mut Step) {
        self.seal(self.unconfirmed.clone(), Seal::RuntimeGone, step);
    }

    fn seal(&mut self, ids: impl IntoIterator<Item = SandboxId>, cause: Seal, step: &mut Step) {
        for id in ids {
            if self.unconfirmed.contains(&id) {
                self.edit(&id, step, |sandbox, step| sandbox.seal(cause, step));
                self.schedule.expect_confirmation(step.now);
            }
        }
    }

    /// False if the change suggests a sandbox that is starting or ending unseen.
    fn address_changed(&mut self, event: AddressEvent, tier: Tier, step: &mut Step) -> bool {
        let (mut is_explained, mut is_set_up) = (false, false);
        for id in self.in_netns(event.netns) {
            self.edit(&id, step, |sandbox, step| {
                is_explained |= event.change != AddressChange::Removed
                    || !sandbox.assigned.contains(event.ip)
                    || (sandbox.is_confirmed()
                        && std::mem::replace(&mut sandbox.has_lost_address, true));
                is_set_up |= sandbox.is_open();
                match event.netns {
                    Netns::Inode(_) => sandbox.probed(event, tier, step),
                    Netns::Nsid(_) => sandbox.heard(event, step),
                }
            });
        }
        if is_set_up {
            self.schedule.expect_set_up(step.now);
        }
        is_explained
    }

    fn admit_unseen(&mut self, id: &SandboxId, pod: &PodRef, born: Time, step: &mut Step) {
        let sandbox = Sandbox {
            id: id.clone(),
            pod: pod.clone(),
            born,
            seal: Some(Seal::Unseen),
            ..Sandbox::default()
        };
        if self.admit(sandbox, step) {
            step.note(Some(&pod.name), Some(id), Note::Sealed(Seal::Unseen));
        }
    }

    pub fn hooked(&mut self, hook: &Hook, step: &mut Step) {
        if hook.netns_path.is_none() || self.ended.get(&hook.sandbox).is_some() {
            return;
        }
        self.admit_unseen(&hook.sandbox, &hook.pod, step.now, step);
        self.schedule.expect_confirmation(step.now);
        let unlisted = self.named(&hook.pod.name).filter(|it| it.listed.is_none());
        // Any other has failed, and its DEL was not seen.
        for id in Vec::from_iter(
            unlisted
                .map(|it| it.id.clone())
                .filter(|id| *id != hook.sandbox),
        ) {
            self.edit(&id, step, Sandbox::read);
        }
        self.edit(&hook.sandbox, step, |sandbox, step| {
            sandbox.netns_path = sandbox.netns_path.take().or(hook.netns_path.clone());
            sandbox.was_hooked(hook, step)
        });
    }

    pub fn listed(&mut self, lines: Option<Vec<Listed>>, step: &mut Step) {
        let scan = self.schedule.finish(lines.is_some(), step.now);
        let Some((scan, mut lines)) = scan.zip(lines) else {
            return;
        };
        let ready: BTreeMap<_, _> = lines.iter().map(|it| (&it.sandbox, it.ready)).collect();
        let is_covered = |id: &SandboxId| scan.only.as_ref().is_none_or(|only| only == id);
        (self.ended.torn_down).retain(|id, _| !is_covered(id) || ready.get(id) == Some(&false));
        let is_absent = |id: &&SandboxId| is_covered(id) && !ready.contains_key(id);
        for id in Vec::from_iter(self.all.keys().filter(is_absent).cloned()) {
            self.edit(&id, step, |it, step| it.was_absent(scan.asked_at, step.now));
        }

        lines.sort_by_key(|line| !line.ready);
        for line in lines {
            let id = line.sandbox.clone();
            match self.all.get(&id) {
                Some(known) if known.is_confirmed() && !known.is_stopped() && line.ready => {
                    continue;
                }
                None if self.ended.get(&id).is_none() => {
                    self.admit_unseen(&id, &line.pod, line.created_at, step);
                    self.schedule.expect_confirmation(step.now);
                }
                _ => {}
            }
            self.edit(&id, step, |sandbox, step| sandbox.was_listed(line, step));
        }
        scan.rebuild.inspect(|&rebuild| self.rebuild(rebuild, step));
    }

    /// Looks again at whatever events should have kept up to date.
    fn rebuild(&mut self, rebuild: Rebuild, step: &mut Step) {
        step.note(None, None, Note::Rebuilding(rebuild));
        for sandbox in self.all.values_mut() {
            if rebuild != Rebuild::Timer {
                sandbox.read(step);
                sandbox.find_host_link(step);
            } else if !sandbox.is_confirmed() || sandbox.has_failed_reading {
                sandbox.read(step);
            }
        }
    }
}
