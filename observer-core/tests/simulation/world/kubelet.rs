//! Pods, their authors, and kubelet, which writes the status that it last worked out.

use std::{collections::VecDeque, net::IpAddr, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    News, Step, World,
    plugin::pool_ip,
    pod_object::{
        CALICO_KEYS, CLAIM, OPT_OUT, POLICY_LABEL, PodObject, RECEIPT_IPS, RECEIPT_SANDBOX,
        SANDBOX_CONDITION, ip_list,
    },
    tell,
};
use crate::{
    agenda::{Dice, secs},
    history::{Family, Fate, Feature, SandboxPlan, Source, Trait},
    situation::Situation,
};

const TICK: Duration = secs(10);

pub struct Pod {
    pub name: String,
    /// `None` before it is created and after it is deleted.
    pub object: Option<PodObject>,
    /// Kubelet's own idea of the status.
    pub status: Status,
    /// The IPs in the last status that kubelet wrote as Ready.
    pub ready_ips: Vec<IpAddr>,
    /// The IPs in its status, or in the last that it had.
    pub last_shown: Vec<IpAddr>,
    /// When it finished.
    pub ended_at: Option<Duration>,
    pub deleted_at: Option<Duration>,
    /// Another pod had one of its IPs while it lived, or while Calico could still see it.
    pub shared_an_ip: bool,
    /// How many things have happened that could call for a write.
    pub changes: u32,
    pub(super) sandboxes_to_come: VecDeque<SandboxPlan>,
    pub(super) steps: u32,
    written_edition: u32,
    reconciles_at: Duration,
}

#[derive(Clone, Default)]
pub struct Status {
    pub ips: Vec<IpAddr>,
    /// The ready sandbox that the IPs are from.
    pub sandbox: Option<usize>,
    phase: &'static str,
    is_ready: bool,
    /// How often a container has started.
    starts: usize,
    has_sandbox: bool,
    /// When `has_sandbox` last changed. A new kubelet takes that from the stored pod.
    has_sandbox_since: Value,
    edition: u32,
}

impl World<'_> {
    pub(super) fn plan_pods(&mut self) {
        if self.history.has(Feature::NodeIpsChange) {
            let pause = secs(1) + Rng::with_seed(self.history.seed).up_to(secs(12));
            self.after(pause, Step::ChangeNodeIps);
        }
        for (pod, plan) in self.history.pods.iter().enumerate() {
            let name = match self.replaces_its_predecessor(pod) {
                true => self.pods[pod - 1].name.clone(),
                false => {
                    self.after(plan.created_after, Step::CreatePod(pod));
                    format!("p{pod}")
                }
            };
            self.pods.push(Pod {
                name,
                object: None,
                status: Status::default(),
                ready_ips: Vec::new(),
                last_shown: Vec::new(),
                ended_at: None,
                deleted_at: None,
                shared_an_ip: false,
                changes: 0,
                sandboxes_to_come: plan.sandboxes.iter().cloned().collect(),
                steps: 0,
                written_edition: 0,
                reconciles_at: Duration::ZERO,
            });
        }
    }

    fn replaces_its_predecessor(&self, pod: usize) -> bool {
        let pods = &self.history.pods;
        let is_deleted =
            |s: &SandboxPlan| matches!(s.fate, Fate::PodDeleted | Fate::PodForceDeleted);
        (1..pods.len()).contains(&pod)
            && pods[pod].traits.contains(&Trait::ReusesName)
            && pods[pod - 1].sandboxes.iter().any(is_deleted)
    }

    pub(super) fn create_pod(&mut self, pod: usize) {
        match self.mirror_delay(pod) {
            Some(delay) => self.after(delay, Step::CreateMirror(pod)),
            None => self.create_object(pod),
        }
        self.report(pod, "Pending", Vec::new(), None);
        self.next_sandbox(pod);
    }

    /// `None` unless the pod is static.
    pub fn mirror_delay(&self, pod: usize) -> Option<Duration> {
        self.history.pods[pod]
            .traits
            .iter()
            .find_map(|it| match it {
                Trait::MirroredAfter(delay) => Some(*delay),
                _ => None,
            })
    }

    pub(super) fn create_mirror(&mut self, pod: usize) {
        if self.pods[pod].deleted_at.is_none() {
            self.create_object(pod);
            self.send_status(
                pod,
                self.pods[pod].status.clone(),
                self.pods[pod].status.has_sandbox,
            );
        }
    }

    /// Kubelet gives each pod the new host IPs. Those on the node's network wait for a later look.
    pub(super) fn change_node_ips(&mut self) {
        tell!(self, "the node gets other IPs");
        self.has_new_node_ips = true;
        self.apiserver.has_node_news = true;
        for pod in 0..self.pods.len() {
            let status = self.pods[pod].status.clone();
            if status.edition > 0 {
                self.send_status(pod, status.clone(), status.has_sandbox);
            }
        }
    }

    fn create_object(&mut self, pod: usize) {
        let plan = &self.history.pods[pod];
        let name = &self.pods[pod].name;
        let object = json!({
            "metadata": {"namespace": "default", "name": name, "uid": format!("u{pod}")},
            "status": {"phase": "Pending"},
        });
        let mut object = PodObject(object.into());
        if self.history.engine.is_some() {
            object.edit()["metadata"]["labels"][POLICY_LABEL] = pod.to_string().into();
        }
        if self.has_runtime_class(pod) {
            object.edit()["spec"]["runtimeClassName"] = "moving".into();
        }
        if self.history.has(Feature::AwaitsPeers) {
            object.annotate("podip-observer/await-peers", "db");
        }
        for &it in &plan.traits {
            match it {
                Trait::HasOtherAnnotations => object.annotate("team", "web"),
                Trait::HostNetwork => object.edit()["spec"]["hostNetwork"] = true.into(),
                Trait::CopiedReceipt => self.copy_receipt(&mut object, pod),
                Trait::OptedOut => object.annotate(OPT_OUT, "false"),
                Trait::OptsOutAfter(pause) => self.after(pause, Step::OptOut(pod)),
                Trait::TerminatesAfter(pause) => self.after(pause, Step::Terminate(pod)),
                Trait::MirroredAfter(_) => {
                    object.annotate("kubernetes.io/config.mirror", &format!("u{pod}"));
                    object.edit()["metadata"]["uid"] = format!("m{pod}").into();
                }
                Trait::ReusesName | Trait::Meddled(_) => {}
            }
        }
        self.store(pod, object, "its author creates");
    }

    /// From another pod of this node, which may still run, or from one elsewhere.
    fn copy_receipt(&self, object: &mut PodObject, pod: usize) {
        let dice = &mut Rng::with_seed(self.history.pods[pod].seed);
        let originals = self.sandboxes.iter().enumerate();
        let originals: Vec<_> = originals
            .filter(|(_, it)| it.pod != pod && it.was_set_up && it.netns.is_some())
            .collect();
        let (sandbox, ips) = match dice.choice(originals) {
            Some((sandbox, it)) => (format!("s{sandbox}"), it.result.clone()),
            None => {
                let number = dice.pick(&[1, 2, 77]);
                let families = self.history.families.iter();
                (
                    "elsewhere".into(),
                    families.map(|&f| pool_ip(f, number)).collect(),
                )
            }
        };
        let ips: Vec<_> = self.in_order(&ips).iter().map(IpAddr::to_string).collect();
        object.annotate(RECEIPT_SANDBOX, &sandbox);
        object.annotate(RECEIPT_IPS, &ips.join(","));
        if self.history.has(Feature::CalicoKeys) {
            object.annotate(CALICO_KEYS[0], &ips[0]);
            object.annotate(CALICO_KEYS[1], &ips.join(","));
        }
    }

    pub(super) fn opt_out(&mut self, pod: usize) {
        if let Some(mut object) = self.pods[pod].object.clone() {
            let is_early = self.pods[pod].status.ips.is_empty() && !object.ips().is_empty();
            self.note(Situation::PublishedPodOptsOut, is_early);
            object.annotate(OPT_OUT, "false");
            self.pods[pod].changes += 1;
            self.store(pod, object, "its author opts out");
        }
    }

    pub(super) fn mark_for_deletion(&mut self, pod: usize) {
        if let Some(mut object) = self.pods[pod].object.clone() {
            object.edit()["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
            self.pods[pod].changes += 1;
            self.store(pod, object, "its author begins to delete");
            self.reconcile_on_next_tick(pod);
        }
    }

    pub(super) fn delete_pod(&mut self, pod: usize) {
        if self.pods[pod].deleted_at.is_some() {
            return;
        }
        tell!(self, "p{pod} is deleted");
        self.retire_version(pod);
        self.pods[pod].object = None;
        self.pods[pod].deleted_at = Some(self.now);
        self.pods[pod].ended_at.get_or_insert(self.now);
        self.apiserver.changes.push((pod, None));
        self.notify_engine(pod);
        if self.replaces_its_predecessor(pod + 1) {
            let pause = Rng::with_seed(self.history.pods[pod + 1].seed).up_to(secs(1));
            self.after(pause, Step::CreatePod(pod + 1));
        }
    }

    pub(super) fn learn_ips(&mut self, sandbox: usize, is_running: bool) {
        let pod = self.sandboxes[sandbox].pod;
        let phase = if is_running {
            "Running"
        } else {
            self.pods[pod].status.phase
        };
        self.report(pod, phase, self.ips_for_status(sandbox), Some(sandbox));
    }

    /// From 1.36 on, kubelet says at once that there is a sandbox, and leaves the rest as it was.
    pub(super) fn announce_sandbox(&mut self, pod: usize) {
        if self.history.has(Feature::AnnouncesSandboxes) {
            let status = self.pods[pod].status.clone();
            self.send_status(pod, status, true);
        }
    }

    pub(super) fn forget_statuses(&mut self) {
        for pod in &mut self.pods {
            let stored = pod
                .object
                .as_ref()
                .map(|it| it.condition(SANDBOX_CONDITION));
            let since = stored.map(|it| it["lastTransitionTime"].clone());
            pod.status.has_sandbox_since = since.unwrap_or_default();
        }
    }

    /// Kubelet goes on writing the dead sandbox's IPs until it learns those of the next.
    pub(super) fn notice_death(&mut self, pod: usize) {
        let Status { phase, ips, .. } = self.pods[pod].status.clone();
        self.report(pod, phase, ips, None);
    }

    pub(super) fn report_finished(&mut self, sandbox: usize) {
        let pod = self.sandboxes[sandbox].pod;
        self.report(pod, "Succeeded", self.ips_for_status(sandbox), None);
    }

    /// A new kubelet knows only what the runtime says, and waits for no hook.
    pub(super) fn restart_kubelet(&mut self) {
        if self.now < self.outages.kubelet.max(self.outages.runtime) {
            let back_at = self.outages.kubelet.max(self.outages.runtime);
            return self.after(back_at - self.now, Step::KubeletReturns);
        }
        tell!(self, "kubelet is back");
        self.forget_statuses();
        for pod in 0..self.pods.len() {
            let phase = self.pods[pod].status.phase;
            let ready = self.sandboxes_of(pod).find(|&s| self.sandboxes[s].is_ready);
            if matches!(phase, "Pending" | "Running") {
                let ips = ready.map(|sandbox| self.ips_for_status(sandbox));
                self.report(pod, phase, ips.unwrap_or_default(), ready);
            }
        }
    }

    fn ips_for_status(&self, sandbox: usize) -> Vec<IpAddr> {
        match self.sandboxes[sandbox].netns {
            Some(_) => self.in_order(&self.sandboxes[sandbox].result),
            None => self.host_ips(),
        }
    }

    pub fn host_ips(&self) -> Vec<IpAddr> {
        self.node_ips(self.has_new_node_ips)
    }

    pub fn node_ips(&self, are_new: bool) -> Vec<IpAddr> {
        let number = 250 + u8::from(are_new);
        let is_dual = (self.history.families.len() > 1) != self.history.has(Feature::OddHostIps);
        let mut ips =
            self.in_order(&[Family::V4, Family::V6].map(|family| pool_ip(family, number)));
        ips.truncate(1 + usize::from(is_dual));
        ips
    }

    fn report(
        &mut self,
        pod: usize,
        phase: &'static str,
        ips: Vec<IpAddr>,
        sandbox: Option<usize>,
    ) {
        let has_started = |&it: &usize| self.sandboxes[it].app_started_at.is_some();
        let status = Status {
            ips,
            sandbox,
            phase,
            is_ready: sandbox.is_some() && phase == "Running",
            starts: self.sandboxes_of(pod).filter(has_started).count(),
            ..self.pods[pod].status.clone()
        };
        self.send_status(pod, status, sandbox.is_some());
    }

    fn send_status(&mut self, pod: usize, mut status: Status, has_sandbox: bool) {
        if status.edition == 0 || status.has_sandbox != has_sandbox {
            status.has_sandbox = has_sandbox;
            status.has_sandbox_since = format!("{:?}", self.now).into();
        }
        status.edition += 1;
        self.pods[pod].status = status.clone();
        let mut lag = self.lag(Source::Kubelet);
        if self.fails(Source::Kubelet) {
            lag += TICK;
        }
        self.after(lag, Step::KubeletWrites(pod, status));
    }

    pub(super) fn write_news(&mut self, pod: usize, status: Status) {
        if self.pods[pod].written_edition < status.edition {
            self.write_status(pod, status);
        }
    }

    fn write_status(&mut self, pod: usize, status: Status) {
        let possible_at = self.outages.kubelet.max(self.outages.apiserver);
        if self.now < possible_at {
            return self.after(possible_at - self.now, Step::KubeletCatchesUp(pod));
        }
        let it = &mut self.pods[pod];
        let Some(old) = it
            .object
            .clone()
            .filter(|_| it.written_edition <= status.edition)
        else {
            return;
        };
        it.written_edition = status.edition;
        it.changes += 1;
        if status.is_ready {
            it.ready_ips.clone_from(&status.ips);
        }
        let Some(new) = self.admit(&old, self.with_status(&old, &status)) else {
            tell!(self, "the backstop denies kubelet's write to p{pod}");
            self.note(Situation::BackstopDenies, true);
            return self.reconcile_on_next_tick(pod);
        };
        if new.ips() != status.ips {
            self.reconcile_on_next_tick(pod);
        }
        self.store(pod, new, "kubelet writes");
        let (before, sent) = (old, status.ips);
        self.news.push(News::KubeletWrote { pod, before, sent });
    }

    /// After an outage it writes only its latest status, and not each that it had meanwhile.
    pub(super) fn catch_up(&mut self, pod: usize) {
        let it = &self.pods[pod];
        match it.written_edition < it.status.edition {
            true => self.write_status(pod, it.status.clone()),
            false => self.reconcile_on_next_tick(pod),
        }
    }

    /// Kubelet leaves other people's conditions alone, and puts them first.
    fn with_status(&self, old: &PodObject, status: &Status) -> PodObject {
        let word = |is_so| if is_so { "True" } else { "False" };
        let mut sandbox = json!({"type": SANDBOX_CONDITION, "status": word(status.has_sandbox)});
        if !status.has_sandbox_since.is_null() {
            sandbox["lastTransitionTime"] = status.has_sandbox_since.clone();
        }
        let ready = json!({"type": "Ready", "status": word(status.is_ready)});
        let conditions = [old.condition(CLAIM).clone(), sandbox, ready];
        let container = match status.starts {
            0 => json!({"state": {"waiting": {"reason": "ContainerCreating"}}}),
            starts => json!({"containerID": format!("c{starts}"), "restartCount": starts - 1}),
        };
        let host_ips = self.host_ips();
        let mut new = old.clone();
        new.edit()["status"] = json!({
            "phase": status.phase,
            "hostIP": host_ips[0],
            "hostIPs": ip_list(&host_ips),
            "conditions": Vec::from_iter(conditions.into_iter().filter(|it| !it.is_null())),
            "containerStatuses": [container],
        });
        new.set_ips(&status.ips);
        new
    }

    pub(super) fn reconcile_on_next_tick(&mut self, pod: usize) {
        let ticks = self.now.as_secs() / TICK.as_secs() + 1;
        let at = TICK * ticks as u32;
        if std::mem::replace(&mut self.pods[pod].reconciles_at, at) != at {
            self.agenda.add(at, Step::KubeletReconciles(pod));
        }
    }

    pub(super) fn reconcile(&mut self, pod: usize) {
        let it = &self.pods[pod];
        let differs = (it.object.as_ref()).is_some_and(|object| object.ips() != it.status.ips);
        // It would go on for ever if it has no sandbox to learn from, and no history would settle.
        let has_not_learned = |s| it.status.sandbox != Some(s) && !self.ips_of(s).is_empty();
        let gives_up = self.busy_until + 5 * TICK < self.now
            && (it.status.sandbox.is_none() || self.sandboxes_of(pod).any(has_not_learned));
        if differs && !gives_up && it.written_edition == it.status.edition {
            self.write_status(pod, it.status.clone());
        }
    }
}
