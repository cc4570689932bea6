//! Routes the runtime's answers and the gate's calls to the sandboxes that they concern.

use std::collections::BTreeMap;

use super::{Sandboxes, schedule::ListRequest};
use crate::{
    GateCall, Inspected, Listed, Note, PodRef, Rebuild, SandboxId, Seal, Time, sandbox::Sandbox,
    step::Step,
};

impl Sandboxes {
    pub fn runtime_connected(&mut self, now: Time) {
        self.schedule.request_rebuild(Rebuild::Reconnect, now);
    }

    /// Seals every open sandbox. The probe tells a container from a plugin by the inode of the
    /// runtime's mount namespace, and a container can reuse that inode once the runtime is gone.
    pub fn runtime_gone(&mut self, step: &mut Step) {
        self.seal_all(Seal::RuntimeGone, step);
    }

    pub fn apply_gate_call(&mut self, call: &GateCall, step: &mut Step) {
        // A call that is read after its timeout may be from a sandbox that is long gone. If the
        // sandbox still exists, the runtime will list it.
        let is_stale = step.now >= call.gives_up_at() && self.get(&call.sandbox).is_none();
        if is_stale || self.ended.get(&call.sandbox).is_some() {
            return;
        }
        self.admit_unseen(&call.sandbox, &call.pod, call.at, step);
        self.schedule.expect_set_up(step.now);
        self.read_failed_predecessors(call, step);
        self.edit(&call.sandbox, step, |it, step| {
            it.apply_gate_call(call, step)
        });
    }

    /// Any other sandbox of the pod that the runtime does not list has failed, and its DEL was missed.
    fn read_failed_predecessors(&mut self, call: &GateCall, step: &mut Step) {
        let named = self.named(&call.pod.name);
        let failed = named.filter(|it| !it.runtime().is_listed() && *it.id() != call.sandbox);
        for id in Vec::from_iter(failed.map(|it| it.id().clone())) {
            self.edit(&id, step, Sandbox::read_netns);
        }
    }

    pub fn refused_at_gate(&mut self, id: &SandboxId, step: &mut Step) {
        self.edit(id, step, |it, _| it.mark_refused());
    }

    pub fn apply_inspection(&mut self, id: &SandboxId, inspected: Inspected, step: &mut Step) {
        self.edit_or_end(id, step, |sandbox, step| {
            sandbox.apply_inspection(inspected, step)
        });
    }

    /// `lines` is `None` if the runtime gave no answer.
    pub fn apply_list(&mut self, lines: Option<Vec<Listed>>, step: &mut Step) {
        let Some(mut lines) = lines else {
            return self.schedule.fail_list(step.now);
        };
        let Some(request) = self.schedule.finish_list(step.now) else {
            return;
        };
        self.apply_absences(&request, &lines, step);
        // Ready sandboxes come first, in case the table has no room for all.
        lines.sort_by_key(|line| !line.ready);
        for line in lines {
            self.apply_line(line, step);
        }
        if let Some(rebuild) = request.rebuild {
            self.rebuild(rebuild, step);
        }
    }

    /// Handles the sandboxes that the request covered and the answer leaves out.
    fn apply_absences(&mut self, request: &ListRequest, lines: &[Listed], step: &mut Step) {
        let ready = BTreeMap::from_iter(lines.iter().map(|it| (&it.sandbox, it.ready)));
        let is_listed_as_stopped = |id: &SandboxId| ready.get(id) == Some(&false);
        self.ended
            .forget_torn_down(|id| request.covers(id) && !is_listed_as_stopped(id));
        let is_absent = |id: &&SandboxId| request.covers(id) && !ready.contains_key(id);
        for id in Vec::from_iter(self.all.keys().filter(is_absent).cloned()) {
            self.edit_or_end(&id, step, |it, step| {
                it.apply_absence(request.asked_at, step.now)
            });
        }
    }

    fn apply_line(&mut self, line: Listed, step: &mut Step) {
        let id = line.sandbox.clone();
        match self.get(&id) {
            Some(known) if known.is_confirmed() && !known.is_stopped() && line.ready => return,
            None if self.ended.get(&id).is_none() => {
                self.admit_unseen(&id, &line.pod, line.created_at, step);
                self.schedule.expect_confirmation(step.now);
            }
            _ => {}
        }
        self.edit_or_end(&id, step, |sandbox, step| sandbox.apply_listing(line, step));
    }

    fn admit_unseen(&mut self, id: &SandboxId, pod: &PodRef, created_at: Time, step: &mut Step) {
        if self.admit(Sandbox::unseen(id.clone(), pod.clone(), created_at), step) {
            step.note(Some(&pod.name), Some(id), Note::Sealed(Seal::Unseen));
        }
    }

    /// Reads the netns and the veths again, in case the events that keep them up to date were
    /// missed.
    fn rebuild(&mut self, rebuild: Rebuild, step: &mut Step) {
        step.note(None, None, Note::Rebuilding(rebuild));
        for sandbox in self.all.values_mut() {
            if rebuild != Rebuild::Timer {
                sandbox.read_netns(step);
                sandbox.find_veth(step);
            } else if !sandbox.is_confirmed() || sandbox.netns().has_failed_reading() {
                sandbox.read_netns(step);
            }
        }
    }
}
