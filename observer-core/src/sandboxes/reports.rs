//! What the runtime says of one sandbox.

use std::{net::IpAddr, time::Duration};

use super::sandbox::{Sandbox, Stage};
use crate::{Answer, Effect, End, Hook, Ips, Listed, Note, Seal, Source, Time, step::Step};

/// Set-up can include pulling the pause image.
const MAX_SET_UP: Duration = Duration::from_secs(600);
/// One sandbox that the runtime cannot describe must not keep the daemon from becoming ready.
const INSPECTION_TRIES: u8 = 3;

impl Sandbox {
    /// The hook does not confirm a sandbox, since a later NRI plugin can still fail it.
    pub fn was_hooked(&mut self, hook: &Hook, step: &mut Step) {
        self.note(Note::Hooked, step);
        self.was_hooked = true;
        if self.is_confirmed() {
            return;
        }
        self.pod = hook.pod.clone();
        if !hook.ips.is_empty() && hook.ips == self.assigned {
            return self.take_hook_ips(hook.ips, &[], step);
        }
        // The hook may have lain unread until its sandbox ended, or be ahead of the kernel's events.
        self.hook_ips = Some(hook.ips);
        self.read(step);
    }

    pub fn take_hook_ips(&mut self, reported: Ips, in_netns: &[IpAddr], step: &mut Step) {
        if reported.is_empty() || self.is_confirmed() {
            return;
        }
        self.seal(Seal::Reported, step);
        let kernel = self.assigned;
        self.assigned = reported.only(|ip| kernel.contains(ip) || in_netns.contains(&ip));
        self.is_fully_known |= self.assigned == reported;
        if self.assigned != kernel {
            self.note(Note::Assigned(self.assigned), step);
            self.shown.extend(self.assigned.iter());
            self.first_seen.get_or_insert((step.now, Source::Cri));
        }
    }

    pub fn was_listed(&mut self, line: Listed, step: &mut Step) -> Option<End> {
        let (sandbox, ready) = (line.sandbox.clone(), line.ready);
        // Asking again at every list would put off the answer for ever where readings are slow.
        let is_being_read = self.is_stopped() && self.reading.is_open();
        (self.pod, self.born) = (line.pod.clone(), line.created_at);
        self.listed = Some(line);
        if !self.is_confirmed() && !self.is_being_inspected && self.report.is_none() {
            self.is_being_inspected = true;
            step.effects.push(Effect::Inspect { sandbox, ready });
        }
        if !ready && !is_being_read {
            self.read(step);
        }
        self.end_if_stopped_blindly()
            .filter(|_| self.is_confirmed())
    }

    /// One list is asked for at a time, so an absence is newer than any earlier line.
    pub fn was_absent(&mut self, asked_at: Time, now: Time) -> Option<End> {
        if self.listed.is_none() && self.doubted_at < asked_at {
            for ip in self.lost_after_seal.iter() {
                self.lost_in_set_up.insert(ip);
            }
        }
        match self.listed {
            Some(_) => Some(End::Removed),
            None => (self.born + MAX_SET_UP <= now).then_some(End::Expired),
        }
    }

    pub fn was_inspected(&mut self, answer: Answer, step: &mut Step) -> Option<End> {
        self.is_being_inspected = false;
        let has_failed = answer == Answer::Failed;
        match answer {
            Answer::Report(report) if report.host_network || !report.ips.is_empty() => {
                let path = report.netns_path.clone().filter(|_| !report.host_network);
                self.netns_path = self.netns_path.take().or(path);
                self.report = Some(report);
                match self.netns_path {
                    Some(_) => self.read(step),
                    None => self.confirm(step),
                }
            }
            Answer::Report(_) => self.failed_inspections = 0,
            Answer::NotFound => return Some(End::Removed),
            Answer::Failed => self.failed_inspections = self.failed_inspections.saturating_add(1),
        }
        self.end_if_stopped_blindly().filter(|_| !has_failed)
    }

    /// Without a netns to look at, nothing else would show that the IPs have been released.
    fn end_if_stopped_blindly(&self) -> Option<End> {
        (self.is_stopped() && self.netns_path.is_none()).then_some(End::TornDown)
    }

    pub fn confirm(&mut self, step: &mut Step) {
        let Some(report) = self.report.take() else {
            return;
        };
        let (kernel, cri) = (self.ips(), report.ips.only(|_| !report.host_network));
        if !kernel.is_within(cri) {
            self.note(Note::RuntimeDisagrees { kernel, cri }, step);
        }
        self.has_misled =
            !self.lost_in_set_up.is_empty() || self.shown.iter().any(|&ip| !cri.contains(ip));
        self.note(Note::Confirmed(cri), step);
        (self.stage, self.assigned, self.is_fully_known) = (Stage::Confirmed, cri, true);
        self.first_seen.get_or_insert((step.now, Source::Cri));
    }

    /// The runtime's list has said something about it whose meaning for its IPs is not known yet.
    pub fn is_unexplained(&self) -> bool {
        (self.listed.is_some() && !self.is_confirmed())
            || (self.is_stopped() && self.reading.is_open())
    }

    pub fn delays_readiness(&self) -> bool {
        let is_retried = self.failed_inspections > 0 && !self.is_confirmed();
        let is_tried = self.is_being_inspected || is_retried;
        self.report.is_some() || (is_tried && self.failed_inspections < INSPECTION_TRIES)
    }
}
