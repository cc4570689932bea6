//! The writes to a pod that has no lease. They take away what the pod no longer has.

use super::{Plan, Planner};
use crate::{Blocker, Ips, SandboxId, Write, sandbox::Sandbox, timers};

impl<'a> Planner<'a> {
    /// Empties the status, and takes our receipt along.
    pub(super) fn take_back_ips(&self) -> Plan {
        let (pod, id) = (self.pod, self.id_of_receipt());
        let mut write = self.removal_of_receipt()?;
        write.status = Some(Vec::new());
        let was_listed = (self.sandboxes.ended().get(&id)).is_some_and(|it| it.was_listed);
        let kubelet_may_know_them = pod.progress > 0 || pod.kubelet_has_sandbox || was_listed;
        // A sandbox that is alive has lost them to duplicate address detection. Kubelet will report them.
        let is_alive = (self.sandbox_of_receipt()).is_some_and(|it| self.shows_all_assigned_to(it));
        if kubelet_may_know_them && !is_alive {
            write.claim = Some(self.claims.taken_back(id, self.assigned_ips()));
        }
        Ok(Some(write))
    }

    /// Kubelet goes on showing an ended sandbox's IPs until the pod has another, whoever has them now.
    pub(super) fn clear_reused_ips(&self) -> Plan {
        let pod = self.pod;
        let absence = self.await_absence(pod.status().unwrap_or_default());
        let absent_at = match absence {
            // A stuck sandbox can hold this up for good, and a receipt for other IPs should not wait.
            Err(blocked) if blocked.by == Blocker::StillStarting => {
                return self.take_back_receipt()?.map(Some).ok_or(blocked);
            }
            absence => absence?,
        };
        self.await_list_since(absent_at)?;
        let id = pod.claim().map_or("none".into(), |it| it.sandbox.clone());
        Ok(Some(Write {
            status: Some(Vec::new()),
            claim: Some(self.claims.taken_back(id, self.assigned_ips())),
            ..Write::nothing(pod)
        }))
    }

    /// A pod with no receipt may still have a claim that keeps released IPs out. That is renewed.
    pub(super) fn take_back_receipt(&self) -> Plan {
        if !self.settings.targets.writes() {
            return Ok(None);
        }
        if self.pod.has_receipt() {
            return Ok(self.removal_of_receipt()?.unless_empty());
        }
        let mut write = Write::nothing(self.pod);
        write.claim = self.due_change_of_claim(self.assigned_ips());
        Ok(write.unless_empty())
    }

    /// The sandbox that the receipt names, if that is known and has not ended.
    pub(super) fn sandbox_of_receipt(&self) -> Option<&'a Sandbox> {
        let mut sandboxes = self.sandboxes.of(self.pod);
        sandboxes.find(|it| self.pod.receipt_names(it.id()))
    }

    /// What kubelet would report of the pod's youngest sandbox.
    pub(super) fn assigned_ips(&self) -> Ips {
        let youngest = self.sandboxes.youngest(self.pod);
        youngest
            .map(|it| it.addresses().assigned())
            .unwrap_or_default()
    }

    fn id_of_receipt(&self) -> SandboxId {
        self.pod.receipt_sandbox().unwrap_or_default().into()
    }

    fn removal_of_receipt(&self) -> Plan<Write> {
        self.await_end_of_receipt()?;
        let (pod, targets) = (self.pod, self.settings.targets);
        let mut write = Write::removing_annotations(pod, targets);
        if pod.is_deleting() && self.sandbox.is_none() {
            write.mark_ips_as_released(targets);
        }
        if pod.claim_with_ips().is_some() {
            write.remove_claim();
        }
        Ok(write)
    }

    /// Waits for proof that the pod has none of the receipt's IPs.
    fn await_end_of_receipt(&self) -> Plan<()> {
        let ips = self.pod.receipt_ips().unwrap_or_default();
        let is_urgent = self.sandbox.is_some() || self.has_new_owner(ips);
        let ending = self.sandboxes.ended().get(&self.id_of_receipt());
        let mut gone_at = self.tracked.changed_at();
        match (self.sandbox_of_receipt(), ending) {
            (Some(sandbox), _) => self.await_ips_of_receipt(sandbox)?,
            // Kubelet will soon say that the pod has finished, which spares the write.
            (None, Some(ending)) => {
                let has_overruled_kubelet = self.tracked.kept_at() >= Some(ending.at);
                if ending.was_listed && !is_urgent && !has_overruled_kubelet {
                    let until = ending.at + timers::KUBELET_LAG;
                    self.wait_until(Some(until), Blocker::LeftToKubelet)?;
                }
            }
            // Beside a ready sandbox, no other of the pod can be starting.
            (None, None) if self.sandboxes.of(self.pod).any(Sandbox::is_ready) => {}
            // An earlier daemon published the sandbox, and it may still be starting.
            (None, None) => {
                gone_at = self.await_absence(ips)?;
                // A runtime like gVisor may have moved the IPs where no search finds them.
                if self.pod.runtime_class.is_some() && !is_urgent {
                    let until = self.pods.listed_at().map(|at| at + timers::UNSEEN_START);
                    self.wait_until(until, Blocker::StillStarting)?;
                }
            }
        }
        self.await_list_since(gone_at)
    }
}
