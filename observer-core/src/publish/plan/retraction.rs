//! The writes that take away IPs which the pod no longer has.

use super::{Plan, Planner};
use crate::{Blocker, Ips, SandboxId, Write, sandbox::Sandbox, timers};

impl Planner<'_> {
    /// Takes back a receipt none of whose IPs the pod is known to have.
    pub(super) fn retract(&self, has_other_ips: bool) -> Plan {
        let pod = self.pod;
        if !self.targets.writes() {
            return Ok(None);
        }
        if pod.has_claimed_ips() {
            return self.retract_receipt(has_other_ips);
        }
        match self.clear_reused_ips() {
            Ok(None) => self.retract_receipt(has_other_ips),
            // A stuck sandbox can hold that up for good, and the receipt may name other IPs.
            Err(blocked) if blocked.by == Blocker::StillStarting => self
                .retract_receipt(has_other_ips)?
                .map(Some)
                .ok_or(blocked),
            clearing => clearing,
        }
    }

    fn retract_receipt(&self, has_other_ips: bool) -> Plan {
        let pod = self.pod;
        if !pod.has_receipt() {
            let mut write = Write::nothing(pod);
            write.claim = self.claims.renewed(self.assigned_ips());
            return Ok(write.unless_empty());
        }
        let id = SandboxId::from(pod.receipt_sandbox().unwrap_or_default());
        let sandbox = self.sandboxes.of(pod).find(|it| *it.id() == id);
        self.await_end_of_receipt(&id, sandbox, has_other_ips)?;
        Ok(self.retraction(id, sandbox, has_other_ips).unless_empty())
    }

    /// `sandbox` is the one that the receipt names, if that is known and has not ended.
    fn await_end_of_receipt(
        &self,
        id: &SandboxId,
        sandbox: Option<&Sandbox>,
        has_other_ips: bool,
    ) -> Plan<()> {
        let ips = self.pod.receipt_ips().unwrap_or_default();
        let mut gone_at = self.tracked.changed_at();
        match (sandbox, self.sandboxes.ended().get(id)) {
            (Some(sandbox), _) => self.await_ips_of_receipt(sandbox)?,
            (None, Some(ending)) => {
                let is_urgent = has_other_ips || self.has_new_owner(ips);
                let has_overruled_kubelet = self.tracked.kept_at() >= Some(ending.at);
                if ending.was_listed && !is_urgent && !has_overruled_kubelet {
                    self.wait_until(
                        Some(ending.at + timers::KUBELET_LAG),
                        Blocker::LeftToKubelet,
                    )?;
                }
            }
            // Beside a ready sandbox, no other of the pod can be starting.
            (None, None) if self.sandboxes.of(self.pod).any(Sandbox::is_ready) => {}
            (None, None) => {
                gone_at = self.await_absence(ips)?;
                // A runtime like gVisor may have moved them where no search finds them.
                if self.pod.runtime_class.is_some() && !has_other_ips && !self.has_new_owner(ips) {
                    let until = self.pods.listed_at().map(|at| at + timers::UNSEEN_START);
                    self.wait_until(until, Blocker::StillStarting)?;
                }
            }
        }
        self.await_list_since(gone_at)
    }

    fn retraction(&self, id: SandboxId, sandbox: Option<&Sandbox>, has_other_ips: bool) -> Write {
        let pod = self.pod;
        let mut write = Write::retraction(pod, self.targets, pod.is_deleting() && !has_other_ips);
        if pod.claim().is_some_and(|it| !it.ips.is_empty()) {
            write.remove_claim();
        }
        // Kubelet reports an IP that failed DAD, and would put it back.
        let has_failed_dad =
            sandbox.is_some_and(|it| pod.status() == Some(it.addresses().assigned()));
        if !pod.has_claimed_ips()
            || !self.targets.status
            || (has_failed_dad && pod.has_kubelets_ips())
        {
            return write;
        }
        write.status = Some(Vec::new());
        let was_listed = self
            .sandboxes
            .ended()
            .get(&id)
            .is_some_and(|it| it.was_listed);
        let kubelet_may_know_them = pod.progress > 0 || pod.kubelet_has_sandbox || was_listed;
        if kubelet_may_know_them && !has_failed_dad {
            write.claim = Some(self.claims.taken_back(id, self.assigned_ips()));
        }
        write
    }

    /// Kubelet goes on showing a dead sandbox's IPs until the pod has another, whoever has them now.
    fn clear_reused_ips(&self) -> Plan {
        let pod = self.pod;
        let own = self.assigned_ips();
        let status = pod.status().unwrap_or_default();
        let may_write = self.targets.status && !pod.host_network && !self.settings.withholds(pod);
        if !may_write || status.iter().any(|ip| own.contains(ip)) || !self.has_new_owner(status) {
            return Ok(None);
        }
        self.await_list_since(self.await_absence(status)?)?;
        let id = pod.claim().map_or("none".into(), |it| it.sandbox.clone());
        Ok(Some(Write {
            status: Some(Vec::new()),
            claim: Some(self.claims.taken_back(id, own)),
            ..Write::nothing(pod)
        }))
    }

    /// What kubelet would report of the pod's youngest sandbox.
    fn assigned_ips(&self) -> Ips {
        let youngest = self.sandboxes.youngest(self.pod);
        youngest
            .map(|it| it.addresses().assigned())
            .unwrap_or_default()
    }
}
