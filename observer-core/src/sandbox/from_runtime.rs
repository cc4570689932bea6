//! Applies the runtime's lists and reports, and the CNI result, to one sandbox.

use std::net::IpAddr;

use super::Sandbox;
use crate::{
    Detail, Effect, End, GateCall, Inspected, Ips, Listed, Note, Seal, Time, step::Step, timers,
};

impl Sandbox {
    /// The call does not confirm a sandbox, since the gate or the runtime can still fail it.
    pub fn apply_gate_call(&mut self, call: &GateCall, step: &mut Step) {
        if self.is_confirmed() {
            return self.set_up.mark_result_checked();
        }
        self.pod = call.pod.clone();
        self.netns.learn_path(call.netns_path.clone());
        if !call.ips.is_empty() && call.ips == self.addresses.assigned() {
            self.set_up.mark_result_checked();
            self.take_cni_result(call.ips, &[], step);
        } else {
            // The call may be so old that its sandbox has ended, or may have overtaken the kernel's
            // events.
            self.set_up.set_unchecked_result(call.ips);
            self.read_netns(step);
        }
    }

    pub fn mark_refused(&mut self) {
        self.set_up.refuse();
    }

    pub(super) fn take_cni_result(&mut self, result: Ips, in_netns: &[IpAddr], step: &mut Step) {
        if !result.is_empty() {
            let now = step.now;
            self.seal(Seal::Reported, step);
            self.change_addresses(step, |it| it.take_cni_result(result, in_netns, now));
        }
    }

    pub fn apply_listing(&mut self, line: Listed, step: &mut Step) -> Option<End> {
        // Where readings are slow, a new request at every list would keep any from being the
        // latest.
        let is_being_read = self.is_stopped() && self.netns.is_being_read();
        self.runtime.apply_listing(&line);
        self.pod = line.pod;
        self.created_at = line.created_at;
        if !self.is_confirmed() {
            self.inspect(step);
        }
        if !line.ready && !is_being_read {
            self.read_netns(step);
        }
        (self.is_confirmed() && self.is_stopped_without_netns()).then_some(End::TornDown)
    }

    fn inspect(&mut self, step: &mut Step) {
        if self.runtime.begin_inspection() {
            let detail = match self.netns.path() {
                Some(_) => Detail::Ips,
                None if self.is_stopped() => Detail::NetnsPathIfItHasIps,
                None => Detail::IpsAndNetnsPath,
            };
            let sandbox = self.id.clone();
            step.effects.push(Effect::Inspect { sandbox, detail });
        }
    }

    /// Handles a list without this sandbox. Only one list is in flight at a time, so it is newer
    /// than any list that had the sandbox.
    pub fn apply_absence(&mut self, asked_at: Time, now: Time) -> Option<End> {
        if self.runtime.is_listed() {
            return Some(End::Removed);
        }
        self.addresses.record_unlisted_at(asked_at);
        (self.created_at + timers::MAX_SET_UP <= now).then_some(End::Expired)
    }

    pub fn apply_inspection(&mut self, inspected: Inspected, step: &mut Step) -> Option<End> {
        match inspected {
            Inspected::NotFound => return Some(End::Removed),
            Inspected::Failed => {
                self.runtime.fail_inspection();
                return None;
            }
            Inspected::Report(report) if report.ips.is_empty() && !report.host_network => {
                self.runtime.finish_inspection_without_ips();
            }
            Inspected::Report(report) => {
                if let Some(path) = report.netns_path.clone().filter(|_| !report.host_network) {
                    self.netns.learn_path(path);
                }
                self.runtime.hold_report(report);
                match self.netns.path() {
                    Some(_) => self.read_netns(step),
                    None => self.confirm_if_reported(step),
                }
            }
        }
        self.is_stopped_without_netns().then_some(End::TornDown)
    }

    /// Such a sandbox counts as torn down, since it has no netns that could show the release of its
    /// IPs.
    fn is_stopped_without_netns(&self) -> bool {
        self.is_stopped() && self.netns.path().is_none()
    }

    pub(super) fn confirm_if_reported(&mut self, step: &mut Step) {
        let Some(report) = self.runtime.take_report() else {
            return;
        };
        let kernel = self.ips();
        let cri = report.ips.only(|_| !report.host_network);
        if !kernel.is_within(cri) {
            self.note(Note::RuntimeDisagrees { kernel, cri }, step);
        }
        self.note(Note::Confirmed(cri), step);
        self.addresses.confirm(cri, step.now);
    }
}
