//! What the runtime says. An answer describes some moment after its question, so it never undoes
//! what happened to a sandbox since the question was asked.

use std::{collections::HashMap, time::Duration};

use super::{
    Answer, Output, Request, Tracker,
    sandbox::{Phase, Sandbox},
};
use crate::model::{Ips, Listed, Report, SandboxId, Source, Time};

/// Set-up can include pulling the pause image.
const MAX_SET_UP: Duration = Duration::from_secs(600);

impl Tracker {
    pub(super) fn begin_scan(&mut self) {
        let expired: Vec<_> = (self.unconfirmed.iter())
            .filter(|id| {
                self.sandboxes
                    .get(id)
                    .is_some_and(|s| s.born + MAX_SET_UP <= self.now)
            })
            .cloned()
            .collect();
        for id in &expired {
            self.forget(id);
        }
        let sole = self
            .unconfirmed
            .first()
            .filter(|_| self.unconfirmed.len() == 1);
        let only = self.schedule.begin(sole, self.now);
        self.request(Request::List(only));
    }

    pub(super) fn listed(&mut self, listed: Option<Vec<Listed>>) {
        let Some(scan) = self.schedule.finish(listed.is_some(), self.now) else {
            return;
        };
        let Some(listed) = listed else { return };
        self.outputs
            .extend(scan.rebuild.map(Output::RebuildStarted));

        let readiness: HashMap<_, _> = listed
            .iter()
            .map(|line| (&line.sandbox, line.ready))
            .collect();
        let mut covered: Vec<_> = match scan.only {
            Some(id) => vec![id],
            None => self.sandboxes.keys().cloned().collect(),
        };
        covered.retain(|id| readiness.get(id) != Some(&true));
        covered.sort();
        for id in &covered {
            self.not_ready(
                id,
                readiness.contains_key(id),
                scan.asked_at,
                scan.rebuild.is_some(),
            );
        }
        for line in listed.iter().filter(|line| line.ready) {
            if self.wants_report(&line.sandbox) && !self.inspecting.contains_key(&line.sandbox) {
                self.inspecting.insert(line.sandbox.clone(), self.now);
                self.request(Request::Inspect(line.sandbox.clone()));
            }
        }
    }

    fn not_ready(&mut self, id: &SandboxId, listed: bool, asked_at: Time, rebuilding: bool) {
        let Some(sandbox) = self.sandboxes.get_mut(id) else {
            return;
        };
        match &mut sandbox.phase {
            Phase::SettingUp(_) => {
                if !listed {
                    self.unlisted(id, asked_at);
                }
                if rebuilding {
                    self.check(id);
                }
            }
            Phase::Withdrawn => {}
            _ if sandbox.touched >= asked_at => {}
            // Without a netns to look at, nothing else would show that the IP has been released.
            Phase::Confirmed { stopped, .. } if listed && sandbox.netns_path.is_some() => {
                *stopped = true;
                self.check(id);
            }
            _ => self.end(id),
        }
    }

    fn wants_report(&self, id: &SandboxId) -> bool {
        match self.sandboxes.get(id).map(|sandbox| &sandbox.phase) {
            None => !self.ended.contains(id),
            Some(Phase::SettingUp(_) | Phase::Withdrawn) => true,
            Some(Phase::Confirmed { claimed, .. }) => {
                claimed.iter().any(|ip| !self.owners.contains_key(&ip))
            }
            Some(Phase::HostNetwork) => false,
        }
    }

    pub(super) fn inspected(&mut self, id: &SandboxId, answer: Answer) {
        let Some(asked_at) = self.inspecting.remove(id) else {
            return;
        };
        let report = match answer {
            Answer::Ready(report) if report.host_network || !report.ips.is_empty() => report,
            Answer::Ready(_) | Answer::NotReady => return,
            Answer::Failed => return self.schedule.inspection_failed(self.now),
        };
        match self.sandboxes.get(id) {
            Some(sandbox) if sandbox.touched > asked_at => return self.schedule.hint(self.now),
            Some(_) => {}
            None => {
                let sandbox =
                    Sandbox::new(report.pod.clone(), Phase::Withdrawn, report.born, self.now);
                if !self.open(id, sandbox) {
                    return;
                }
            }
        }
        self.confirm(id, report);
    }

    fn confirm(&mut self, id: &SandboxId, report: Report) {
        self.stop_waiting_for(id);
        // CNI's variables named another pod: what was said in its name must be taken back first.
        let named_otherwise = |sandbox: &Sandbox| {
            let pod = &sandbox.pod;
            pod.name != report.pod.name || !(pod.uid.is_empty() || pod.uid == report.pod.uid)
        };
        if report.host_network || self.sandboxes.get(id).is_some_and(named_otherwise) {
            self.withdraw(id);
        }
        let Some(sandbox) = self.sandboxes.get_mut(id) else {
            return;
        };
        sandbox.pod = report.pod.clone();
        sandbox.touched = self.now;
        if report.host_network {
            sandbox.phase = Phase::HostNetwork;
            return;
        }

        let claimed: Ips = report
            .ips
            .iter()
            .filter(|&ip| Some(ip) != sandbox.dad_failed)
            .collect();
        let held = sandbox
            .set_up()
            .and_then(|set_up| Some(set_up.held.first()?.sighting))
            .filter(|held| claimed.contains(held.ip));
        let seen = held.map_or((self.now, Source::Cri), |held| {
            (held.at, Source::Kernel(held.tier))
        });
        sandbox.first_seen.get_or_insert(seen);
        sandbox.netns_path = sandbox.netns_path.take().or(report.netns_path);
        sandbox.phase = Phase::Confirmed {
            claimed,
            stopped: false,
        };

        let (kernel, born) = (sandbox.owned, sandbox.born);
        let mut agreed = true;
        for ip in kernel.iter().filter(|&ip| !claimed.contains(ip)) {
            self.release(id, ip);
            agreed = false;
        }
        for ip in claimed.iter().filter(|&ip| !kernel.contains(ip)) {
            match self.owners.get_mut(&ip) {
                // A claim wins only if the whole sandbox is younger than the owner's assignment.
                Some(owner) if owner.since >= born => {
                    owner.contested = true;
                    agreed = false;
                }
                _ => self.take(id, ip, born),
            }
        }
        if !agreed {
            let (sandbox, pod) = (id.clone(), report.pod);
            self.outputs.push(Output::Disagreement {
                sandbox,
                pod,
                kernel,
                cri: report.ips,
            });
        }
        self.announce(id);
        self.check(id);
    }

    pub(super) fn check(&mut self, id: &SandboxId) {
        if let Some(sandbox) = self.sandboxes.get(id)
            && let Some(netns_path) = sandbox.netns_path.clone()
        {
            let settled = matches!(sandbox.phase, Phase::Confirmed { .. });
            self.request(Request::Check {
                sandbox: id.clone(),
                netns_path,
                settled,
            });
        }
    }
}
